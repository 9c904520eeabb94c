"""How long to wait, and when to give up."""

import random
from typing import Literal, NamedTuple

_JITTER = 0.1
# The longest that mail waits to find out that a relay's trouble is over.
_FREE_WAIT_CAP = 60.0
# The same where finding out has a price. Microsoft blocks a mailbox that keeps sending into a 5xx, and a
# message whose dot is never answered is parked.
_COSTLY_PROBE_CAP = 900.0


class Backoff(NamedTuple):
    curve: Literal["polynomial", "exponential"]
    least: float
    most: float
    max_attempts: int | None
    give_up_seconds: float

    def planned(self, failures: int) -> float:
        """The wait after that many failed tries, before jitter."""
        if self.curve == "polynomial":
            return min(failures**4 - 1 + self.least, self.most)
        return min(self._doubled(failures), self.most)

    def after_failure(self, failures: int) -> float:
        return self._jittered(self.planned(failures), self.most)

    def after_free_try(self, tries: int) -> float:
        return self._jittered(min(self._doubled(tries), self.free_cap), self.free_cap)

    @property
    def free_cap(self) -> float:
        return min(self.most, _FREE_WAIT_CAP)

    @property
    def first_free_wait(self) -> float:
        return min(self.least, self.free_cap)

    def probe_cap(self, *, costly: bool) -> float:
        return min(self.most, _COSTLY_PROBE_CAP) if costly else self.free_cap

    def gives_up(self, failures: int, failing_for: float) -> bool:
        return failing_for >= self.give_up_seconds or failures >= (self.max_attempts or float("inf"))

    def _doubled(self, n: int) -> float:
        return self.least * 2.0 ** min(n - 1, 64)

    def _jittered(self, seconds: float, cap: float) -> float:
        low, high = max(seconds * (1 - _JITTER), min(self.least, cap)), min(seconds * (1 + _JITTER), cap)
        return random.uniform(low, high)
