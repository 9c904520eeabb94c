"""A command's use of the database."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mailer import config
from mailer.store import schema
from mailer.store.database import Database

_Result = TypeVar("_Result")


def with_database(work: Callable[[Database], Awaitable[_Result]]) -> _Result:
    """Connects, checks the schema's version, does the work and disconnects."""

    async def run() -> _Result:
        with contextlib.closing(Database(config.database_url())) as database:
            await schema.require_usable(database)
            return await work(database)

    return asyncio.run(run())
