"""A command of lmtui for a shell: its flags, its quoting, and the inputs that it needs in files."""

import hashlib
import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from lmtui.backends.intervention import AblatedHead, Intervention, Steering
from lmtui.decoding import notation
from lmtui.decoding.settings import Settings, is_list
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line, wrap
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import WholeTask, load_task
from lmtui.tasks.task_saving import save_task
from lmtui.text.openai_form import as_openai
from lmtui.text.prompt import Conversation
from lmtui.util import storage
from lmtui.util.errors import LmtuiError

_LONGEST_ARGUMENT = 300
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\", "'": r"\'"}
ON_PYTORCH = (
    *("adapter", "revision", "backend", "device", "dtype", "memory_estimate", "threads"),
    *("trust_remote_code", "allow_pickle"),
)
"""The model's options that every command takes."""
ON_ANY_BACKEND = (
    *ON_PYTORCH,
    *("quant", "chat_template", "bits", "context", "url", "tokenizer", "speculation", "draft"),
    *("repeatable", "compile"),
)


def quoted(word: str) -> str:
    """Quotes a word. Control characters are spelled out, so that none reaches a terminal."""
    if word.isprintable():
        return shlex.quote(word)

    def spelled(char: str) -> str:
        if char in _ESCAPES or char.isprintable():
            return _ESCAPES.get(char, char)
        return "".join(f"\\{byte:03o}" for byte in char.encode(errors="surrogateescape"))

    return f"$'{''.join(map(spelled, word))}'"


class ShellCommand:
    """A command that is being put together. Each method adds to it, and returns it."""

    def __init__(self, folder: Path) -> None:
        """`folder` takes the inputs that are not files yet."""
        self._folder, self._name, self._input = folder, "", ""
        self._flags: list[str] = []
        self._arguments: list[str] = []
        self.notes: list[str] = []
        """In what the command differs from the job."""
        self.has_saved = False

    def __str__(self) -> str:
        return " ".join(self._parts())

    def lines(self, width: int) -> list[Line]:
        """Returns it in lines that a shell joins again."""
        rows: list[str] = []
        for part in self._parts():
            if rows and len(rows[-1]) + len(part) + 3 <= width:
                rows[-1] += f" {part}"
            else:
                rows.append(f"  {part}" if rows else part)
        rows[:-1] = [f"{row} \\" for row in rows[:-1]]
        return [line for row in rows for line in wrap([(row, "")], width)]

    def named(self, name: str, *arguments: str) -> Self:
        self._name = name
        self._arguments += arguments
        return self

    def text(self, text: str) -> Self:
        """Adds a text as an argument. A long one comes from a file, on standard input."""
        if len(text) > _LONGEST_ARGUMENT or text == "-":
            self._input, text = self.saved("prompt.txt", f"{text}\n"), "-"
        self._arguments.append(text)
        return self

    def flags(self, **values: Any) -> Self:
        """Adds a flag for each value but None and "". A list repeats its flag."""
        for name, value in values.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                off = "raw" if flag == "chat" else f"no-{flag}"
                self._flags.append(f"--{flag if value else off}")
            elif isinstance(value, list):
                self._flags += [f"--{flag} {quoted(str(each))}" for each in value]
            elif value not in (None, ""):
                value = ",".join(map(str, value)) if isinstance(value, tuple) else value
                self._flags.append(f"--{flag} {quoted(str(value))}")
        return self

    def fields(self, struct: Struct, names: Iterable[str]) -> Self:
        """Adds a flag for each of these fields that is not at its default."""
        usual = {field.name: field.default for field in structs.fields(struct)}
        values = {name: getattr(struct, name) for name in names}
        return self.flags(**{name: each for name, each in values.items() if each != usual[name]})

    def model(self, options: ModelOptions, taken: Iterable[str] = ON_ANY_BACKEND) -> Self:
        if options.bits and "bits" not in taken:
            self.notes.append("The command takes no --bits, and runs the model unquantized.")
        return self.flags(model=options.model).fields(options, taken)

    def steering(
        self, vectors: Iterable[Steering], heads: Iterable[AblatedHead], prefix: str = ""
    ) -> Self:
        steer = [f"{v.path}{v.label.removeprefix(v.name)}:{v.strength!r}" for v in vectors]
        return self.flags(**{f"{prefix}steer": steer, f"{prefix}ablate": list(map(str, heads))})

    def intervention(self, applied: Intervention) -> Self:
        if not applied.adapter:
            self.notes.append("The adapter was switched off: leave out --adapter.")
        return self.steering(applied.steering, applied.ablated)

    def settings(self, settings: Settings, names: Iterable[str] = (), prefix: str = "") -> Self:
        """Adds these settings, or else those that are not at their default."""
        for name in names or settings.changed():
            value = getattr(settings, name)
            if is_list(name):
                value = shlex.split(notation.spell(name, value))
            self.flags(**{prefix + name: value})
        return self

    def saved(self, name: str, text: str) -> str:
        """Saves an input privately, and returns its path. The same input has the same path."""
        storage.write_text(path := self._place(name, text), text)
        return str(path)

    def saved_rows(self, name: str, rows: Iterable[object]) -> str:
        return self.saved(name, "".join(f"{json.dumps(row)}\n" for row in rows))

    def saved_chats(self, conversations: Iterable[Conversation]) -> str:
        return self.saved_rows("messages.jsonl", map(as_openai, conversations))

    def task_file(self, task: Task) -> str:
        """Returns the task's own file if that is up to date, and else saves a copy."""
        try:
            if task.source and load_task(task.source) == task:
                return task.source
        except LmtuiError:
            pass
        path = self._place(f"{Path(task.name).name}.toml", repr(task))
        save_task(WholeTask(task), path)
        return str(path)

    def _place(self, name: str, content: str) -> Path:
        folder = self._folder / hashlib.sha256(content.encode()).hexdigest()[:12]
        with storage.writing(folder):
            storage.make_folder(folder, private=True)
        self.has_saved = True
        return folder / name

    def _parts(self) -> list[str]:
        arguments = list(map(quoted, self._arguments))
        if any(each.startswith("-") and each != "-" for each in self._arguments):
            parts = [*self._flags, "--", *arguments]
        else:
            parts = [*arguments, *self._flags]
        redirection = [f"< {quoted(self._input)}"] if self._input else []
        return [f"lmtui {self._name}", *parts, *redirection]
