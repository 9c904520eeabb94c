import contextlib
from types import SimpleNamespace

import pytest

from mailer.demo.postgres import Postgres
from mailer.store.migrations import migrate
from tests.cli.conftest import mailer  # noqa: F401
from tests.support.database import Database
from tests.support.proxy import DatabaseLink
from tests.support.workers import Workers


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def server(stack):
    """Starts a server, and returns it with its database as `.db`."""

    async def start(postgres):
        stack.enter_context(postgres)
        postgres.db = await stack.enter_async_context(Database(postgres.url()))
        return postgres

    return start


@pytest.fixture
async def primary(server):
    postgres = await server(Postgres({"fsync": "off"}))
    await migrate(postgres.url())
    return postgres


@pytest.fixture
def db(primary):
    return primary.db


@pytest.fixture
async def address(stack, primary):
    """The one address that workers know. `lead_to` moves it to another server."""
    return await stack.enter_async_context(DatabaseLink(primary.url()))


@pytest.fixture
def workers(address, tmp_path):
    workers = Workers(address.url, tmp_path)
    yield workers
    workers.close()


@pytest.fixture
def verdict():
    """Gives the last roll call, once it is over."""

    async def read(database):
        query = "SELECT * FROM mailer.last_roll_call WHERE NOT is_open"
        return (row := await database.fetchrow(query)) and SimpleNamespace(**row)

    return read
