"""Checks that the database still has what this worker committed, and writes again what it has lost."""

from collections.abc import Callable

import structlog

from mailer.policy.journal import Journal
from mailer.store import roll_calls
from mailer.store.database import Database
from mailer.store.overview import Presence
from mailer.store.roll_calls import CheckedIn, Progress

log = structlog.get_logger()

_PARK_BATCH = 1000
_LEAST_PATIENCE = 5.0  # A worker needs that long to notice a silent link, however short its lease.


class Witness:
    def __init__(
        self, database: Database, journal: Journal, lease: float, give_up_claims: Callable[[], None]
    ) -> None:
        self._database = database
        self._journal = journal
        self._patience = max(lease, _LEAST_PATIENCE)
        self._give_up_claims = give_up_claims
        self._progress = Progress(None, [], 0)  # Of the last roll call.

    async def check_in(self, presence: Presence, *, beat: bool) -> bool:
        """Returns whether there is more to do at once."""
        journal = self._journal
        found = await roll_calls.check_in(
            self._database, journal.worker, journal.beat, presence if beat else None
        )
        if found.must_vouch:
            await self._vouch(found, presence)
        elif found.beat:
            journal.checked_in(found.beat, found.seen)
        return not found.is_trusted and await self._advance()

    async def check_out(self) -> bool:
        """False if the worker has to check in first."""
        return await roll_calls.check_out(self._database, self._journal.worker, self._journal.beat)

    async def _vouch(self, found: CheckedIn, presence: Presence) -> None:
        journal = self._journal
        # In the part that was lost, a claim may have been taken away, and its message sent by another worker.
        self._give_up_claims()
        testimony, mended = journal.since(found.beat), 0
        for batch in testimony.batches:
            mended += await roll_calls.mend(self._database, journal.worker, batch)
        beat = await roll_calls.vouch(
            self._database,
            journal.worker,
            journal.beat,
            found.run,
            presence,
            remembers_all=testimony.remembers_all,
            seen=testimony.seen,
        )
        if beat:
            if mended or not found.beat or (journal.beat and found.beat < journal.beat):
                log.error("commits_lost", written_again=mended, remembers_all=testimony.remembers_all)
            journal.checked_in(beat, found.seen)

    async def _advance(self) -> bool:
        before, now = self._progress, await roll_calls.advance(self._database, self._patience, _PARK_BATCH)
        self._progress = now
        if now.state != before.state and (now.changed or now.parked):
            log.warning("database_changed", changed=now.changed, state=now.state, parked=now.parked)
        return now.state == "parking" and now != before  # Otherwise somebody has the rest locked.
