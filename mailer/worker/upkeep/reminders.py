"""Looks over all the mail, and reminds people of what needs their attention."""

import asyncio
from time import monotonic

from mailer.attention import concerns
from mailer.config import Settings
from mailer.store import overview
from mailer.store.database import Database
from mailer.telemetry.alerts import Alert, Alerts
from mailer.telemetry.sentry import check_in
from mailer.worker.outage import Outage

_EVERY = 5.0


class Reminders:
    def __init__(self, database: Database, settings: Settings, alerts: Alerts) -> None:
        self.latest: overview.Overview | None = None
        self.overdue_seconds = settings.overdue_seconds
        self._database = database
        self._settings = settings
        self._alerts = alerts
        self._first_seen: dict[str, float] = {}

    async def run(self) -> None:
        outage = Outage("watch", self._alerts)
        while True:
            await outage.persist(self.once)
            await asyncio.sleep(min(_EVERY, self._settings.remind_seconds, self.overdue_seconds))

    async def once(self) -> None:
        every = self._settings.remind_seconds
        self.latest = state = await overview.overview(self._database, ahead=True)
        await overview.outcomes_by_hour(self._database)  # Keeps the tally current for the page.
        reminders = [r for concern in concerns(state, self.overdue_seconds) for r in concern.reminders]
        self._first_seen = {r.key: self._first_seen.get(r.key, monotonic()) for r in reminders}
        for r in reminders:
            has_lasted = monotonic() - self._first_seen[r.key] >= min(r.grace, self.overdue_seconds)
            if has_lasted and (r.waiting_since is None or state.age(r.waiting_since) >= every):
                self._alerts.add(Alert(r.key, r.title, r.command, r.quiet or every, extra=dict(r.extra)))
        if self._settings.sentry_monitor:
            self._alerts.add(check_in(self._settings.sentry_monitor))
