"""Checks in with the database twice a second: this worker lives, and this is what holds up its mail."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Sequence
from importlib.metadata import version
from time import monotonic

from mailer.config import Settings
from mailer.policy.routing import Routes
from mailer.store.database import DatabaseError
from mailer.store.overview import Presence
from mailer.worker.outage import Outage
from mailer.worker.relay.status import RelayStatus
from mailer.worker.upkeep.witness import Witness

_CHECK_IN_EVERY = 0.5  # `mailer.beat` counts on it.
_BEAT_EVERY = 5.0


class Heartbeat:
    def __init__(
        self,
        witness: Witness,
        settings: Settings,
        routes: Routes,
        relays: Sequence[RelayStatus],
        outage: Outage,
    ) -> None:
        self._witness = witness
        self._routes = routes
        self._relays = relays
        self._overdue_seconds = settings.overdue_seconds
        self._guard = str(settings.guard) if settings.guard else None
        self._outage = outage
        self._version = version("mailer")
        self._reported: Presence | None = None
        self._beat_at = 0.0

    async def run(self) -> None:
        more = False
        while True:
            await asyncio.sleep(0.01 if more else _CHECK_IN_EVERY)
            more = await self._outage.persist(self.once)

    async def once(self) -> bool:
        """Returns whether there is more to do at once. It writes only every few seconds, or with news."""
        presence = Presence(
            socket.gethostname(),
            os.getpid(),
            self._version,
            [relay.name for relay in self._relays],
            [holdup for relay in self._relays for holdup in relay.holdups()],
            self._routes,
            self._overdue_seconds,
            self._guard,
        )
        beat = presence != self._reported or monotonic() >= self._beat_at
        more = await self._witness.check_in(presence, beat=beat)
        if beat:
            self._reported, self._beat_at = presence, monotonic() + _BEAT_EVERY
        return more

    async def say_goodbye(self) -> None:
        """A worker that leaves without it is missed after a failover, and mail is parked."""
        with contextlib.suppress(DatabaseError):
            if not await self._witness.check_out():
                await self.once()
                await self._witness.check_out()
