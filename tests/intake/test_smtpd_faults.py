"""`mailer smtpd` when the database, a client or the server itself fails."""

import asyncio
import contextlib
import signal
from urllib.parse import urlsplit

import pytest

from mailer.store.migrations import migrate
from tests.support.intake import commits_held, id_in, mail, role_url, submit
from tests.support.ledger import addresses, once_each
from tests.support.pgbouncer import PgBouncer
from tests.support.waiting import eventually

ID = "Message-ID: <1@shop.example>"


async def test_it_starts_without_the_database_and_defers_until_it_is_back(smtpd, link, workers, relay):
    await link.stop()
    server = await smtpd(database_url=link.url)
    await eventually(lambda: "database_unavailable" in server.stderr)
    assert (await submit(server.port, mail())).startswith("451")
    await link.start()
    id_in(await submit(server.port, mail()))
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}


async def test_it_defers_until_the_database_is_migrated(smtpd, empty_db):
    server = await smtpd(database_url=empty_db.url)
    reply = await submit(server.port, mail())
    assert reply.startswith("451") and "mailer migrate" in reply
    await migrate(empty_db.url)
    id_in(await submit(server.port, mail()))


async def test_the_commit_is_synchronous_whatever_the_default(serve, db):
    await db.execute(
        f"""ALTER DATABASE {urlsplit(db.url).path[1:]} SET synchronous_commit = off;
            CREATE TABLE seen (setting text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN
                    INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
                END $$;
            CREATE CONSTRAINT TRIGGER note AFTER INSERT ON mailer.outbox INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    id_in(await submit(await serve(), mail()))
    assert await db.fetchval("SELECT setting FROM seen") == "on"


@pytest.mark.parametrize("header", [ID, "X-Mailer-Idempotency-Key: order-1"])
async def test_a_retry_during_the_first_commit_is_the_same_mail(smtpd, connect, db, workers, relay, header):
    server = await smtpd()
    async with commits_held(db) as stuck:
        impatient = await connect(server.port)
        first = asyncio.create_task(impatient.send(mail(header)))
        await stuck(1)
        assert not first.done()
        impatient.close()
        retry = asyncio.create_task(submit(server.port, mail(header)))
        await stuck(2)
    id_in(await retry)
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}


async def test_a_refused_or_blocked_message_holds_up_no_other(smtpd, connect, db, workers, relay):
    server = await smtpd()
    good = addresses(6)
    messages = [mail("X-Mailer-Idempotency-Key: held"), mail("X-Mailer-Tag: " + "x" * 201), *[mail()] * 6]
    clients = [await connect(server.port) for _ in messages]
    for client, address in zip(clients, ["ann@example.com", "bad@example.com", *good], strict=True):
        await client.begin(to=[address])
    async with db.connect() as application, application.transaction():
        await application.execute(
            "SELECT mailer.enqueue('hi@shop.example', '{ann@example.com}', '', 'Hi',"
            " idempotency_key => 'held')"
        )
        blocked, refused, *others = [
            asyncio.create_task(c.finish(m)) for c, m in zip(clients, messages, strict=True)
        ]
        assert (await refused).startswith("554")
        ids = list(map(id_in, await asyncio.gather(*others)))
        assert not blocked.done()
    id_in(await blocked)
    assert [(await db.message(id))["bcc_addrs"][0] for id in ids] == good
    await workers.drain(relay)
    assert relay.copies == once_each(["ann@example.com", *good])


async def test_a_commit_that_takes_too_long_is_deferred_and_called_off(serve, db):
    port = await serve(commit_seconds=0.5)
    async with db.connect() as other, other.transaction():
        await other.execute("LOCK mailer.outbox")
        assert (await submit(port, mail())).startswith("451")
    assert await db.counts() == {}


async def test_a_confined_role_through_pgbouncer(smtpd, db, workers, relay):
    role = urlsplit(await role_url(db, workers, "--queue", "shop", "--from", "shop.example"))
    async with PgBouncer(db.url) as pooler:
        port = (await smtpd(database_url=pooler.url_for(role.username, "pw"))).port
        to = addresses(10)
        replies = await asyncio.gather(*(submit(port, mail(ID), to=[each]) for each in to * 2))
        assert len(set(map(id_in, replies))) == 10
        other_queue = await submit(port, mail("X-Mailer-Queue: news"))
        other_sender = await submit(port, mail(), sender="hi@bank.example")
    assert other_queue.startswith("550") and "queue" in other_queue
    assert other_sender.startswith("550") and "--from" in other_sender
    assert (await db.message(id_in(replies[0])))["queue"] == "shop"
    await workers.drain(relay)
    assert relay.copies == once_each(to)


async def test_a_role_with_no_grant_loses_no_mail(smtpd, db, workers):
    server = await smtpd(database_url=await role_url(db, workers))
    assert (await submit(server.port, mail())).startswith("451")
    assert "mailer grant" in server.stderr


async def test_sigterm_finishes_what_is_in_hand(smtpd, connect, db, workers, relay):
    server = await smtpd()
    idle, writing, committing = [await connect(server.port) for _ in range(3)]
    await writing.begin(to=["bob@example.com"])
    async with commits_held(db) as stuck:
        sending = asyncio.create_task(committing.send(mail()))
        await stuck(1)
        server.signal(signal.SIGTERM)
        assert (await idle.reply()).startswith("421")
    id_in(await sending)
    assert (await committing.say("QUIT")).startswith("221")
    id_in(await writing.finish(mail()))
    assert (await writing.begin()).startswith("421")
    assert await server.wait() == 0
    await workers.drain(relay)
    assert relay.copies == once_each(["ann@example.com", "bob@example.com"])


async def test_sigterm_does_not_wait_for_ever(smtpd, connect, db):
    server = await smtpd(shutdown_seconds=0.1)
    await (await connect(server.port)).begin()
    async with db.connect() as other, other.transaction():
        await other.execute("LOCK mailer.outbox")
        client = await connect(server.port)
        await client.begin()
        client.writer.write(mail() + b".\r\n")
        await eventually(lambda: db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        assert await server.stop() == 0
    assert await db.counts() == {}


async def test_kill_9_loses_nothing_and_doubles_nothing(smtpd, db, workers, relay):
    server = await smtpd()
    everyone, acknowledged = [], {}
    retries, ending = 0, False

    async def client():
        nonlocal retries
        while not ending:
            everyone.append(address := f"user{len(everyone)}@example.com")
            while address not in acknowledged:
                with contextlib.suppress(OSError):
                    if reply := await submit(server.port, mail(f"Message-ID: <{address}>"), to=[address]):
                        acknowledged[address] = id_in(reply)
                        break
                    retries += 1
                await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as clients:
        for _ in range(8):
            clients.create_task(client())
        for _ in range(6):
            goal = len(acknowledged) + 60
            await eventually(lambda goal=goal: len(acknowledged) >= goal)
            server.kill()
            server = await smtpd(server.port)
        ending = True
    assert retries
    assert dict(await db.fetch("SELECT address, outbox_id FROM mailer.recipients")) == acknowledged
    await workers.drain(relay, timeout=60)
    assert relay.copies == once_each(everyone)
