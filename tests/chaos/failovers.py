"""Asynchronous failovers that lose hundreds of the workers' commits, alone or with a worker's death."""

import asyncio
import contextlib

from tests.chaos.database import CLEARED, PatientDatabase
from tests.chaos.fleet import WORKERS, in_a_thread
from tests.support.replicas import Standby, stop_replication
from tests.support.waiting import eventually

_LOST_DOTS = 300
_VERDICT = "SELECT state FROM mailer.last_roll_call WHERE NOT is_open AND mailer.is_trusted()"
_PARKED = """SELECT r.outbox_id, r.address, r.token::text, r.cause = 'restored' AS is_stand_in
    FROM mailer.recipient r WHERE r.status = 'parked'"""
_NO_MENDING = """CREATE OR REPLACE FUNCTION mailer.mend(who uuid, records jsonb) RETURNS integer
    LANGUAGE sql RETURN 0"""


class Calm:
    """Lets a failover wait for the faults that are under way, and keep others from starting."""

    def __init__(self):
        self._door = asyncio.Lock()
        self._inside = 0

    @contextlib.asynccontextmanager
    async def disturbed(self):
        async with self._door:
            self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1

    @contextlib.asynccontextmanager
    async def kept(self):
        async with self._door:
            while self._inside:
                await asyncio.sleep(0.02)
            yield


class Failovers:
    """The relay goes on misbehaving. The application and the person rest, as their commits would be lost."""

    def __init__(self, stack, settings, fleet, database, relay, application):
        self.calm = Calm()
        self.broken = []
        self._stack = stack
        self._settings = settings
        self._fleet = fleet
        self._database = database
        self._relay = relay
        self._application = application

    async def remove_witnesses(self):
        await self._database.execute(_NO_MENDING)

    async def lossy_failover(self, random):
        async with self.calm.kept():
            if await self._fail_over(victim=None) != "released":
                self.broken.append(("failover parked mail", "every worker lived through it"))
                await self._settle()

    async def failover_with_a_death(self, random):
        async with self.calm.kept():
            victim = random.randrange(WORKERS)
            await self._fail_over(victim)
            await self._settle()
            await self._fleet.start(victim)

    async def _fail_over(self, victim):
        """Returns the verdict."""
        fleet, database, ledger = self._fleet, self._database, self._relay.ledger
        standby = Standby(fleet.postgres, self._settings)
        self._stack.callback(standby.close)
        await in_a_thread(standby.start)
        async with self._application.resting(ahead_by=3 * _LOST_DOTS), PatientDatabase(standby.url()) as copy:
            await fleet.forget_the_dead()
            first = len(ledger.copies)
            await stop_replication(database, copy)
            await self._application.enqueue_to_be_lost()
            enough = self._relay.dots + _LOST_DOTS
            while self._relay.dots < enough and await database.backlog(up_to=1):
                await asyncio.sleep(0.02)
            if victim is not None:
                fleet.kill(victim)
            await in_a_thread(lambda: self._replace_primary(standby))
            await database.fetch("SELECT pg_promote()")
        [verdict] = await eventually(lambda: database.column(_VERDICT), timeout=60)
        tokens = {token for _, token in ledger.copies[first:]}
        ledger.near_a_loss |= tokens
        if victim is not None:
            known = await database.column("SELECT token::text FROM mailer.attempt WHERE reached IS NOT NULL")
            ledger.forgotten |= {
                t for t in tokens - set(known) if ledger.senders[t] == f"worker{victim}.test"
            }
        return verdict

    def _replace_primary(self, standby):
        """The standby takes over the primary's address."""
        standby.port = self._fleet.postgres.port
        self._fleet.postgres.close()
        standby.stop()
        standby.start()
        self._fleet.postgres = standby

    async def _settle(self):
        """As a person with the relay's whole log would: confirm what is in it, and release the rest."""
        kept = {address for address, _ in self._relay.ledger.copies}
        parked = await self._database.fetch(_PARKED)
        accepted = [token for _, address, token, is_stand_in in parked if is_stand_in and address in kept]
        await self._database.fetch("SELECT mailer.record_acceptance(unnest($1::uuid[]), 'ledger')", accepted)
        clear = sorted({row[0] for row in parked} - {row[0] for row in parked if not row["is_stand_in"]})
        for start in range(0, len(clear), 1000):
            query = "SELECT FROM mailer.act('resend_anyway', $1, $2)"
            await self._database.fetch(query, clear[start : start + 1000], CLEARED)
