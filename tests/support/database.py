"""Throwaway databases, used as an application would use them: through the public SQL."""

import contextlib
import itertools
import json
import uuid
from urllib.parse import urlsplit

import asyncpg
import msgspec

from mailer.policy.lines import Line
from mailer.policy.routing import Routes
from mailer.store.claims import Request
from mailer.store.migrations import migrate
from mailer.store.overview import Presence
from tests.support.waiting import eventually

DEFAULTS = {
    "from_addr": "Shop <hi@shop.example>",
    "to_addrs": ["ann@example.com"],
    "subject": "Welcome",
    "text_body": "Hello!",
}
JSON_COLUMNS = {"headers", "attachments", "metadata", "vars"}


async def enqueue(connection, **columns):
    """INSERT one message and return its id. A column that is not given comes from DEFAULTS."""
    has_own_content = columns.get("raw") or columns.get("template")
    defaults = DEFAULTS | ({"subject": None, "text_body": None} if has_own_content else {})
    row = defaults | columns
    for name in JSON_COLUMNS & row.keys():
        if isinstance(row[name], dict | list):
            row[name] = json.dumps(row[name])
    places = ", ".join(f"${n + 1}" for n in range(len(row)))
    return await connection.fetchval(
        f"INSERT INTO mailer.outbox ({', '.join(row)}) VALUES ({places}) RETURNING id", *row.values()
    )


async def save_template(connection, name, **parts):
    """Returns the new version."""
    values = [json.dumps(value) if part in JSON_COLUMNS else value for part, value in parts.items()]
    arguments = "".join(f", {part} => ${n}" for n, part in enumerate(parts, 2))
    return await connection.fetchval(f"SELECT mailer.save_template($1{arguments})", name, *values)


async def check_in(connection, worker):
    """For a test that plays the only worker. Returns its beat."""
    presence = msgspec.json.encode(Presence("test", 1, "0", [], [], Routes({}, []))).decode()
    query = "SELECT beat FROM mailer.check_in($1, NULL, $2)"
    return await connection.fetchval(query, worker, presence)


async def claim_request(connection, most, **fields):
    """For `mailer.claim`, from the default queue."""
    worker = uuid.UUID(int=1)
    request = Request(
        worker=worker,
        beat=await check_in(connection, worker),
        relay="default",
        lease_seconds=30,
        lines=[Line("default", "", priority=0, due_in=0)],
        most=most,
        most_per_queue=most,
        **fields,
    )
    return msgspec.json.encode(request).decode()


class Database:
    """`async with Database(url) as db:` keeps working across a restart of the server."""

    def __init__(self, url):
        self.url = url

    async def __aenter__(self):
        self._pool = await asyncpg.create_pool(self.url, ssl=False, min_size=0)
        return self

    async def __aexit__(self, *_):
        self._pool.terminate()

    async def disconnect(self):
        """Until the next query."""
        await self.__aexit__()
        await self.__aenter__()

    @contextlib.asynccontextmanager
    async def connect(self):
        """A session of its own, for a transaction or a SET."""
        connection = await asyncpg.connect(self.url, ssl=False)
        try:
            yield connection
        finally:
            await connection.close()

    async def execute(self, query, *args):
        return await self._pool.execute(query, *args)

    async def fetch(self, query, *args):
        return await self._pool.fetch(query, *args)

    async def fetchrow(self, query, *args):
        return await self._pool.fetchrow(query, *args)

    async def fetchval(self, query, *args):
        return await self._pool.fetchval(query, *args)

    async def enqueue(self, **columns):
        return await enqueue(self._pool, **columns)

    async def save_template(self, name, **parts):
        return await save_template(self._pool, name, **parts)

    async def enqueue_each(self, addresses, **columns):
        """One message to each address, all in one commit. Returns their ids, in order."""
        async with self._pool.acquire() as connection, connection.transaction():
            return [await enqueue(connection, to_addrs=[address], **columns) for address in addresses]

    async def prune(self, *, content, history, most):
        """One batch, with this retention in seconds."""
        retention = {"keep_content_seconds": content, "keep_history_seconds": history}
        rows = [{"setting": key, "kind": "all", "name": "", "value": retention[key]} for key in retention]
        await self.execute("SELECT mailer.store_settings($1)", json.dumps(rows))
        return dict(await self.fetchrow("SELECT * FROM mailer.prune($1)", most))

    async def message(self, id):
        return await self.fetchrow("SELECT * FROM mailer.messages WHERE id = $1", id)

    async def recipients(self, id):
        """A message's recipients, by address."""
        rows = await self.fetch("SELECT * FROM mailer.recipients WHERE outbox_id = $1", id)
        return {row["address"]: row for row in rows}

    async def recipient_statuses(self, id):
        return {address: row["status"] for address, row in (await self.recipients(id)).items()}

    async def attempts(self, id):
        """A message's attempts, oldest first."""
        return await self.fetch("SELECT * FROM mailer.attempts WHERE outbox_id = $1 ORDER BY started_at", id)

    async def outcomes(self, id):
        return [attempt["outcome"] for attempt in await self.attempts(id)]

    async def status(self, id):
        return await self.fetchval("SELECT status::text FROM mailer.messages WHERE id = $1", id)

    async def counts(self):
        """How many messages have each status, such as {"sent": 2, "failed": 1}."""
        return dict(await self.fetch("SELECT status::text, count(*) FROM mailer.messages GROUP BY 1"))

    async def wait_for(self, id, status):
        """Wait until a message has this status, and return its row."""
        __tracebackhide__ = True
        await eventually(lambda: self.status(id), status)
        return await self.message(id)


class Databases:
    """Makes databases on one server. Copying a migrated template is much quicker than migrating."""

    def __init__(self, postgres):
        self._postgres = postgres
        self._names = (f"test_{n}" for n in itertools.count())
        self._template = None

    @contextlib.asynccontextmanager
    async def create(self, *, migrated=True):
        async with self._open(await self._migrated_template() if migrated else "template0") as database:
            yield database

    @contextlib.asynccontextmanager
    async def create_in(self, encoding):
        """An empty one."""
        async with self._open(f"template0 ENCODING '{encoding}'") as database:
            yield database

    def copy_of(self, database):
        """Nobody may be connected to the original."""
        return self._open(urlsplit(database.url).path[1:])

    @contextlib.asynccontextmanager
    async def _open(self, template):
        name = await self._copy(template)
        async with Database(self._postgres.url(name)) as database:
            if template == self._template:  # Or its first worker would take it for a restored one.
                await database.execute("DELETE FROM mailer.identity; SELECT mailer.store_first_identity()")
            yield database
        await self._administer(f"DROP DATABASE {name} WITH (FORCE)")

    async def _migrated_template(self):
        if self._template is None:
            name = await self._copy("template0")
            await migrate(self._postgres.url(name))
            self._template = name
        return self._template

    async def _copy(self, template):
        name = next(self._names)
        await self._administer(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    async def _administer(self, statement):
        async with Database(self._postgres.url("postgres")) as admin:
            await admin.execute(statement)
