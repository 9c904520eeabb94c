"""Loads large messages. Each keeps a server process busy, so it borrows spare connections if it can."""

import asyncio
from time import monotonic
from uuid import UUID

from mailer.store import claims
from mailer.store.database import Database, DatabaseError

_MOST_SPARE = 2
_CLOSE_AFTER = 5.0
_ASK_AGAIN_AFTER = 60.0  # When the database would not give one.


class Loader:
    def __init__(self, own: Database, url: str) -> None:
        """`own` has one of the connections that a worker always keeps."""
        self._own = own
        self._spare = Database(url, size=_MOST_SPARE, autocommit=True)
        self._loads = {own: 0, self._spare: 0}
        self._no_spare_until = float("-inf")
        self._closing: asyncio.TimerHandle | None = None

    async def load(self, token: UUID) -> claims.Row | None:
        if (
            self._loads[self._own]
            and self._loads[self._spare] < _MOST_SPARE
            and monotonic() >= self._no_spare_until
        ):
            try:
                return await self._load_from(self._spare, token)
            except DatabaseError as error:
                if error.is_about_the_query:
                    raise
                self._no_spare_until = monotonic() + _ASK_AGAIN_AFTER
            finally:
                if self._closing:
                    self._closing.cancel()
                self._closing = asyncio.get_running_loop().call_later(_CLOSE_AFTER, self.close)
        return await self._load_from(self._own, token)

    def close(self) -> None:
        self._spare.close()

    async def _load_from(self, database: Database, token: UUID) -> claims.Row | None:
        self._loads[database] += 1
        try:
            return await claims.load(database, token)
        finally:
            self._loads[database] -= 1
