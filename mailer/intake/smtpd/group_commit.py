"""Messages that arrive during one commit share the next, which halves the database's work for each."""

import asyncio
from collections.abc import Mapping
from typing import Any

from mailer.store import outbox
from mailer.store.database import Database

_LARGEST_BYTES = 256 * 1024  # A larger message would keep the others waiting, and goes alone.
_SINGLE_CONNECTIONS = 8

type _Waiting = tuple[Mapping[str, Any], asyncio.Future[int | None]]


class GroupCommit:
    def __init__(self, database_url: str) -> None:
        self._for_groups = Database(database_url, size=1, autocommit=True)
        self._for_singles = Database(database_url, size=_SINGLE_CONNECTIONS)
        self._waiting: list[_Waiting] = []
        self._writing: asyncio.Task[None] | None = None

    async def enqueue(self, columns: Mapping[str, Any]) -> int:
        """As `outbox.enqueue`. If one of a group is refused or must wait, each of them is tried alone."""
        if len(columns["raw"]) <= _LARGEST_BYTES:
            result = asyncio.get_running_loop().create_future()
            self._waiting.append((columns, result))
            if self._writing is None or self._writing.done():
                self._writing = asyncio.create_task(self._write_groups())
            if (id := await result) is not None:
                return int(id)
        return await outbox.enqueue(self._for_singles, columns)

    async def require_usable(self) -> None:
        await outbox.require_enqueue(self._for_singles)

    def close(self) -> None:
        self._for_groups.close()
        self._for_singles.close()

    async def _write_groups(self) -> None:
        while group := [(columns, result) for columns, result in self._waiting if not result.cancelled()]:
            self._waiting.clear()
            await self._write(group)

    async def _write(self, group: list[_Waiting]) -> None:
        try:
            ids = await outbox.enqueue_together(self._for_groups, [columns for columns, _ in group])
        except Exception as error:
            for _, result in group:
                if not result.cancelled():
                    result.set_exception(error)
        else:
            for number, (_, result) in enumerate(group):
                if not result.cancelled():
                    result.set_result(ids[number] if ids else None)
