"""Looks over all the mail: reports this worker's state, reminds people, and prunes what is old."""

import asyncio
import contextlib
import heapq
import os
import socket
import uuid
from importlib.metadata import version
from time import monotonic

from mailer.policy.routing import Routes
from mailer.store import overview, upkeep
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.sentry import check_in
from mailer.worker.courier import Courier
from mailer.worker.outage import Outage
from mailer.worker.shared import Shared

_EVERY = 5.0
_MOST_HOLDS = 100  # Of one relay, in a report.
_MOST_QUEUES = 10  # One held relay makes every queue overdue, and the SDK drops events past 100.
_PRUNE_BATCH = 200
_PRUNE_EVERY = 10.0  # Or more often, if mail is kept for less than that.
_UNSERVED_GRACE = 10.0  # Its worker may be restarting.


class Watch:
    def __init__(self, database: Database, routes: Routes, couriers: list[Courier], shared: Shared) -> None:
        self._database = database
        self._routes = routes
        self._couriers = couriers
        self._unserved_since: dict[str, float] = {}
        self._shared = shared
        self._id = uuid.uuid4()
        self._version = version("mailer")
        self.latest: overview.Overview | None = None

    async def report(self) -> None:
        """Every few seconds, and promptly when a hold begins or ends."""
        outage, last, due = Outage("report", self._shared.alerts), None, 0.0
        while True:
            for courier in self._couriers:
                courier.standing.senders.forget_old(monotonic())
            holds = [
                hold
                for courier in self._couriers
                for hold in courier.permits.holds() + courier.standing.holds()[:_MOST_HOLDS]
            ]
            state = overview.Report(
                socket.gethostname(),
                os.getpid(),
                self._version,
                [courier.name for courier in self._couriers],
                holds,
                self._routes,
            )
            if state != last or monotonic() >= due:
                await outage.persist(lambda: upkeep.report(self._database, self._id, state))  # noqa: B023
                last, due = state, monotonic() + _EVERY
            await asyncio.sleep(0.5)

    async def catch_up(self) -> None:
        """For a worker that drains, and so does not stay for its loops to come round."""
        with contextlib.suppress(DatabaseError):
            while await self.prune_once():
                pass
            await self.look_once()

    async def leave(self) -> None:
        with contextlib.suppress(DatabaseError):
            await upkeep.report(self._database, self._id, None)

    async def look(self) -> None:
        outage, settings = Outage("watch", self._shared.alerts), self._shared.settings
        while True:
            await outage.persist(self.look_once)
            await asyncio.sleep(min(_EVERY, settings.remind_seconds, settings.overdue_seconds))

    async def look_once(self) -> None:
        settings, alerts = self._shared.settings, self._shared.alerts
        self.latest = state = await overview.overview(self._database, ahead=True)
        await overview.outcomes_by_hour(self._database)  # Keeps the tally current for the page.
        if any(state.age(group.since) >= settings.remind_seconds for group in state.undecided):
            alerts.undecided(state.count("parked"), state.count("failed"), settings.remind_seconds)
        for queue in heapq.nlargest(_MOST_QUEUES, state.queues, key=state.waited):
            if state.waited(queue) >= settings.overdue_seconds:
                alerts.overdue(queue.queue, queue.due, state.waited(queue), settings.remind_seconds)
        self._unserved_since = {
            queue: self._unserved_since.get(queue, monotonic()) for queue in state.unserved()
        }
        for name, since in list(self._unserved_since.items())[:_MOST_QUEUES]:
            if monotonic() - since >= min(_UNSERVED_GRACE, settings.overdue_seconds):
                alerts.unserved(name, settings.remind_seconds)
        if settings.sentry_monitor:
            alerts.add(check_in(settings.sentry_monitor))

    async def prune(self) -> None:
        outage = Outage("prune", self._shared.alerts)
        while True:
            began = monotonic()
            if await outage.persist(self.prune_once):
                # Rest as long as the batch took, to leave the database to deliveries.
                await asyncio.sleep(monotonic() - began)
            else:
                await asyncio.sleep(min([_PRUNE_EVERY, *(max(each, 0.5) for each in self._retention())]))

    async def prune_once(self) -> bool:
        """Returns whether there may be more."""
        pruned = await upkeep.prune(self._database, _PRUNE_BATCH)
        self._shared.reports.pruned(pruned)
        return pruned.more

    def _retention(self) -> list[float]:
        stored = self._shared.stored.current
        assert stored
        return [
            each for each in (stored.keep_content_seconds, stored.keep_history_seconds) if each is not None
        ]
