"""Loads large messages, and templates. Each keeps a server process busy, so it borrows spare connections."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from uuid import UUID

from mailer.store.content import Row
from mailer.store.database import Database, DatabaseError

_MOST_SPARE = 2
_CLOSE_AFTER = 5.0
_ASK_AGAIN_AFTER = 60.0  # When the database would not give one.

type Query = Callable[[Database, UUID], Awaitable[Row | None]]


class Loader:
    def __init__(self, own: Database, url: str) -> None:
        """`own` has one of the connections that a worker always keeps."""
        self._own = own
        self._spare = Database(url, size=_MOST_SPARE, autocommit=True)
        self._loads = {own: 0, self._spare: 0}
        self._no_spare_until = float("-inf")
        self._closing: asyncio.TimerHandle | None = None

    async def load(self, query: Query, token: UUID) -> Row | None:
        if (
            self._loads[self._own]
            and self._loads[self._spare] < _MOST_SPARE
            and monotonic() >= self._no_spare_until
        ):
            try:
                return await self._load_from(self._spare, query, token)
            except DatabaseError as error:
                if error.is_about_the_query:
                    raise
                self._no_spare_until = monotonic() + _ASK_AGAIN_AFTER
            finally:
                if self._closing:
                    self._closing.cancel()
                self._closing = asyncio.get_running_loop().call_later(_CLOSE_AFTER, self.close)
        return await self._load_from(self._own, query, token)

    def close(self) -> None:
        self._spare.close()

    async def _load_from(self, database: Database, query: Query, token: UUID) -> Row | None:
        self._loads[database] += 1
        try:
            return await query(database, token)
        finally:
            self._loads[database] -= 1
