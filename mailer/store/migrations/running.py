"""Carrying out the plan, or printing it."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic
from typing import Protocol

from mailer.errors import MailerError
from mailer.store.database import LOCK_NOT_AVAILABLE, Database, DatabaseError
from mailer.store.migrations import installed, locks, plan
from mailer.store.schema import Session

_LONGEST_STEP = 86400.0  # An index on a large table can take hours.
_PATIENCE = 120.0
# Each try holds up INSERTs for a moment, so the tries become rarer.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
_HOW_TO_APPLY = """\
-- This has its own transactions: do not wrap it in another. Stop at the first error, as with
-- psql -v ON_ERROR_STOP=1. After an error, print it anew with `mailer migrate --sql`.

"""
_DEADLOCK = "40P01"
_IN_USE = "2BP01"  # dependent_objects_still_exist


class Server(Protocol):
    """A source of connections that are in no transaction. One that met an error is not given out again."""

    is_pooled: bool | None

    def connection(self) -> contextlib.AbstractAsyncContextManager[Session]: ...


async def migrate(
    url: str,
    *,
    on_applied: Callable[[str], None] = lambda _: None,
    on_wait: Callable[[str], None] = lambda _: None,
    patience: float = _PATIENCE,
) -> None:
    with contextlib.closing(Database(url, timeout=_LONGEST_STEP)) as database:
        await apply_missing(
            database, asyncio.sleep, on_applied=on_applied, on_wait=on_wait, patience=patience
        )


async def apply_missing(
    database: Server,
    sleep: Callable[[float], Awaitable[None]],
    *,
    on_applied: Callable[[str], None] = lambda _: None,
    on_wait: Callable[[str], None] = lambda _: None,
    patience: float = _PATIENCE,
) -> None:
    """A step that cannot get its locks is tried again, for `patience` seconds."""
    with _advice():
        blocked_since, pause = None, _FIRST_PAUSE
        step = outdated = None
        while True:
            try:
                for step in await missing(database):
                    await _apply(database, step)
                    on_applied(step.name)
                    blocked_since, pause = None, _FIRST_PAUSE
                return
            except DatabaseError as error:
                if error.sqlstate == plan.OUT_OF_DATE and step != outdated:
                    outdated = step  # Another migration has just done it: plan again.
                    continue
                if error.sqlstate == locks.ANOTHER_MIGRATE:
                    on_wait("another migrate is running")
                    await sleep(random.uniform(0, _FIRST_PAUSE))
                    continue
                if error.sqlstate not in (LOCK_NOT_AVAILABLE, _DEADLOCK):
                    raise
                blocked_since = blocked_since or monotonic()
                if monotonic() - blocked_since >= patience:
                    raise MailerError(
                        f"gave up waiting: {error.problem}. The previous version still works. Run "
                        "`mailer migrate` again at a quieter time, with no dump or long transaction "
                        "under way, or with the workers stopped"
                    ) from None
                on_wait(error.problem)
                await sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)


async def script(url: str | None) -> str:
    """What `migrate` would apply. With no database, a whole install."""
    if url is None:
        steps = plan.steps(installed.State())
    else:
        with contextlib.closing(Database(url)) as database:
            steps = await missing(database)
    if not steps:
        return "-- The schema is up to date.\n"
    return _HOW_TO_APPLY + "".join(step.as_script() for step in steps)


async def missing(database: Server) -> list[plan.Step]:
    with _advice():
        async with database.connection() as connection:
            await connection.execute(";".join(plan.BEGIN))
            state = await installed.read(connection)
            await connection.execute("COMMIT")
    return plan.steps(state)


async def _apply(database: Server, step: plan.Step) -> None:
    """The COMMIT is sent apart, so that a step that was interrupted never commits."""
    async with database.connection() as connection:
        await connection.execute(";".join(step.opening))
        if step.outside:
            # The open transaction keeps other migrations out, as a session's lock cannot in a pooler.
            async with database.connection() as other:
                if not database.is_pooled:
                    await other.execute("SET statement_timeout = 0; SET lock_timeout = 0")
                for statement in step.outside:
                    await other.execute(statement)
        await connection.execute(";\n".join(step.statements))
        await connection.execute("COMMIT")


@contextlib.contextmanager
def _advice() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if error.is_denied:
            raise MailerError(
                f"database: {error.problem}. Migrate as the schema's owner, "
                "or the first time as a role with CREATE on the database"
            ) from None
        if error.sqlstate == _IN_USE:
            raise MailerError(
                f"{error} ({error.detail}). Drop what you built on it, migrate, and make that again"
            ) from None
        raise
