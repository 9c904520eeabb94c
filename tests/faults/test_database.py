"""PostgreSQL, or the way to it, fails under a running worker."""

import asyncio
import contextlib

import pytest

from mailer.demo.postgres import Postgres
from mailer.store import database as store
from mailer.store.migrations import migrate
from tests.support.database import Database
from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually

LEASE = 1.5


@pytest.fixture(scope="module")
def forgetful_postgres():
    """A server that, in a crash, loses the latest commits of whoever did not ask for better."""
    settings = {"fsync": "off", "synchronous_commit": "off", "wal_writer_delay": "10s", "autovacuum": "off"}
    with Postgres(settings=settings) as server:
        asyncio.run(migrate(server.url()))
        yield server


@pytest.fixture
async def own_db(forgetful_postgres):
    async with Database(forgetful_postgres.url()) as database:
        await database.execute("DELETE FROM mailer.outbox")
        yield database


async def restart(server, mode):
    await asyncio.to_thread(server.stop, mode)
    await asyncio.to_thread(server.start)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_busy_worker_outlives_a_restart(forgetful_postgres, own_db, relay, workers, mode):
    await own_db.enqueue_each(addresses(200))
    await own_db.execute("CHECKPOINT")
    stall = relay.on("kept", STALL, when=lambda _: len(relay.kept) >= 50, times=1)
    worker = workers.start(relay, database_url=own_db.url, lease_seconds=3)
    await stall.reached()

    await asyncio.to_thread(forgetful_postgres.stop, mode)
    stall.release()
    await asyncio.to_thread(forgetful_postgres.start)

    await eventually(own_db.counts, {"sent": 200})
    assert relay.copies == once_each(addresses(200))
    assert worker.exit_code is None


async def test_the_mark_survives_a_crash_whatever_the_servers_default(
    forgetful_postgres, own_db, relay, workers
):
    stall = relay.on("kept", STALL)
    id = await own_db.enqueue()
    await own_db.execute("CHECKPOINT")
    worker = workers.start(relay, database_url=own_db.url, lease_seconds=LEASE)
    await stall.reached()

    worker.kill()
    await restart(forgetful_postgres, "immediate")
    stall.release()
    workers.start(relay, database_url=own_db.url, lease_seconds=LEASE)

    await own_db.wait_for(id, "parked")
    assert relay.copies == {"ann@example.com": 1}


async def test_an_id_that_send_has_printed_survives_a_crash(forgetful_postgres, own_db, workers):
    await own_db.execute("CHECKPOINT")
    message = ("--from", "a@b.example", "--to", "c@d.example", "--text", "Hi")
    sent = await workers.command("send", *message, database_url=own_db.url)

    await restart(forgetful_postgres, "immediate")

    await own_db.wait_for(int(sent.stdout), "queued")


async def test_a_250_is_remembered_through_an_outage_longer_than_the_lease(db, link, any_relay, workers):
    stall = any_relay.on("kept", STALL)
    id = await db.enqueue()
    worker = workers.start(any_relay, database_url=link.url, lease_seconds=LEASE)
    await stall.reached()

    await link.stop()
    stall.release()
    other = workers.start(any_relay)
    await db.wait_for(id, "parked")
    await other.stop()
    await link.start()

    await db.wait_for(id, "sent")
    assert any_relay.copies == {"ann@example.com": 1}
    assert worker.exit_code is None


async def test_no_dot_leaves_without_the_database(db, link, any_relay, workers):
    stall = any_relay.on("data", STALL)
    id = await db.enqueue()
    workers.start(any_relay, database_url=link.url, lease_seconds=LEASE)
    await stall.reached()

    await link.stop()
    stall.release()
    await eventually(lambda: any_relay.open_connections, 0)
    assert any_relay.kept == []
    await link.start()

    await db.wait_for(id, "sent")
    assert any_relay.copies == {"ann@example.com": 1}


async def test_a_link_that_keeps_breaking_loses_and_repeats_nothing(db, link, any_relay, workers):
    any_relay.on("data", lambda _: link.cut(), when=lambda _: len(any_relay.begun) % 40 == 0)
    await db.enqueue_each(addresses(200))

    workers.start(any_relay, database_url=link.url, connections=4, lease_seconds=3)

    await eventually(db.counts, {"sent": 200})
    assert any_relay.copies == once_each(addresses(200))


async def test_a_link_that_goes_silent_is_replaced(db, link, relay, workers):
    stall = relay.on("kept", STALL)
    id = await db.enqueue()
    workers.start(relay, database_url=link.url, lease_seconds=LEASE)
    await stall.reached()

    link.go_silent()
    stall.release()
    await db.enqueue(to_addrs=["bob@example.com"])

    await eventually(db.counts, {"sent": 2}, timeout=60)
    assert await db.outcomes(id) == ["sent"]
    assert relay.copies == once_each(["ann@example.com", "bob@example.com"])


async def test_listening_comes_back_with_the_connection(db):
    heard = asyncio.Event()
    with contextlib.closing(store.Database(db.url, size=1, listen=("mailer", heard.set))) as database:
        await db.execute(
            "SELECT pg_terminate_backend($1, 5000)", await database.value("SELECT pg_backend_pid()")
        )
        await eventually(heard.is_set)  # A NOTIFY may have been missed.

        await database.fetch("SELECT")
        heard.clear()
        await db.enqueue()

        await eventually(heard.is_set)


async def test_no_transaction_is_open_while_the_relay_is_slow(db, relay, workers):
    stalls = [relay.on("data", STALL), relay.on("kept", STALL)]
    await db.enqueue()
    workers.start(relay)
    in_transaction = """SELECT count(*) FROM pg_stat_activity
                        WHERE datname = current_database() AND state = 'idle in transaction'"""

    for stall in stalls:
        await stall.reached()
        await eventually(lambda: db.fetchval(in_transaction), 0)
        stall.release()


async def test_mail_flows_under_an_old_snapshot_and_after_vacuum(db, relay, workers):
    workers.start(relay, connections=8)

    async with db.connect() as report, report.transaction(isolation="repeatable_read"):
        await report.execute("SELECT FROM mailer.messages")
        await db.enqueue_each(addresses(1000))
        await eventually(db.counts, {"sent": 1000}, timeout=60)
    await db.execute("VACUUM")

    await db.wait_for(await db.enqueue(), "sent")
    assert relay.copies == once_each(["ann@example.com", *addresses(1000)])
