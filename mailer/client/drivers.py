"""`enqueue`, on whichever connection or session the caller has."""

from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, Protocol, Unpack, overload

lazy import asyncpg
lazy import psycopg
lazy import sqlalchemy
lazy from psycopg.rows import tuple_row
lazy from psycopg2.extensions import cursor as Psycopg2Cursor  # type: ignore[import-untyped]

from mailer.client.columns import Columns, call

type _Columns = Mapping[str, object]


# The drivers' own types would not do: one that is not installed is Any, which matches every connection.
class SyncConnection(Protocol):
    def commit(self) -> None: ...

    def close(self) -> None: ...


class AsyncConnection(Protocol):
    def close(self) -> Awaitable[None]: ...


@overload
def enqueue(connection: SyncConnection, /, **columns: Unpack[Columns]) -> int: ...
@overload
def enqueue(connection: AsyncConnection, /, **columns: Unpack[Columns]) -> Coroutine[Any, Any, int]: ...
def enqueue(connection: Any, /, **columns: Unpack[Columns]) -> int | Coroutine[Any, Any, int]:
    """Adds a message to the outbox, in the connection's transaction, and returns its id.

    Await it if the connection is async. It commits nothing, and raises the driver's own errors.
    """
    return _enqueue(connection, columns)


def _enqueue(connection: Any, columns: _Columns) -> int | Coroutine[Any, Any, int]:
    # The package is asked first, so that only a driver that is already loaded is touched.
    kind = connection.__class__
    packages = {each.__module__.partition(".")[0] for each in kind.__mro__}
    if "psycopg" in packages and isinstance(connection, psycopg.Connection):
        return _on_psycopg(connection, columns)
    if "psycopg" in packages and isinstance(connection, psycopg.AsyncConnection):
        return _on_async_psycopg(connection, *call(columns, "%s"))
    if "asyncpg" in packages and isinstance(connection, asyncpg.Connection):
        return _on_asyncpg(connection, *call(columns, "${}"))
    if "sqlalchemy" in packages and hasattr(connection, "scalar"):
        return _on_sqlalchemy(connection, columns)
    if "psycopg2" in packages and hasattr(connection, "cursor"):
        return _on_psycopg2(connection, columns)
    if "django" in packages and getattr(connection, "vendor", None) == "postgresql":
        return _on_django(connection, columns)
    raise TypeError(
        "enqueue() needs the PostgreSQL connection or session that your transaction is on, from psycopg, "
        f"asyncpg, SQLAlchemy or Django, not {kind.__module__}.{kind.__qualname__}"
    )


def _on_psycopg(connection: psycopg.Connection[Any], columns: _Columns) -> int:
    """A cursor of our own, as the connection's may take other placeholders or give other rows."""
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        [(id,)] = cursor.execute(*call(columns, "%s"), prepare=_may_prepare(connection)).fetchall()
    return int(id)


async def _on_async_psycopg(
    connection: psycopg.AsyncConnection[Any], query: str, values: list[object]
) -> int:
    async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
        await cursor.execute(query, values, prepare=_may_prepare(connection))
        [(id,)] = await cursor.fetchall()
    return int(id)


def _may_prepare(connection: Any) -> bool | None:
    """A client-side cursor prepares nothing, and may have been chosen for that, behind a pooler."""
    client_side = issubclass(connection.cursor_factory, psycopg.ClientCursor | psycopg.AsyncClientCursor)
    return False if client_side else None


async def _on_asyncpg(connection: asyncpg.Connection[Any], query: str, values: list[object]) -> int:
    return int(await connection.fetchval(query, *values))


def _on_sqlalchemy(connection: Any, columns: _Columns) -> int | Coroutine[Any, Any, int]:
    query, values = call(columns, ":p{}")
    named = {f"p{number}": value for number, value in enumerate(values, 1)}
    result: int | Coroutine[Any, Any, int] = connection.scalar(sqlalchemy.text(query), named)
    return result


def _on_psycopg2(connection: Any, columns: _Columns) -> int:
    with connection.cursor(cursor_factory=Psycopg2Cursor) as cursor:
        cursor.execute(*call(columns, "%s"))
        return int(cursor.fetchone()[0])


def _on_django(connection: Any, columns: _Columns) -> int | Coroutine[Any, Any, int]:
    """Django's cursor would write the whole mail into the query's text, and so into logs of queries.

    Opening one is still what connects, and what refuses async code.
    """
    with connection.cursor(), connection.wrap_database_errors:
        connection.validate_no_broken_transaction()
        return _enqueue(connection.connection, columns)
