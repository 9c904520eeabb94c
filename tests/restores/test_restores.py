"""A database is brought back from before its mail was sent."""

import asyncio
import shlex
import signal
import subprocess
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from mailer.demo.postgres import Postgres
from tests.events.test_logs import delivering_postfix
from tests.events.test_read import passage
from tests.operations.test_runbook import commands
from tests.support.database import Database, check_in
from tests.support.ledger import addresses, once_each
from tests.support.replicas import BaseBackup, PointInTime
from tests.support.waiting import eventually

CAUSES = "SELECT cause, count(*) FROM mailer.messages WHERE status = 'parked' GROUP BY 1"


def dump(postgres, *options):
    return subprocess.check_output([postgres.bin / "pg_dump", *options, postgres.url()])


def load(postgres, sql):
    psql = [postgres.bin / "psql", "-Xq", "-vON_ERROR_STOP=1", "-f-", postgres.url()]
    subprocess.run(psql, input=sql, check=True, stdout=subprocess.DEVNULL)


# Each of these takes a backup, and returns what restores it.


async def dump_into_a_new_cluster(primary, server, stack):
    sql = dump(primary)

    async def restore():
        new = await server(Postgres({"fsync": "off"}))
        load(new, sql)
        return new.db

    return restore


async def dump_in_place(primary, server, stack):
    sql = dump(primary, "--clean", "--schema=mailer")

    async def restore():
        load(primary, sql)
        return await stack.enter_async_context(Database(primary.url()))

    return restore


async def template_copy(primary, server, stack):
    await primary.db.disconnect()
    async with Database(primary.url("template1")) as admin:
        await admin.execute("CREATE DATABASE staging TEMPLATE postgres")
    return lambda: stack.enter_async_context(Database(primary.url("staging")))


async def point_in_time_recovery(primary, server, stack):
    recovered = await server(PointInTime(primary))

    async def restore():
        await eventually(lambda: recovered.db.fetchval("SELECT NOT pg_is_in_recovery()"))
        return recovered.db

    return restore


def alerts(sentry):
    return [event["tags"]["alert"] for event in sentry.events]


@pytest.mark.parametrize(
    "back_up", [dump_into_a_new_cluster, dump_in_place, template_copy, point_in_time_recovery]
)
async def test_older_mail_is_parked_and_a_log_settles_it(
    primary, db, server, stack, workers, relay, sentry, mailer, monkeypatch, back_up
):
    soon, tomorrow = datetime.now(UTC) + timedelta(seconds=1), datetime.now(UTC) + timedelta(days=1)
    await db.enqueue_each(addresses(20))
    await db.enqueue(to_addrs=["ann@example.com", "bob@example.com"], if_unsure="resend")
    await db.enqueue(raw=b"Message-ID: <own@shop.example>\r\n\r\nHi")
    cancelled = await db.enqueue(send_at=soon)
    scheduled = await db.enqueue(send_at=tomorrow)
    restore = await back_up(primary, server, stack)
    await db.execute("SELECT mailer.cancel($1, 'the order was cancelled')", cancelled)
    with delivering_postfix(monkeypatch) as postfix:
        await workers.drain(postfix)
        await eventually(lambda: postfix.log().count("status=sent"), 23)
        log = postfix.log()

    restored = await restore()
    await restored.enqueue(to_addrs=["before-the-workers@example.com"])
    assert "restored" in (await mailer("status", database_url=restored.url)).stdout
    settings = {"database_url": restored.url, "sentry_dsn": sentry.dsn, "lease_seconds": 3}
    both = [workers.start(relay, **settings) for _ in range(2)]
    await eventually(lambda: relay.copies)
    await restored.enqueue(to_addrs=["after@example.com"])

    await eventually(restored.counts, {"parked": 24, "sent": 2})
    assert dict(await restored.fetch(CAUSES)) == {"restored": 24}
    await eventually(lambda: sentry.events)
    assert [await worker.stop() for worker in both] == [0, 0]
    assert alerts(sentry) == ["restored"]
    assert relay.copies == once_each(["before-the-workers@example.com", "after@example.com"])

    read = await mailer("events", "read", "--format", "postfix", "-", input=log, database_url=restored.url)
    assert read.exit_code == 0
    assert await restored.counts() == {"parked": 2, "sent": 24}
    assert [await restored.status(id) for id in (cancelled, scheduled)] == ["parked", "parked"]


