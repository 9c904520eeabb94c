"""Sends alerts. They pass through the database, so that ten workers do not alert ten times."""

import asyncio
from time import monotonic

import msgspec

from mailer.store import upkeep
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.alerts import Alert, Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.tasks import wait_for

_GATHER_SECONDS = 1.0
_COLLECT_EVERY = 30.0  # Sums whose quiet time is over, whoever counted them.


class AlertSender:
    def __init__(self, database: Database, alerts: Alerts, sentry: Sentry) -> None:
        self._database = database
        self._alerts = alerts
        self._sentry = sentry
        self._stopping = asyncio.Event()
        self._in_hand: list[Alert] = []
        self._quiet_until: dict[str, float] = {}

    async def run(self) -> None:
        while not self._stopping.is_set():
            await wait_for(self._alerts.news, _COLLECT_EVERY)
            await self._trade(leaving=False)
            await wait_for(self._stopping, _GATHER_SECONDS)
        await self._trade(leaving=True)

    def stop(self) -> None:
        """Not by cancelling: alerts that the database had just handed over would be lost."""
        self._stopping.set()
        self._alerts.news.set()

    async def _trade(self, *, leaving: bool) -> None:
        if not self._sentry.is_on:  # Taking a turn would silence the workers that do have a DSN.
            self._alerts.take()
            return
        self._in_hand += self._alerts.take()
        try:
            mine = await upkeep.trade_alerts(
                self._database, msgspec.json.encode(self._in_hand).decode(), leaving=leaving
            )
        except DatabaseError:
            self.send_alone(leaving=leaving)
        else:
            self._in_hand = []
            for alert in mine:
                self._sentry.send(msgspec.json.decode(alert, type=Alert))

    def send_alone(self, *, leaving: bool) -> None:
        """Without the database, each worker keeps its own quiet times."""
        alerts, self._in_hand = self._in_hand + self._alerts.take(), []
        for alert in alerts:
            if monotonic() >= self._quiet_until.get(alert.key, 0) or (leaving and alert.summed):
                self._quiet_until[alert.key] = monotonic() + alert.quiet
                self._sentry.send(alert)
            elif alert.summed:
                self._alerts.add(alert)
