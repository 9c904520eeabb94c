"""One seed. It fixes the mail and the order of the faults; the machine's timing decides the rest."""

import asyncio
import contextlib
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from time import monotonic

from mailer.demo.postgres import Postgres
from mailer.store.migrations import migrate
from tests.chaos import replies, scopes
from tests.chaos.application import Application
from tests.chaos.database import PatientDatabase
from tests.chaos.failovers import Failovers
from tests.chaos.fleet import PATIENCE_SECONDS, WORKERS, Fleet
from tests.chaos.judge import Evidence, judge
from tests.chaos.person import ACTIONS, Operator
from tests.chaos.readers import Readers
from tests.chaos.relay import Relay
from tests.support.proxy import DatabaseLink
from tests.support.workers import Workers

_AT_LEAST = 2  # times, for each kind of fault
_LAST_FAULT_AT = 0.85  # of the mail


@dataclass
class Result:
    counts: Counter
    happened: Counter
    broken: list


async def run(seed, messages, *, witnesses=True):
    # A promise must hold whatever the server's default.
    settings = {"fsync": "on", "synchronous_commit": "off" if seed % 2 else "on"}
    async with contextlib.AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mailer-chaos-")))
        postgres = stack.enter_context(Postgres(settings))
        await migrate(postgres.url())
        database = await stack.enter_async_context(PatientDatabase(postgres.url()))
        await database.keep_corrections()
        link = await stack.enter_async_context(DatabaseLink(postgres.url()))
        relay = await stack.enter_async_context(Relay(Counter()))
        operator = Operator(database, relay)
        fleet = Fleet(Workers(postgres.url(), directory), postgres, link, database, relay, operator)
        application = Application(database, relay, Random(f"{seed} mail"), messages)
        failovers = Failovers(stack, settings, fleet, database, relay, application)
        stack.callback(fleet.close)
        if not witnesses:
            await failovers.remove_witnesses()
        run = Run(seed, messages, database, relay, operator, fleet, application, failovers)
        return await run.play(only_failovers=not witnesses)


class Run:
    def __init__(self, seed, messages, database, relay, operator, fleet, application, failovers):
        self._seed = seed
        self._messages = messages
        self._database = database
        self._relay = relay
        self._operator = operator
        self._fleet = fleet
        self._happened = relay.happened
        self._application = application
        self._failovers = failovers
        self._readers = Readers(database, self._random("readers"))
        self._under_way = {}  # The fault that each lane is at, and since when.

    async def play(self, *, only_failovers):
        lanes = self._plan()
        if only_failovers:
            lanes = {"postgres": [fault for fault in lanes["postgres"] if fault[0] == "lossy_failover"]}
        await self._readers.subscribe()
        await self._application.keep_ahead()
        work = asyncio.create_task(self._work_and_read(lanes))
        try:
            broken = await self._watch(work)
        finally:
            work.cancel()
            await asyncio.wait([work])
        broken += [*self._fleet.wrong_exits(), *self._fleet.alarms(), *self._failovers.broken]
        self._fleet.close()

        evidence = Evidence(
            self._relay.ledger,
            self._application.enqueued,
            exposed_connections=self._fleet.exposed_connections,
            **await self._database.testimony(),
        )
        # The other rules hold only once the workers have had their last word.
        broken += [found for found in judge(evidence) if not work.cancelled() or found[0] == "duplicate"]
        broken += [] if work.cancelled() else await self._readers.broken()
        counts = self._count(evidence)
        counts.update(await self._readers.counts())
        kinds = {name for faults in lanes.values() for name, _ in faults} | {"pipelining", "lockstep"}
        broken += [("fault did not happen", k) for k in sorted(kinds) if self._happened[k] < _AT_LEAST]
        return Result(counts, self._happened, broken)

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")

    def _plan(self):
        """Lanes of faults. Lanes run side by side, so their faults overlap."""
        seldom = _AT_LEAST + self._messages // 25_000
        often = _AT_LEAST + self._messages // 1000
        fleet, random = self._fleet, self._random("plan")

        def named(fault, *arguments):
            return fault.__name__, partial(fault, *arguments)

        lanes = {
            "relay": [named(fault, self._relay) for fault in replies.QUICK * often + replies.SLOW * seldom],
            "scopes": [named(fault, self._relay) for fault in scopes.TROUBLES * seldom],
            "operator": [(action, partial(self._operator.act, action)) for action in ACTIONS * often],
            "postgres": [named(fleet.postgres_crash), named(self._failovers.lossy_failover)] * seldom
            + [named(self._failovers.failover_with_a_death)] * _AT_LEAST,
            **{number: [] for number in range(WORKERS)},
        }
        lanes[0] += [named(fleet.silent_link, 0)] * seldom
        for fault in (fleet.kill_9, fleet.sigstop, fleet.sigterm):
            times = seldom + (seldom - _AT_LEAST) * (fault == fleet.kill_9)
            for number in ([1, 2, 1, 2, 0] * times)[:times]:  # Worker 0 is busy with its link.
                lanes[number].append(named(fault, number))
        for faults in lanes.values():
            random.shuffle(faults)
        return lanes

    async def _work_and_read(self, lanes):
        async with self._readers.running():
            await self._work(lanes)

    async def _work(self, lanes):
        await self._fleet.start(*range(WORKERS))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._inflict(lane, faults)) for lane, faults in lanes.items()]
            await self._application.run(group.create_task(asyncio.wait(tasks)))
        while True:
            while await self._database.backlog(up_to=1):
                await asyncio.sleep(0.1)
            await self._fleet.stop()
            if not await self._database.backlog(up_to=1):
                return
            await self._fleet.start(1)  # A worker's last word put parked mail back in the queue.

    async def _inflict(self, lane, faults):
        random = self._random(lane)
        for index, (name, fault) in enumerate(faults):
            due = (index + random.random()) / len(faults) * _LAST_FAULT_AT * self._messages
            while self._relay.dots < due:
                await asyncio.sleep(0.02)
            waits_for_failovers = lane not in ("postgres", "relay", "scopes")
            async with self._failovers.calm.disturbed() if waits_for_failovers else contextlib.nullcontext():
                self._under_way[lane] = name, monotonic()
                await fault(Random(random.random()))
            del self._under_way[lane]
            self._happened[name] += 1

    async def _watch(self, work):
        """Gives up on a run that has lost a worker, or that stands still or goes round in circles."""
        progress, since = None, monotonic()
        while not (await asyncio.wait([work], timeout=0.5))[0]:
            if any(self._fleet.wrong_exits()):
                return []
            if (now := (min(self._relay.dots, 2 * self._messages), self._happened.total())) != progress:
                progress, since = now, monotonic()
            for name, began in [("the mail", since), *self._under_way.values()]:
                if monotonic() - began > PATIENCE_SECONDS:
                    return [("stuck", f"waited {PATIENCE_SECONDS} s for {name}")]
        work.result()
        return []

    def _count(self, evidence):
        statuses = Counter(status for _, status, _ in evidence.recipients.values())
        copies = evidence.ledger.copies
        return Counter(
            messages=self._application.count,
            recipients=len(evidence.recipients),
            **{name: statuses[name] for name in ("sent", "failed", "expired", "cancelled", "discarded")},
            parked_messages=len(evidence.parked),
            parked_bound=evidence.bound,
            attempts=len(evidence.attempts),
            doubts_corrected=sum(first != now for _, first, now in evidence.attempts.values()),
            copies=len(copies),
            copies_near_a_loss=len(evidence.ledger.near_a_loss),
            repeat_copies=len(copies) - len({address for address, _ in copies}),
        )
