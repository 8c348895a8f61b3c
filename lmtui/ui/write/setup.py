"""What the user has chosen for the next answer."""

import secrets
from dataclasses import dataclass, field

from msgspec import structs

from lmtui.decoding.settings import Settings
from lmtui.sessions.records import Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question

FULL_SPEED = "full speed"
SPEEDS = {FULL_SPEED: 0.0, "10 tokens/s": 0.1, "3 tokens/s": 1 / 3, "1 token/s": 1.0}
"""Each with the fewest seconds between tokens."""
FEWEST_CANDIDATES, MOST_CANDIDATES = 12, 20


def random_seed() -> int:
    return secrets.randbelow(100_000)


@dataclass
class WriteSetup:
    chosen: Settings
    asking: Question
    """How the next message is sent: its system prompt, template and mode."""
    speed_name: str = FULL_SPEED
    seed: int = field(default_factory=random_seed)
    """Used while the settings name none."""
    top: int = FEWEST_CANDIDATES
    """How many candidates are kept with each token. A tall pane asks for more."""

    @property
    def effective(self) -> Settings:
        return self.chosen if self.chosen.seed is not None else self.chosen.replace(seed=self.seed)

    def next_seed(self) -> None:
        self.seed += 1
        if self.chosen.seed is not None:
            self.chosen = self.chosen.next_seed()

    def take_seed_from(self, session: Session) -> None:
        """So that an answer which was cut short goes on as it would have."""
        if (last := session.last_settings()) and last.seed is not None:
            self.seed = last.seed

    def ask_like(self, message: Turn) -> None:
        """Take a message's system prompt and switches."""
        self.asking = structs.replace(
            self.asking,
            system=message.system,
            thinking=message.thinking_switch,
            chat=None if message.chat else False,
        )

    def make_room_for(self, candidates: int) -> None:
        self.top = min(max(candidates, FEWEST_CANDIDATES), MOST_CANDIDATES)
