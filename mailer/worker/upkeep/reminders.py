"""Looks over all the mail, and reminds people of what is overdue or awaits their decision."""

import asyncio
import heapq
from time import monotonic

from mailer.config import Settings
from mailer.store import overview
from mailer.store.database import Database
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import check_in
from mailer.worker.outage import Outage

_EVERY = 5.0
_MOST_QUEUES = 10  # One held relay makes every queue overdue, and the SDK drops events past 100.
_UNSERVED_GRACE = 10.0  # Its worker may be restarting.


class Reminders:
    def __init__(self, database: Database, settings: Settings, alerts: Alerts) -> None:
        self.latest: overview.Overview | None = None
        self._database = database
        self._settings = settings
        self._alerts = alerts
        self._unserved_since: dict[str, float] = {}

    async def run(self) -> None:
        outage = Outage("watch", self._alerts)
        while True:
            await outage.persist(self.once)
            await asyncio.sleep(min(_EVERY, self._settings.remind_seconds, self._settings.overdue_seconds))

    async def once(self) -> None:
        settings, alerts = self._settings, self._alerts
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
