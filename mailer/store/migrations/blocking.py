"""Migrating through an application's own driver, which knows how to reach and log in to its database.

The logic in `running` is async. Here each call blocks instead of suspending, so it needs no event loop, and
works inside one too, as Alembic on asyncpg requires.
"""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any

from mailer.errors import MailerError
from mailer.store import schema
from mailer.store.database import DatabaseError
from mailer.store.migrations import running

# Opens a new DB-API connection in autocommit mode, and closes it afterwards.
type Connect = Callable[[], contextlib.AbstractContextManager[Any]]

_HAS_ANOTHER_OWNER = """SELECT 1 FROM pg_tables
    WHERE schemaname = 'mailer' AND tablename = 'schema_version' AND NOT pg_has_role(tableowner, 'MEMBER')"""


def migrate(connect: Connect, report: Callable[[str], None], *, in_transaction: bool) -> None:
    """`in_transaction` says that the caller has one open, which cannot end until this returns."""
    _run(_migrate(_Server(connect), report, in_transaction))


def missing(connect: Connect) -> list[str]:
    """The names of the steps that `migrate` would apply."""
    server = _Server(connect)
    if _run(_is_left_to_its_owner(server)):
        return []
    return [step.name for step in _run(running.missing(server))]


async def _migrate(server: _Server, report: Callable[[str], None], in_transaction: bool) -> None:
    if await _is_left_to_its_owner(server):
        return
    if in_transaction:
        async with server.connection() as session:
            version = (await schema.read(session)).version
        if version >= schema.VERSION:
            return
        if version:  # A first install builds no index concurrently, and so waits for no transaction.
            raise MailerError(
                "the schema mailer needs an upgrade, which would wait for ever for the transaction that "
                "these migrations were started in: start them outside one, or run `mailer migrate` first"
            )
    await running.apply_missing(
        server,
        _sleep,
        on_applied=lambda step: report(f"Applied {step}"),
        on_wait=functools.cache(lambda reason: report(f"Waiting: {reason}")),  # Each reason once.
    )


async def _is_left_to_its_owner(server: _Server) -> bool:
    """An application that shares the schema cannot upgrade it, and needs only that it is usable."""
    async with server.connection() as session:
        if not await session.fetch(_HAS_ANOTHER_OWNER):
            return False
        found = await schema.read(session)
    found.require_served()
    return found.version >= schema.NEEDED


class _Server:
    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self.is_pooled: bool | None = None

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[_Session]:
        with self._connect() as connection:
            session = _Session(connection)
            [(pid,)] = await session.fetch("SELECT pg_backend_pid()")
            self.is_pooled = _announced_pid(connection) != pid
            yield session


class _Session:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def execute(self, statements: str) -> None:
        with _translated_errors():
            if _is_asyncpg(self._connection):  # Its cursor would prepare them, which takes only one command.
                self._connection.run_async(lambda driver: driver.execute(statements))
            else:
                with contextlib.closing(self._connection.cursor()) as cursor:
                    cursor.execute(statements)

    async def fetch(self, query: str) -> Sequence[Any]:
        with _translated_errors(), contextlib.closing(self._connection.cursor()) as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())


def _is_asyncpg(connection: Any) -> bool:
    """In SQLAlchemy's DB-API adapter."""
    return hasattr(getattr(connection, "driver_connection", None), "get_server_pid")


def _announced_pid(connection: Any) -> int | None:
    """A pooler announces a made-up one. pg8000 does not tell, and so is taken to be behind one."""
    driver = getattr(connection, "driver_connection", connection)
    if _is_asyncpg(connection):
        return int(driver.get_server_pid())
    return int(driver.info.backend_pid) if hasattr(driver, "info") else None


class _ServerError(Exception):
    """In the shape of asyncpg's errors, which is what DatabaseError reads."""

    def __init__(self, sqlstate: str, message: str, detail: str | None) -> None:
        self.sqlstate, self.message, self.detail = sqlstate, message, detail


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        found: Any = error
        if (diag := getattr(error, "diag", None)) and diag.sqlstate:  # psycopg and psycopg2
            found = _ServerError(diag.sqlstate, diag.message_primary, diag.message_detail)
        elif error.args and isinstance(fields := error.args[0], dict):  # pg8000
            found = _ServerError(fields["C"], fields["M"], fields.get("D"))
        if not getattr(found, "sqlstate", None):
            raise
        raise DatabaseError(found) from None


async def _sleep(seconds: float) -> None:
    time.sleep(seconds)


def _run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a migration on a blocking driver was suspended")
