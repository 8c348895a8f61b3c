"""The Write screen's actions for serving, and on the requests that were served."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action, Argument

if TYPE_CHECKING:
    from lmtui.ui.write.requests_pane import RequestsView
    from lmtui.ui.write.screen import WriteScreen

_LIST = "requests"


async def _view(screen: "WriteScreen") -> "RequestsView":
    """Returns the list's widget. It is made on first use, so that it costs the start nothing."""
    from lmtui.ui.write.requests_pane import RequestsView

    if screen.requests is None:
        view = RequestsView(screen, screen.controller.watching)
        await screen.mount(view, after="#body")
        screen.requests = view
    return screen.requests


async def _serve(screen: "WriteScreen", where: str = "") -> None:
    from lmtui.ui.write.serve_controls import ServeControls

    if await ServeControls(screen.context).serve(where):
        (await _view(screen)).enter()


async def _list(screen: "WriteScreen") -> None:
    (await _view(screen)).enter()


async def _toggle_following(screen: "WriteScreen") -> None:
    view, watching = await _view(screen), screen.controller.watching
    if watching.is_following:
        watching.is_following = False
    else:
        view.enter()


async def _close(screen: "WriteScreen") -> None:
    (await _view(screen)).close()


async def _override(screen: "WriteScreen", word: str = "") -> None:
    await _view(screen)  # its timer passes on later changes
    await screen.controller.watching.overrides.switch(word)


async def open_request(screen: "WriteScreen", then: str = "") -> None:
    """Opens the chosen request, and then performs the action of that name, if one is given."""
    await screen.controller.watching.open_chosen()
    screen.focus_field()
    if then:
        screen.shell.perform(screen.action(then))


def _has_request(screen: "WriteScreen") -> bool:
    return screen.controller.watching.chosen is not None


ON_A_REQUEST: tuple[Action["WriteScreen"], ...] = (
    Action(
        "open_request",
        "enter",
        "Open this request as its session",
        open_request,
        "open",
        _LIST,
        when=_has_request,
    ),
    Action(
        "why_read_again",
        "?",
        "Why was it read again? Show where this request missed the cache",
        lambda s: s.controller.watching.why(),
        "why read again",
        _LIST,
        synonyms="cache miss",
        when=_has_request,
    ),
    Action(
        "follow_requests",
        "space",
        "Follow the newest request, or pause",
        _toggle_following,
        "follow",
        _LIST,
    ),
    Action("close_requests", "backspace", "Close the list of requests", _close, "close", _LIST),
)
SERVING: tuple[Action["WriteScreen"], ...] = (
    Action(
        "serve",
        "",
        "Answer OpenAI's API with this model; again, copy the key or stop",
        _serve,
        synonyms="api, openai, api key",
        argument=Argument("PORT|PATH|off", _serve, lambda s: ["off"]),
    ),
    Action(
        "requests",
        "",
        "List the served requests, and follow the newest",
        _list,
        synonyms="watch, served, clients",
    ),
    Action(
        "override",
        "",
        "Apply your steering, ablations and sampler to served requests, or stop",
        _override,
        argument=Argument("on|off", _override, lambda s: ["on", "off"]),
    ),
    Action(
        "my_session",
        "",
        "Go back to the session that you had before opening a request",
        lambda s: s.controller.watching.go_back(),
        then_type=True,
    ),
)
