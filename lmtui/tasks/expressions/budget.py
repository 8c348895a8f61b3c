"""The limit on the work of expressions, which bounds their time and their memory."""

from typing import Any

ITEM = 20
"""The cost of a step, or of one item of a list. A character costs 1."""
_RESERVE = 5_000_000
_PER_ROW = 10_000
_PER_CHARACTER = 100
_MOST = 200_000_000
_LARGEST = 2**64


class ExpressionError(Exception):
    """An expression cannot be read, or fails on a row. The caller adds the field and the row."""


class Budget:
    """The work that a table's expressions may still do.

    Each row adds an allowance in proportion to its size, so the total is linear in the data. What
    could be much larger than its inputs is charged before it is made.
    """

    def __init__(self) -> None:
        self._left = _RESERVE

    def start_row(self, characters: int) -> None:
        allowance = _PER_ROW + _PER_CHARACTER * characters
        self._left = min(min(self._left, _RESERVE) + allowance, _MOST)

    def charge(self, cost: int) -> None:
        self._left -= max(cost, 0)
        if self._left < 0:
            raise ExpressionError("it takes too much time or memory for data of this size")

    def paid(self, value: Any) -> Any:
        """Charges for a value, and returns it."""
        if isinstance(value, int) and abs(value) > _LARGEST:
            raise ExpressionError("it makes a whole number above 2**64")
        self.charge(size(value))
        return value


def size(value: Any) -> int:
    if isinstance(value, str):
        return ITEM + len(value)
    if isinstance(value, dict):
        return ITEM + sum(map(size, value)) + sum(map(size, value.values()))
    return ITEM + sum(map(size, value)) if isinstance(value, list) else ITEM
