"""Token ids that a backend can follow as they grow, without reading all of them each time."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, overload


class GrowingIds(list[int]):
    """Ids that are only ever appended to. So what was once compared need not be again."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("These ids can only be appended to. Change a copy of them.")

    __setitem__ = __delitem__ = __imul__ = _refuse
    clear = insert = pop = remove = reverse = sort = _refuse


class IdSlice(Sequence[int]):
    """A part of `GrowingIds`, with no copy. It equals only a slice of the same list at the same
    places, so hashing it takes no longer as it grows."""

    __slots__ = ("_ids", "_start", "_stop")

    def __init__(self, ids: GrowingIds, start: int, stop: int) -> None:
        self._ids, self._start, self._stop = ids, start, stop

    def __len__(self) -> int:
        return self._stop - self._start

    def __iter__(self) -> Iterator[int]:
        return iter(self._ids[self._start : self._stop])

    @overload
    def __getitem__(self, at: int) -> int: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[int]: ...
    def __getitem__(self, at: int | slice) -> int | Sequence[int]:
        places = range(self._start, self._stop)[at]
        if isinstance(places, int):
            return self._ids[places]
        if places.step != 1:
            return tuple(self._ids[place] for place in places)
        return IdSlice(self._ids, places.start, places.start + len(places))

    def __hash__(self) -> int:
        return hash((id(self._ids), self._start, self._stop))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, IdSlice)
            and other._ids is self._ids
            and (other._start, other._stop) == (self._start, self._stop)
        )
