"""Following llama.cpp's compile from the app, and starting one."""

import asyncio
from contextlib import suppress

from lmtui.backends.llama.status import APP_COMMAND, LlamaStatus, llama_status, on_pytorch_warning
from lmtui.ui.context import AppContext
from lmtui.util.errors import LmtuiError


def _advice(status: LlamaStatus) -> str:
    return f"{status.problem} {status.remedy(APP_COMMAND)}"


class LlamaSetup:
    def __init__(self, context: AppContext) -> None:
        self._context, self._engine = context, context.engine
        self._status: LlamaStatus | None = None
        self._is_new = False
        """Whether it became ready while the app ran, and no model was chosen since."""
        self._engine.listen(self._forget_news)

    @property
    def figures(self) -> list[str]:
        """What the status line says of it."""
        if self._status and self._status.state == "compiling":
            return [f"compiling llama.cpp {self._status.percent}%"]
        if self._is_new and self._engine.info and self._engine.info.backend == "torch":
            return [f"{self._context.app.key_of('switch_backend')} llama.cpp is ready"]
        return []

    async def poll(self) -> None:
        """Looks at the compile, which any process may be running, and says when it has ended."""
        if self._status and self._status.state == "ready":
            return
        status = await asyncio.to_thread(llama_status)
        if self._status and (self._status.state, status.state) == ("compiling", "missing"):
            from lmtui.backends.llama.building import install_if_compiled

            with suppress(LmtuiError):  # the advice below names the command that says why
                await asyncio.to_thread(install_if_compiled)
            status = await asyncio.to_thread(llama_status)
        before, self._status = self._status, status
        if status == before:
            return
        if before and status.state != before.state:
            for outdated in (on_pytorch_warning(before), _advice(before)):
                self._context.warnings.pop(outdated, None)
            if status.state == "ready":
                self._is_new, key = True, self._context.app.key_of("switch_backend")
                self._context.say(f"llama.cpp is ready. {key} switches between it and PyTorch.")
            elif status.state != "compiling":
                self._context.warn(_advice(status))
        if before or status.state == "compiling":
            self._context.app.changed()

    async def install(self) -> None:
        from lmtui.backends.llama.building import start_in_background

        await asyncio.to_thread(start_in_background)
        await self.poll()
        if self._status and self._status.state == "ready":
            self._context.say("llama.cpp is installed.")

    def _forget_news(self) -> None:
        self._is_new = False
