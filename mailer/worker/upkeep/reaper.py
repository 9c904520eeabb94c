"""Every second, closes the attempts of dead workers and expires mail.

Each pass first checks the schema's version, and reads the stored settings.
"""

import asyncio
from time import monotonic

import structlog

from mailer.errors import NoSchema, SchemaTooNew
from mailer.policy.backoff import Backoff
from mailer.store import outcomes, schema
from mailer.store.database import Database, DatabaseError
from mailer.worker.outage import Outage
from mailer.worker.reporter import Reporter
from mailer.worker.stored_settings import StoredSettings

log = structlog.get_logger()

_EVERY = 1.0
_EXPIRE_BATCH = 500
_BACKOFF_STEPS = 30  # Either curve is at any likely maximum by then.


class Reaper:
    def __init__(
        self,
        database: Database,
        stored: StoredSettings,
        backoff: Backoff,
        reporter: Reporter,
        wake: asyncio.Event,
        outage: Outage,
    ) -> None:
        self.outage = outage
        self._database = database
        self._stored = stored
        self._backoff = backoff
        self._reporter = reporter
        self._wake = wake

    async def run(self, lease: float, stop: asyncio.Event) -> None:
        """Sets `stop` once the schema no longer serves this worker."""
        reap_from, more = 0.0, False
        while True:
            await asyncio.sleep(0 if more else min(_EVERY, lease / 2))
            try:
                more = await self.once(reap=monotonic() >= reap_from)
            except SchemaTooNew as error:
                log.warning("worker_too_old", detail=str(error))
                stop.set()
                return
            except (DatabaseError, NoSchema) as error:
                # A worker that outlives a restore can tell what it has sent.
                await self.outage.wait(error if isinstance(error, DatabaseError) else DatabaseError(error))
                # Leases ran out while nobody could renew them. Let their holders report first.
                reap_from = monotonic() + min(lease, 5.0)
            else:
                self.outage.over()

    async def once(self, *, reap: bool = True) -> bool:
        """Returns whether there is more to do."""
        await schema.require_usable(self._database)
        await self._stored.refresh()
        if reap:
            delays = [self._backoff.after_failure(n + 1) for n in range(_BACKOFF_STEPS)]
            for reaped in await outcomes.reap(self._database, delays, self._backoff.give_up_seconds):
                self._reporter.reaped(reaped)
                self._wake.set()
        expired = await outcomes.expire(self._database, _EXPIRE_BATCH)
        self._reporter.expired(expired)
        return len(expired) == _EXPIRE_BATCH
