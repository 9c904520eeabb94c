"""Claimed mail that is waiting for a connection: enough to keep them busy, and no more."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

from mailer.store.claims import INLINE_SIZE, Claim

# Claimed mail cannot be overtaken by urgent mail, nor taken by another worker: hold this much work at most.
_WORK_SECONDS = 0.5
_MOST = 500
_MOST_BYTES = 8 * 1024 * 1024
_STALE_AFTER = 1.0


class Prefetch:
    def __init__(self, give_back: Callable[[Claim], None]) -> None:
        self._give_back = give_back
        self._claims: deque[Claim] = deque()
        self._bytes = 0
        self._taken_at: deque[float] = deque(maxlen=_MOST)
        self._filled_at = 0.0

    def __len__(self) -> int:
        return len(self._claims)

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._claims)

    def first(self, fits: Callable[[Claim], bool]) -> Claim | None:
        return next(filter(fits, self._claims), None)

    def room(self, free_connections: int, now: float) -> int:
        """How many more to claim. Refilling only at half keeps the batches large."""
        target = self._target(free_connections, now)
        if len(self._claims) > max(target // 2, free_connections - 1) or self._bytes > _MOST_BYTES:
            return 0
        return target - len(self._claims)

    def add(self, claims: list[Claim]) -> None:
        self._claims.extend(claims)
        self._bytes += sum(min(claim.own_size, INLINE_SIZE) for claim in claims)
        self._filled_at = monotonic()

    def take(self, claim: Claim) -> None:
        self._remove(claim)
        self._taken_at.append(monotonic())

    def withdraw(self, unwanted: Callable[[Claim], bool]) -> None:
        for claim in list(filter(unwanted, self._claims)):
            self._remove(claim)
            self._give_back(claim)

    def give_back_surplus(self, free_connections: int, now: float) -> None:
        """That is what the relay has become too slow for."""
        if now - self._filled_at >= _STALE_AFTER:
            extra = {claim.token for claim in list(self._claims)[self._target(free_connections, now) :]}
            self.withdraw(lambda claim: claim.token in extra)

    def _target(self, free_connections: int, now: float) -> int:
        return len(self._taken_at) - bisect_left(self._taken_at, now - _WORK_SECONDS) + free_connections

    def _remove(self, claim: Claim) -> None:
        self._claims.remove(claim)
        self._bytes -= min(claim.own_size, INLINE_SIZE)
