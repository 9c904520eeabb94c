"""What a worker needs before it claims: a schema that serves it, and its database connections.

If it cannot start, it tells Sentry.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from time import monotonic

import structlog

from mailer import config
from mailer.errors import BadSetting, MailerError, SchemaTooOld
from mailer.store import schema
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.tasks import wait_for
from mailer.worker.upkeep.alert_sender import AlertSender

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


async def take_connections(databases: Sequence[Database]) -> None:
    """With fewer, it could claim mail and never send it."""
    for count, database in enumerate(databases):
        try:
            await database.fetch("SELECT")
        except DatabaseError as error:
            raise MailerError(
                f"a worker needs {len(databases)} database connections, and got only {count}: {error.problem}"
            ) from None


async def report_failed_start(error: Exception, sentry: Sentry) -> None:
    """Through the database if it can, so that a worker which is restarted in a loop alerts once."""
    alerts, database = Alerts(), None
    alerts.not_started(error)
    with contextlib.suppress(BadSetting):
        database = Database(config.database_url(), size=1, autocommit=True)
    await AlertSender(database, alerts, sentry).leave()
    if database:
        database.close()
