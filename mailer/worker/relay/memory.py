"""Bounds the large messages that a worker has in hand at once, over all its relays."""

from collections.abc import Callable

from mailer.store.claims import INLINE_SIZE, Claim

# Loading and composing hold about three copies of a message, so this is some 250 MB.
_LARGE_BYTES_AT_ONCE = 80_000_000


class MemoryBudget:
    def __init__(self) -> None:
        self.in_use = 0
        self.on_release: list[Callable[[], None]] = []

    def fits(self, claim: Claim) -> bool:
        return claim.size <= INLINE_SIZE or self.in_use + claim.size <= _LARGE_BYTES_AT_ONCE

    def use(self, claim: Claim) -> None:
        if claim.size > INLINE_SIZE:
            self.in_use += claim.size

    def release(self, claim: Claim) -> None:
        if claim.size > INLINE_SIZE:
            self.in_use -= claim.size
            for callback in self.on_release:
                callback()
