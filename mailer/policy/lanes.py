"""Which lanes the next survey looks at.

There can be thousands, one for each held sender. Looking at them all is done the more seldom the more there
are. In between, a survey looks at a few whose mail may go soon. So the work does not grow with their number.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

_FULL_EVERY = 1.0
_SECONDS_PER_LINE = 0.01
_MOST_OPEN = 40
_MOST_HELD = 5
_COMMIT_ALLOWANCE = 1.0  # Mail that is sent to a lane gets there once its outcome is written.


class Lane(NamedTuple):
    queue: str
    name: str


class LaneWatch:
    def __init__(self) -> None:
        self._open: dict[Lane, float] = {}  # Each is kept until then, even if it is empty.
        self._held: dict[Lane, None] = {}  # In the order in which they are to be probed.
        self._full_at = float("-inf")

    @property
    def has_more(self) -> bool:
        """Whether a survey leaves out lanes whose mail may be able to go."""
        return len(self._open) > _MOST_OPEN

    def to_survey(self, now: float) -> list[Lane] | None:
        """None stands for all."""
        if now >= self._full_at:
            return None
        return list({*islice(self._open, _MOST_OPEN), *islice(self._held, _MOST_HELD)})

    def look_at(self, lane: Lane, now: float) -> None:
        self._held.pop(lane, None)
        self._open[lane] = now + _COMMIT_ALLOWANCE

    def look_at_all(self) -> None:
        self._full_at = float("-inf")

    def surveyed(
        self, asked: list[Lane] | None, lines: int, open: Iterable[Lane], held: Iterable[Lane], now: float
    ) -> None:
        """`open` have mail that a relay will take. The mail in `held` goes only as a probe."""
        open, held = dict.fromkeys(open, now), dict.fromkeys(held)
        if asked is None:
            self._full_at = now + max(_FULL_EVERY, _SECONDS_PER_LINE * lines)
            self._held = {}
        for lane in list(self._open) if asked is None else asked:
            until = self._open.pop(lane, now)
            if until > now and lane not in held:
                open[lane] = until
            if lane not in held:
                self._held.pop(lane, None)
        # Those that are still open go to the back, so that all get their turn.
        self._open |= open
        self._held |= held
