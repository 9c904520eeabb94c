"""Each kind of connection that `enqueue` takes, set up as unhelpfully as its driver allows.

`async with CALLERS[name](url) as (connection, commit, rollback)`. Pass each result through `settled`.
"""

import asyncio
import contextlib
import inspect
import json
from functools import partial

import asyncpg
import psycopg
import psycopg2.extras
import sqlalchemy
from psycopg.rows import dict_row
from psycopg.types.json import set_json_dumps
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def never(_):
    raise AssertionError("the caller's JSON codec was used")


@contextlib.asynccontextmanager
async def on_psycopg(kind, cursor_factory, url):
    connection = await settled(kind.connect(url, row_factory=dict_row, cursor_factory=cursor_factory))
    set_json_dumps(never, connection)
    yield connection, connection.commit, connection.rollback
    await settled(connection.close())


@contextlib.asynccontextmanager
async def on_psycopg2(url):
    with contextlib.closing(
        psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
    ) as connection:
        yield connection, connection.commit, connection.rollback


@contextlib.asynccontextmanager
async def on_asyncpg(pooled, url):
    async with contextlib.AsyncExitStack() as stack:
        if pooled:
            pool = await stack.enter_async_context(asyncpg.create_pool(url, min_size=1))
            connection = await stack.enter_async_context(pool.acquire())
        else:
            connection = await asyncpg.connect(url)
            stack.push_async_callback(connection.close)
        await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        await connection.execute("BEGIN")
        yield connection, *(partial(connection.execute, f"{end} AND CHAIN") for end in ("COMMIT", "ROLLBACK"))
        await connection.execute("ROLLBACK")


@contextlib.asynccontextmanager
async def on_sqlalchemy(create_engine, driver, open_on, url):
    engine = create_engine(url.replace("postgresql", f"postgresql+{driver}", 1), json_serializer=never)
    connection = await settled(open_on(engine))
    yield connection, connection.commit, connection.rollback
    await settled(connection.close())
    await settled(engine.dispose())


SYNC = {
    "Connection": lambda engine: engine.connect(),
    "Session": orm.Session,
    "scoped_session": lambda engine: orm.scoped_session(orm.sessionmaker(engine)),
}
ASYNC = {
    "AsyncConnection": lambda engine: engine.connect(),
    "AsyncSession": aio.AsyncSession,
    "async_scoped_session": lambda e: aio.async_scoped_session(
        aio.async_sessionmaker(e), asyncio.current_task
    ),
}
CALLERS = {
    "psycopg": partial(on_psycopg, psycopg.Connection, psycopg.RawCursor),
    "psycopg, client-side": partial(on_psycopg, psycopg.Connection, psycopg.ClientCursor),
    "psycopg, async": partial(on_psycopg, psycopg.AsyncConnection, psycopg.AsyncRawCursor),
    "psycopg2": on_psycopg2,
    "asyncpg": partial(on_asyncpg, False),
    "asyncpg, from a pool": partial(on_asyncpg, True),
    **{
        f"{name} on {driver}": partial(on_sqlalchemy, create_engine, driver, open_on)
        for create_engine, kinds, drivers in (
            (sqlalchemy.create_engine, SYNC, ("psycopg", "psycopg2", "pg8000")),
            (aio.create_async_engine, ASYNC, ("psycopg", "asyncpg")),
        )
        for name, open_on in kinds.items()
        for driver in drivers
    },
}
