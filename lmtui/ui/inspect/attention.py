"""The Attention view: a heat map for each model, in which a click picks a token, layer or head."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from lmtui.host.process import Unloaded
from lmtui.interpret.attention import Attend, Attention
from lmtui.render import attention as views
from lmtui.render.display import ClickTarget, Display
from lmtui.render.lines import Line, beside, fit
from lmtui.ui.inspect.panel import TokenPanel, moved
from lmtui.ui.views import InspectView
from lmtui.util.errors import LmtuiError

_ROOM_FOR_NUMBERS = 22
_NAME = 6


class AttentionPanel(TokenPanel[Attention]):
    VIEW = InspectView.ATTENTION
    SAMPLE = "The cat slept because it was tired."
    KEYS = ("token", "layer", "head")
    layer: int | None = None
    """None is the first layer that has attention."""
    head = 1

    async def measure(self) -> None:
        text, vocabulary = await self._subject()
        ask, intervention = self._context.engine.ask, self._context.applied.intervention
        job = Attend(text, self.layer, self.head, intervention=intervention, vocabulary=vocabulary)
        try:
            causal = await ask(job)
        except LmtuiError as error:
            if isinstance(error, Unloaded) or (self.layer, self.head) == (None, 1):
                raise
            # The model may have changed, to one without that layer or head.
            causal = await ask(structs.replace(job, layer=None, head=1))
            self.layer, self.head = None, 1
        if (masked := self._inputs.masked) and isinstance(text, str):
            await self._show_beside(
                causal, ask(Attend(text, causal.layer, self.head, masked=masked))
            )
        else:
            self.found = [causal]

    def next_token(self, step: int) -> None:
        if self.found:
            self.cursor = moved(self.cursor, step, len(self.found[0].tokens) - 1)

    def next_layer(self, step: int) -> None:
        """Shows another layer, and steps over a hybrid's layers that have no attention."""
        if self.found:
            layers = self.found[0].attending
            place = layers.index(self.layer if self.layer in layers else self.found[0].layer)
            self.choose_layer(layers[(place + step) % len(layers)])

    def next_head(self, step: int) -> None:
        if self.found:
            self.choose_head((self.head + step - 1) % self.found[0].heads + 1)

    def choose_token(self, place: int) -> None:
        self.cursor = place

    def choose_layer(self, layer: int) -> None:
        self.layer = layer
        self._refresh(0.05)

    def choose_head(self, head: int) -> None:
        self.head = head
        self._refresh(0.05)

    def title(self) -> str:
        return f"Attention: layer {self.found[0].layer}, head {self.found[0].head}"

    def display(self, width: int, height: int) -> Display:
        first = self.found[0]
        lines: Sequence[Line] = []
        targets: list[ClickTarget] = []
        if height >= _ROOM_FOR_NUMBERS:
            heads = range(1, first.heads + 1)
            for numbers in (
                _numbers("layer", first.attending, first.layer, self.choose_layer, width),
                _numbers("head", heads, first.head, self.choose_head, width),
            ):
                lines, _, _, more = numbers.under(lines)
                targets += more
            lines = [*lines, []]
        legend = views.legend(width)
        lines, half = [*lines, *legend], width // len(self.found)
        columns = [self._column(each, half - 2, height - len(lines)) for each in self.found]
        both = Display(beside([each.lines for each in columns], half), targets=columns[0].targets)
        both = both.under(lines)
        return both._replace(targets=[*targets, *both.targets])

    def _column(self, found: Attention, width: int, height: int) -> Display:
        direction = "left" if found.causal else "both ways"
        title = [[(fit(f"{Path(found.model).name}: looks {direction}", width), "title")]]
        title += views.layers_without_attention(found, width)
        if self.detail:
            return self._overview(found, width, height - len(title)).under(title)
        cursor = min(self.cursor, len(self.found[0].tokens) - 1)
        if found is not self.found[0]:
            cursor = found.place_of(self.found[0].tokens[: cursor + 1])
        shaded = views.attended_text(found, cursor, width)[-max(height // 5, 2) :]
        room = max(height - len(shaded) - len(title), 3)
        lines = views.heat_map(found, cursor, width, room)
        targets = [
            ClickTarget(row, range(width), partial(self.choose_token, token))
            for row, token in enumerate(views.rows_in_view(found, cursor, room), 1)
        ]
        if len(lines) < room:
            lines.append([])
        lines += shaded
        longest = max(len(each.tokens) for each in self.found)  # so that the thumbnails are level
        lines += [[] for _ in range(min(longest + 4, height - len(title)) - len(lines))]
        if (left := height - len(title) - len(lines)) >= 10:
            heads = self._overview(found, width, left - 1).under([*lines, []])
            lines, targets = list(heads.lines), [*targets, *heads.targets]
        return Display(lines, targets=targets).under(title)

    def _overview(self, found: Attention, width: int, height: int) -> Display:
        cell = 2 if len(views.overview(found, width, 2)) <= height else 1
        across, size = views.heads_across(width, cell), views.thumbnail_width(cell)
        tall, targets = len(found.overview[0]) + 1, []
        for at in range(found.heads):
            top, left = at // across * tall, at % across * size
            choose = partial(self.choose_head, at + 1)
            targets += [
                ClickTarget(top + row, range(left, left + size), choose) for row in range(tall)
            ]
        return Display(views.overview(found, width, cell), targets=targets)


def _numbers(
    name: str, numbers: Sequence[int], chosen: int, choose: Callable[[int], None], width: int
) -> Display:
    across = (width - _NAME) // 4
    lines: list[Line] = []
    targets = []
    for at, number in enumerate(numbers):
        row, column = divmod(at, across)
        if not column:
            lines.append([(fit("" if row else name, _NAME), "dim")])
        lines[row].append((f"{number:>3} ", "cursor" if number == chosen else ""))
        left = _NAME + 4 * column
        targets.append(ClickTarget(row, range(left, left + 4), partial(choose, number)))
    return Display(lines, targets=targets)
