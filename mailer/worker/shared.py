"""What a worker's couriers and sessions have in common."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from mailer.config import Settings
from mailer.store.claims import INLINE_SIZE, Claim
from mailer.store.database import Database
from mailer.telemetry.alerts import Alerts
from mailer.worker.ledger import Ledger
from mailer.worker.reports import Reports
from mailer.worker.stored_settings import StoredSettings
from mailer.worker.tasks import Tasks

# Loading and composing hold about three copies of a message, so this is some 250 MB.
_LARGE_BYTES_AT_ONCE = 80_000_000


class Memory:
    """Bounds the large messages that are in hand at once."""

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


@dataclass(frozen=True)
class Shared:
    settings: Settings
    stored: StoredSettings
    tasks: Tasks
    ledger: Ledger
    database: Database
    loads: Database  # For large messages, which must not keep other queries waiting.
    memory: Memory
    reports: Reports
    alerts: Alerts
    look_again: asyncio.Event  # Wakes the dispatcher.