@pytest.fixture
async def moved(primary, db, server, stack):
    """Makes a template copy of the database as it is then."""

    async def move():
        return await (await template_copy(primary, server, stack))()

    return move


async def test_after_a_planned_move_one_command_releases_the_mail(db, moved, workers, relay, mailer):
    await db.enqueue_each(addresses(5))
    scheduled = await db.enqueue(send_at=datetime.now(UTC) + timedelta(days=1))
    copy = await moved()
    await workers.drain(relay, database_url=copy.url)
    assert relay.begun == []

    _, listing, release = map(shlex.split, commands("After a restore"))
    assert len((await mailer(*listing, "--json", database_url=copy.url)).stdout.split('"id"')) == 7
    assert (await mailer(*release, "--yes", database_url=copy.url)).exit_code == 0
    await workers.drain(relay, database_url=copy.url)

    assert relay.copies == once_each(addresses(5))
    assert await copy.status(scheduled) == "queued"


async def test_a_log_settles_only_the_recipients_that_it_names(db, moved, workers, relay, mailer):
    id = await db.enqueue(to_addrs=addresses(3))
    message_id = (await db.message(id))["message_id_header"]
    log = passage(message_id, datetime.now(UTC), to="user1@example.com")
    copy = await moved()
    await workers.drain(relay, database_url=copy.url)

    for _ in range(2):
        await mailer("events", "read", "--format", "postfix", "-", input=log, database_url=copy.url)
        assert list((await copy.recipient_statuses(id)).items()).count(("user1@example.com", "sent")) == 1
        assert sorted((await copy.recipient_statuses(id)).values()) == ["parked", "parked", "sent"]


async def test_mail_that_has_expired_since_the_backup_is_not_called_unsent(db, moved, workers, relay):
    id = await db.enqueue(expires_at=datetime.now(UTC))
    copy = await moved()
    await workers.drain(relay, database_url=copy.url)
    assert (await copy.message(id))["cause"] == "restored"


async def test_a_copy_with_nothing_unfinished_raises_no_alert(db, moved, workers, relay, sentry):
    copy = await moved()
    await copy.enqueue()
    await workers.drain(relay, database_url=copy.url, sentry_dsn=sentry.dsn)
    assert (await copy.counts(), sentry.events) == ({"sent": 1}, [])


async def test_a_restore_that_is_under_way_gets_no_verdict(primary, db, server, workers, relay):
    await db.enqueue_each(addresses(5))
    first, rows, keys = (dump(primary, f"--section={name}") for name in ("pre-data", "data", "post-data"))
    new = await server(Postgres({"fsync": "off"}))
    load(new, first + rows)
    failed = await workers.drain(relay, database_url=new.db.url, exit_code=1)
    assert "still being restored" in failed.stderr

    load(new, keys)
    await workers.drain(relay, database_url=new.db.url)
    assert (await new.db.counts(), relay.begun) == ({"parked": 5}, [])


async def test_a_running_worker_notices_a_snapshot_though_a_new_one_gets_there_first(
    primary, db, server, address, workers, relay, sentry
):
    """Nothing in the database's identity shows it."""
    await db.execute("SELECT mailer.set_pause('all', '', true, 'for the backup', NULL)")
    await db.enqueue_each(addresses(30))
    witness = workers.start(relay, sentry_dsn=sentry.dsn)
    await eventually(lambda: "worker_started" in witness.stderr)
    snapshot = await server(BaseBackup(primary))
    for each in (db, snapshot.db):
        await each.execute("SELECT mailer.set_pause('all', '', false, NULL, NULL)")
    await eventually(db.counts, {"sent": 30})

    witness.signal(signal.SIGSTOP)
    await address.lead_to(snapshot.url())
    workers.start(relay)
    await snapshot.db.wait_for(await snapshot.db.enqueue(), "sent")
    waited = "SELECT now() > opened_at + interval '4 seconds' FROM mailer.last_roll_call"
    await eventually(lambda: snapshot.db.fetchval(waited))
    witness.signal(signal.SIGCONT)

    await eventually(snapshot.db.counts, {"sent": 31})
    assert relay.copies == once_each([*addresses(30), "ann@example.com"])
    await eventually(lambda: alerts(sentry), ["restored"])


