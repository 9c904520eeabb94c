"""Tells the database that this worker lives, and what holds up its mail."""

import asyncio
import contextlib
import os
import socket
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from time import monotonic

from mailer.policy.routing import Routes
from mailer.store import upkeep
from mailer.store.database import Database, DatabaseError
from mailer.store.overview import Presence
from mailer.worker.outage import Outage
from mailer.worker.relay.status import RelayStatus

_EVERY = 5.0
_LOOK_FOR_NEWS_EVERY = 0.5


class Heartbeat:
    def __init__(
        self,
        database: Database,
        routes: Routes,
        relays: Sequence[RelayStatus],
        overdue_seconds: float,
        outage: Outage,
    ) -> None:
        self._database = database
        self._routes = routes
        self._relays = relays
        self._overdue_seconds = overdue_seconds
        self._outage = outage
        self._id = uuid.uuid4()
        self._version = version("mailer")

    async def run(self) -> None:
        """Every few seconds, and promptly when something changes."""
        last, due = None, 0.0
        while True:
            presence = Presence(
                socket.gethostname(),
                os.getpid(),
                self._version,
                [relay.name for relay in self._relays],
                [holdup for relay in self._relays for holdup in relay.holdups()],
                self._routes,
                self._overdue_seconds,
            )
            if presence != last or monotonic() >= due:
                await self._outage.persist(lambda: upkeep.report(self._database, self._id, presence))  # noqa: B023
                last, due = presence, monotonic() + _EVERY
            await asyncio.sleep(_LOOK_FOR_NEWS_EVERY)

    async def say_goodbye(self) -> None:
        with contextlib.suppress(DatabaseError):
            await upkeep.report(self._database, self._id, None)
