"""This worker's share of a relay's `max_connections`, held on a lease."""

import asyncio
import contextlib
import sys
import uuid
from collections.abc import Callable
from time import monotonic

from mailer.policy.stored import Stored
from mailer.store import limits
from mailer.store.database import Database, DatabaseError
from mailer.worker.outage import Outage
from mailer.worker.tasks import wait_for

_RENEW_EVERY = 0.5
_WANTED_FOR = 2.0  # Longer than the claim loop's poll, which asks again while mail is due.


class ConnectionShare:
    def __init__(
        self, name: str, most: int, lease_seconds: float, database: Database, outage: Outage
    ) -> None:
        """`most` is how many this worker could use."""
        self._name = name
        self._most = most
        self._lease_seconds = lease_seconds
        self._database = database
        self._outage = outage
        self._id = uuid.uuid4()
        self._granted = 0
        self._on_record = False
        self._good_until = self._wanted_until = 0.0
        self._needed = asyncio.Event()
        self._limited = asyncio.Event()

    def attach(
        self, opened: Callable[[], int], on_change: Callable[[], None], on_lapse: Callable[[], None]
    ) -> None:
        self._opened, self._on_change, self._on_lapse = opened, on_change, on_lapse

    @property
    def allowed(self) -> int:
        if not self._limited.is_set():
            return sys.maxsize
        return self._granted if monotonic() < self._good_until else 0

    def follow(self, stored: Stored) -> None:
        if self._name not in stored.max_connections:
            self._limited.clear()
        elif not self._limited.is_set():
            # Connections that are open may stay until the database has said how many are this worker's.
            self._grant(self._opened(), monotonic())
            self._limited.set()

    def want(self) -> None:
        if not self._on_record:
            self._needed.set()
        self._wanted_until = monotonic() + _WANTED_FOR

    async def keep(self) -> None:
        while await self._limited.wait():
            self._needed.clear()
            try:
                await self._renew(wanted=self._opened() > 0 or monotonic() < self._wanted_until)
            except DatabaseError as error:
                await self._outage.wait(error)
            else:
                self._outage.over()
            self._on_change()
            await wait_for(self._needed, min(_RENEW_EVERY, self._lease_seconds / 4))

    async def enforce(self) -> None:
        """Apart from `keep`, whose query can hang until other workers have been given this share."""
        while await self._limited.wait():
            await asyncio.sleep(self._lease_seconds / 12)
            if self._limited.is_set() and self._opened() and monotonic() >= self._good_until:
                self._on_lapse()

    async def give_up(self) -> None:
        with contextlib.suppress(DatabaseError):
            await self._renew(wanted=False)

    async def _renew(self, *, wanted: bool) -> None:
        if not (wanted or self._on_record):
            return
        if not wanted:
            self._granted = 0
        asked_at = monotonic()
        self._on_record = True
        granted = await limits.share_connections(
            self._database,
            self._name,
            self._id,
            in_use=max(self._opened(), min(self.allowed, self._most)),
            wanted=self._most if wanted else 0,
            lease=self._lease_seconds,
        )
        self._on_record = wanted
        self._grant(granted, asked_at)

    def _grant(self, connections: int, at: float) -> None:
        self._granted = connections
        # The rest of the lease is for closing the connections.
        self._good_until = at + self._lease_seconds * 2 / 3
