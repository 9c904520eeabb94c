"""Waiting for `mailer migrate`, in a worker that was started before it."""

import asyncio
from collections.abc import Callable
from time import monotonic

import structlog

from mailer.errors import SchemaTooOld
from mailer.store import schema
from mailer.store.database import Database, DatabaseError
from mailer.worker.tasks import wait_for

log = structlog.get_logger()

_ASK_EVERY = 0.5
_LOG_EVERY = 60.0


async def wait_for_schema(
    database: Database, stop: asyncio.Event, patience: float, on_overdue: Callable[[str], None]
) -> None:
    """Until the schema is usable, or `stop` is set. After `patience` seconds, it calls `on_overdue`."""
    began, log_at, problem = monotonic(), 0.0, None
    while not stop.is_set():
        try:
            await schema.require_usable(database)
            return
        except SchemaTooOld as error:
            problem = str(error)
        except DatabaseError as error:
            if problem is None:  # It never worked: the URL may be wrong.
                raise
            problem = error.summary
        if monotonic() >= log_at:
            log_at = monotonic() + _LOG_EVERY
            log.warning("waiting_for_migrate", detail=problem)
        if monotonic() - began >= patience:
            on_overdue(problem)
        await wait_for(stop, _ASK_EVERY)
