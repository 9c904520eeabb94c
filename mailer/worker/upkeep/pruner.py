"""Erases and deletes finished mail once its retention is over."""

import asyncio
from time import monotonic

from mailer.store import upkeep
from mailer.store.database import Database
from mailer.worker.outage import Outage
from mailer.worker.reporter import Reporter
from mailer.worker.stored_settings import StoredSettings

_BATCH = 200
_EVERY = 10.0  # Or more often, if mail is kept for less than that.


class Pruner:
    def __init__(
        self, database: Database, stored: StoredSettings, reporter: Reporter, outage: Outage
    ) -> None:
        self._database = database
        self._stored = stored
        self._reporter = reporter
        self._outage = outage

    async def run(self) -> None:
        while True:
            began = monotonic()
            if await self._outage.persist(self.once):
                # Rest as long as the batch took, to leave the database to deliveries.
                await asyncio.sleep(monotonic() - began)
            else:
                await asyncio.sleep(min([_EVERY, *(max(each, 0.5) for each in self._retention())]))

    async def once(self) -> bool:
        """Returns whether there may be more."""
        pruned = await upkeep.prune(self._database, _BATCH)
        self._reporter.pruned(pruned)
        return pruned.more

    def _retention(self) -> list[float]:
        stored = self._stored.current
        assert stored
        return [
            each for each in (stored.keep_content_seconds, stored.keep_history_seconds) if each is not None
        ]