async def test_a_restart_does_not_make_a_new_worker_a_witness(primary, db, server, workers, relay):
    await db.enqueue_each(addresses(20))
    recovered = await server(PointInTime(primary))
    await eventually(lambda: recovered.db.fetchval("SELECT NOT pg_is_in_recovery()"))
    worker = workers.start(relay, database_url=recovered.db.url, lease_seconds=6)
    await eventually(lambda: "worker_started" in worker.stderr)

    await recovered.db.disconnect()
    await asyncio.to_thread(recovered.stop)
    await asyncio.to_thread(recovered.start)

    await eventually(recovered.db.counts, {"parked": 20})


async def test_a_worker_lives_through_a_restore_in_place_and_settles_what_it_sent(
    primary, db, workers, relay
):
    await db.enqueue_each(addresses(20))
    sql = dump(primary, "--schema=mailer")
    worker = workers.start(relay)
    await eventually(db.counts, {"sent": 20})

    await db.execute("DROP SCHEMA mailer CASCADE")
    await eventually(lambda: any(line.get("task") == "upkeep" for line in worker.logs))
    await asyncio.to_thread(load, primary, sql)

    await db.disconnect()
    await eventually(db.counts, {"sent": 20})
    assert (relay.copies, await worker.stop()) == (once_each(addresses(20)), 0)


async def test_a_worker_that_was_away_for_hours_is_no_sign_of_a_loss(primary, db):
    await check_in(db, uuid.uuid4())
    await db.disconnect()
    await asyncio.to_thread(primary.stop)
    await asyncio.to_thread(primary.start)

    query = "SELECT must_vouch FROM mailer.check_in(gen_random_uuid(), now() - $1::interval, NULL)"
    assert [await db.fetchval(query, timedelta(hours=hours)) for hours in (2, 0.5)] == [False, True]


async def test_a_locked_message_holds_up_neither_the_alert_nor_a_release(db, moved, workers, relay, sentry):
    locked, released = await db.enqueue_each(addresses(2))
    copy = await moved()
    async with copy.connect() as application:
        await application.execute(f"BEGIN; DELETE FROM mailer.outbox WHERE id = {locked}")
        workers.start(relay, database_url=copy.url, sentry_dsn=sentry.dsn)
        await eventually(lambda: alerts(sentry), ["restored"])
        await copy.execute("SELECT mailer.resend_anyway($1, 'not in the log')", released)
        await copy.wait_for(released, "sent")

    await copy.wait_for(locked, "parked")


async def test_a_server_that_goes_back_in_time_without_a_restart(db, workers, relay):
    """As a virtual machine can. Here it goes back to before the worker's start."""
    worker = workers.start(relay, lease_seconds=3)
    await eventually(lambda: "worker_started" in worker.stderr)
    id = await db.enqueue(send_at=datetime.now(UTC) + timedelta(days=1))

    await db.execute("DELETE FROM mailer.worker")

    await db.wait_for(id, "parked")
    await db.wait_for(await db.enqueue(), "sent")


async def test_check_names_what_a_managed_service_refuses(primary, db, mailer, relay):
    await db.execute(
        """CREATE ROLE shop LOGIN PASSWORD 'pw'; DROP SCHEMA mailer CASCADE;
           GRANT CREATE ON DATABASE postgres TO shop;
           REVOKE EXECUTE ON FUNCTION pg_control_system, pg_current_wal_lsn FROM PUBLIC"""
    )
    url = urlsplit(db.url)._replace(netloc=f"shop:pw@127.0.0.1:{primary.port}").geturl()
    assert (await mailer("migrate", database_url=url)).exit_code == 0

    checked = await mailer("check", database_url=url, smtp_url=relay.url)
    assert checked.exit_code == 0
    assert "cluster, timeline" in checked.stdout

    await db.enqueue()
    await asyncio.to_thread(load, primary, dump(primary, "--clean", "--schema=mailer"))
    assert "restored" in (await mailer("status", database_url=url)).stdout
