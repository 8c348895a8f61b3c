"""The columns that a task's [fields] derive from those of its data."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from lmtui.data.fields import Nested, Row, as_published, column_of, untrimmed
from lmtui.tasks.choices import parse_cell
from lmtui.tasks.expressions.budget import Budget, ExpressionError
from lmtui.tasks.expressions.evaluation import Expression, parse_expression
from lmtui.tasks.expressions.values import MissingValueError, TruthWord, as_number
from lmtui.util.errors import LmtuiError

MAX_FIELDS = 100
MAX_MEGABYTES = 200
"""Of all that is derived from one file."""
Placed = Sequence[tuple[str, Mapping[str, str]]]
"""Rows, each with its place as a message names it."""
_Reader = Callable[[str], Any]


class DerivedFields:
    """A task's expressions, by the names of their fields. Each may use those before it.

    All that one instance evaluates shares one budget.
    """

    def __init__(self, sources: Mapping[str, str]) -> None:
        if len(sources) > MAX_FIELDS:
            raise LmtuiError(
                f"[fields] has {len(sources):,} fields, and the limit is {MAX_FIELDS}."
            )
        self._expressions: dict[str, Expression] = {}
        self._budget, self._bytes = Budget(), 0
        for name, source in sources.items():
            try:
                expression = parse_expression(source)
            except ExpressionError as error:
                raise LmtuiError(f"The field '{name}' is not valid: {_sentence(error)}") from None
            for used in expression.names:
                if used == name:
                    raise LmtuiError(
                        f"The field '{name}' uses its own name. A field is a further column, so "
                        "give it a new name."
                    )
                if used in sources and used not in self._expressions:
                    raise LmtuiError(f"The field '{name}' uses '{used}', so it must come after it.")
            self._expressions[name] = expression

    def columns(self, fields: Iterable[str], required: bool = False) -> dict[str, str]:
        """Returns the data's columns that the derived ones among `fields` read, each with a field
        that reads it.

        With `required`, an expression that provides for a missing column does not count.
        """
        steps = self._steps(fields, required=required)
        used = {column: name for name in reversed(steps) for column in steps[name].names}
        return {column: name for column, name in used.items() if column not in self._expressions}

    def needed_by(self, fields: Iterable[str]) -> list[str]:
        """Returns the derived ones among `fields`, and those that they use."""
        return list(self._steps(fields))

    def added_to(
        self, table: Placed, fields: Iterable[str], given: Iterable[str] = ()
    ) -> list[tuple[str, Row]]:
        """Returns the rows with the derived ones among `fields`, and with what those need.

        A field that is `given` keeps the value that the rows have.
        """
        steps = self._steps(fields, set(given))
        names = {name for expression in steps.values() for name in expression.names} - set(steps)
        readers = {name: _reader([row.get(name, "") for _, row in table]) for name in names}
        return [(at, {**row, **self._derived(at, row, steps, readers)}) for at, row in table]

    def _derived(
        self,
        where: str,
        row: Mapping[str, str],
        steps: dict[str, Expression],
        readers: dict[str, _Reader],
    ) -> Row:
        self._budget.start_row(sum(len(row.get(name, "")) for name in readers))
        values: dict[str, Any] = {}
        column, derived = partial(_column, row, readers, values), {}
        for name, expression in steps.items():
            try:
                values[name] = expression.value(column, self._budget)
                derived[name] = as_published(values[name])
                self._bytes += len(untrimmed(derived[name]).encode())
                if self._bytes > MAX_MEGABYTES * 1_000_000:
                    raise ExpressionError(f"the derived text passes {MAX_MEGABYTES} MB, its limit")
            except (ExpressionError, UnicodeError) as error:
                cause = _sentence(error)
                raise LmtuiError(f"{where}: the field '{name}' failed: {cause}") from None
        return derived

    def _steps(
        self, fields: Iterable[str], given: Container[str] = (), required: bool = False
    ) -> dict[str, Expression]:
        """Returns the expressions that these fields need, in order."""
        wanted, steps = set(map(column_of, fields)), {}
        for name, expression in reversed(self._expressions.items()):
            if name in wanted and name not in given and not (required and expression.is_guarded):
                steps[name] = expression
                wanted.update(expression.names)
        return dict(reversed(steps.items()))


def _reader(cells: list[str]) -> _Reader:
    """Returns what reads a column's cells: as numbers, truth values or lists, if they all are."""
    filled = [untrimmed(cell) for cell in cells if cell]
    if not any(isinstance(as_number(cell), str) for cell in filled):
        return as_number
    if all(cell.lower() in ("true", "false") for cell in filled):
        return TruthWord
    if all(isinstance(parse_cell(cell), list | dict) for cell in filled):
        return parse_cell
    return str


def _column(
    row: Mapping[str, str], readers: dict[str, _Reader], values: dict[str, Any], name: str
) -> Any:
    if name not in values:
        if name not in row:
            raise MissingValueError(f"there is no column '{name}'. It has: {', '.join(row)[:300]}")
        read = parse_cell if isinstance(row[name], Nested) else readers[name]
        values[name] = read(untrimmed(row[name]))
    return values[name]


def _sentence(error: Exception) -> str:
    text = str(error).strip()
    return text if text.endswith((".", "?")) else f"{text}."
