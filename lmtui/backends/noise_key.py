"""What names the noise of one draw. The app reads it too, so it needs no NumPy."""

import hashlib
from typing import NamedTuple

SPAN = 2**32
"""`noise.random_bits` are below this."""


class NoiseKey(NamedTuple):
    """All that the randomness at one place depends on. The prompt is no part of it."""

    seed: int | None
    turn: int
    """How many answers came before this one; in an experiment, its row."""
    place: int
    """How many of the answer's tokens came before this one."""

    @property
    def stream(self) -> tuple[int, int]:
        """The odd step and the start of the counter that `random_bits` scrambles."""
        step, start = divmod(self._hash("draw"), SPAN)
        return step | 1, start

    def uniform(self, purpose: str) -> float:
        """Returns a number in [0, 1), independent of the noise and of that for any other
        purpose."""
        return (self._hash(purpose) >> 11) / 2**53

    def _hash(self, purpose: str) -> int:
        text = f"{purpose} {self.seed} {self.turn} {self.place}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
