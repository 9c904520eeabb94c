"""What a worker does every second: following the schema and the stored settings, closing the attempts of
dead workers, and expiring mail."""

import asyncio
from time import monotonic

import structlog

from mailer.errors import SchemaTooNew
from mailer.store import outcomes, schema
from mailer.store.database import DatabaseError
from mailer.worker.outage import Outage
from mailer.worker.shared import Shared

log = structlog.get_logger()

_EVERY = 1.0
_EXPIRE_BATCH = 500
_BACKOFF_STEPS = 30  # Either curve is at any likely maximum by then.


class Upkeep:
    def __init__(self, shared: Shared) -> None:
        self.outage = Outage("upkeep", shared.alerts)
        self._database = shared.database
        self._shared = shared

    async def run(self, stop: asyncio.Event) -> None:
        """Sets `stop` once the schema no longer serves this worker."""
        lease = self._shared.settings.lease_seconds
        reap_from, more = 0.0, False
        while True:
            await asyncio.sleep(0 if more else min(_EVERY, lease / 2))
            try:
                more = await self.once(reap=monotonic() >= reap_from)
            except SchemaTooNew as error:
                log.warning("worker_too_old", detail=str(error))
                stop.set()
                return
            except DatabaseError as error:
                await self.outage.wait(error)
                # Leases ran out while nobody could renew them. Let their holders report first.
                reap_from = monotonic() + min(lease, 5.0)
            else:
                self.outage.over()

    async def once(self, *, reap: bool = True) -> bool:
        """Returns whether there is more to do."""
        await schema.require_usable(self._database)
        await self._shared.stored.refresh()
        if reap:
            backoff = self._shared.settings.backoff
            delays = [backoff.after_failure(n + 1) for n in range(_BACKOFF_STEPS)]
            for reaped in await outcomes.reap(self._database, delays, backoff.give_up_seconds):
                self._shared.reports.reaped(reaped)
                self._shared.look_again.set()
        expired = await outcomes.expire(self._database, _EXPIRE_BATCH)
        self._shared.reports.expired(expired)
        return len(expired) == _EXPIRE_BATCH
