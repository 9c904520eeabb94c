"""Carrying out the plan, or printing it."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Iterator
from time import monotonic

from mailer.errors import MailerError
from mailer.store import schema
from mailer.store.database import Database, DatabaseError
from mailer.store.migrations import installed, locks, plan

_LONGEST_STEP = 86400.0  # An index on a large table can take hours.
_PATIENCE = 120.0
# Each try holds up INSERTs for a moment, so the tries become rarer.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
_DEADLOCK = "40P01"
_IN_USE = "2BP01"  # dependent_objects_still_exist


async def migrate(
    url: str,
    *,
    on_applied: Callable[[str], None] = lambda _: None,
    on_wait: Callable[[str], None] = lambda _: None,
    patience: float = _PATIENCE,
) -> None:
    """Applies what is missing. A step that cannot get its locks is tried again, for `patience` seconds."""
    with _advice(), contextlib.closing(Database(url, timeout=_LONGEST_STEP)) as database:
        blocked_since, pause = None, _FIRST_PAUSE
        while True:
            try:
                for step in await _plan(database):
                    await _apply(database, step)
                    on_applied(step.name)
                    blocked_since, pause = None, _FIRST_PAUSE
                return
            except DatabaseError as error:
                if error.sqlstate in (locks.ANOTHER_MIGRATE, plan.OUT_OF_DATE):
                    on_wait("another migrate is running")
                    await asyncio.sleep(random.uniform(0, _FIRST_PAUSE))
                    continue
                if error.sqlstate not in (locks.NOT_AVAILABLE, _DEADLOCK):
                    raise
                blocked_since = blocked_since or monotonic()
                if monotonic() - blocked_since >= patience:
                    raise MailerError(
                        f"gave up waiting: {error.problem}. Mail goes on as before. Let long transactions "
                        "and dumps end, or stop the workers, and run `mailer migrate` again"
                    ) from None
                on_wait(error.problem)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)


async def script(url: str | None) -> str:
    """What `migrate` would apply. With no database, a whole install."""
    if url is None:
        steps = plan.steps(schema.Versions(0, 0, 0), {})
    else:
        with _advice(), contextlib.closing(Database(url)) as database:
            steps = await _plan(database)
    return "".join(step.as_script() for step in steps) or "-- The schema is up to date.\n"


async def _plan(database: Database) -> list[plan.Step]:
    async with database.connection() as connection:
        await connection.execute(";".join(plan.BEGIN))
        versions = await schema.read(connection)
        code = await installed.read(connection, versions)
        await connection.execute("COMMIT")
    return plan.steps(versions, code)


async def _apply(database: Database, step: plan.Step) -> None:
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
