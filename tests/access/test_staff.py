"""A worker's role and an operator's."""

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer
from asyncpg import InsufficientPrivilegeError as Denied

from mailer.store.database import Database
from mailer.web.server import application
from tests.access.test_application import RELATIONS
from tests.support.waiting import eventually
from tests.web.conftest import PASSWORD, read


async def test_a_worker_delivers_and_reads_no_table(db, shop, granted, relay, workers, sentry, mailer):
    role = await granted("--worker")
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    await shop.enqueue(text_body="large " * 100_000)
    await shop.enqueue(to_addrs=["gone@example.com"])
    worker = workers.start(
        relay, database_url=role.url, rate_limit="1000/d", smtp_max_connections=2, sentry_dsn=sentry.dsn
    )
    await eventually(db.counts, {"sent": 1, "failed": 1})
    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.alert"))
    assert await worker.stop() == 0
    assert "permission denied" not in worker.stderr
    assert (await mailer("check", database_url=role.url, smtp_url=relay.url)).exit_code == 0

    for name, _ in await db.fetch(RELATIONS):
        if name != "mailer.schema_version":
            with pytest.raises(Denied):
                await role.fetch(f"SELECT FROM {name}")
    with pytest.raises(Denied):
        await role.enqueue()


async def test_each_entry_point_is_granted_to_somebody(db, shop, granted):
    roles = [shop.name, (await granted("--worker")).name, (await granted("--operator")).name]
    assert not await db.fetch(
        """SELECT proname FROM pg_proc p
           WHERE pronamespace = 'mailer'::regnamespace AND prosecdef AND prorettype <> 'trigger'::regtype
               AND NOT EXISTS (SELECT FROM unnest($1::name[]) r
                               WHERE has_function_privilege(r, p.oid, 'EXECUTE'))""",
        roles,
    )


async def test_an_operator_reviews_all_mail_and_sends_none(
    db, shop, granted, troubled, mailer, relay, workers
):
    role = await granted("--operator")
    why = ("--reason", "why")
    database = Database(role.url)
    server = TestServer(application(database, PASSWORD), host="127.0.0.1")
    async with TestClient(server, cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
        await client.post("/login", data={"name": "Ann", "password": PASSWORD})
        for path in ("/", "/failures"):
            await read(client, path)
        assert "gone@example.com" in await read(client, "/messages")
        assert "Hello!" in await read(client, f"/messages/{troubled.parked}")
    database.close()
    assert "billing" in (await mailer("status", database_url=role.url)).stdout
    for command in (
        ("list", "--recipient", "gone@example.com"),
        ("show", troubled.both),
        ("pause", "--queue", "billing", *why),
        ("resume", "--queue", "billing"),
        ("retry", "--queue", "billing", "--yes", *why),
        ("park", troubled.failed, "--yes", *why),
        ("resend-anyway", troubled.failed, "--yes", *why),
        ("confirm", troubled.parked, *why),
        ("discard", troubled.both, *why),
        ("cancel", troubled.later, *why),
    ):
        result = await mailer(*command, database_url=role.url)
        assert result.exit_code == 0, result.output
    assert await db.counts() == {"sent": 2, "queued": 1, "discarded": 1, "cancelled": 1}

    with pytest.raises(Denied):
        await role.enqueue()
    with pytest.raises(Denied):
        await role.execute("DELETE FROM mailer.outbox")
    assert "--worker" in (await workers.drain(relay, database_url=role.url, exit_code=1)).stderr
