"""Workers and applications during an upgrade."""

import asyncio
import contextlib
import itertools
import shutil

import pytest

from mailer.store.migrations import migrate
from tests.support.http import Client
from tests.support.ledger import once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually
from tests.upgrade import later
from tests.upgrade.released import url_for

INSERT = """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
            VALUES ('hi@shop.example', $1, 'Hi') RETURNING id"""
ENQUEUE = "SELECT mailer.enqueue('hi@shop.example', $1, text_body => 'Hi')"


def events(process):
    return [line["event"] for line in process.logs]


@contextlib.asynccontextmanager
async def busy_applications(db):
    """Yields the addresses that have been mailed so far. An INSERT that fails ends the test."""
    mailed, numbers, stop = [], itertools.count(), asyncio.Event()

    async def application(query):
        async with db.connect() as connection:
            while not stop.is_set():
                address = f"user{next(numbers)}@example.com"
                async with connection.transaction():
                    id = await connection.fetchval(query, [address])
                    assert await connection.fetchval("SELECT status FROM mailer.messages WHERE id = $1", id)
                mailed.append(address)
                await asyncio.sleep(0.015)

    async with asyncio.TaskGroup() as group:
        for query in (INSERT, ENQUEUE):
            group.create_task(application(query))
        yield mailed
        stop.set()


async def more_arrives(relay):
    target = len(relay.kept) + 30
    await eventually(lambda: len(relay.kept) >= target)


@pytest.mark.parametrize("kind", [later.compatible, later.incompatible])
async def test_a_release_is_rolled_out_under_load(db, relay, workers, sentry, migrate_with, tmp_path, kind):
    """As in Kubernetes: a new pod starts before the Job, and an old one stops once a new one is ready."""
    release = kind(tmp_path / "release")
    relay.on("kept", lambda _: asyncio.sleep(0.02))  # So there is always mail between its dot and its reply.
    probes = [Client(), Client()]

    def start(**settings):
        return workers.start(
            relay, sentry_dsn=sentry.dsn, rate_limit="100000/d", max_connections=8, **settings
        )

    old = [start(), start()]
    async with busy_applications(db) as mailed:
        await eventually(lambda: all("worker_started" in events(worker) for worker in old))
        new = [start(pythonpath=release, metrics_listen=probes[0].listen)]
        await eventually(lambda: probes[0].get("/readyz"), (503, "waiting for the schema\n"))
        await eventually(lambda: "run `mailer migrate`" in new[0].stderr)
        assert await probes[0].get("/healthz") == (200, "ok\n")
        assert [await probes[0].value(name) for name in ("waiting_for_schema", "database_up")] == [1, 1]
        await more_arrives(relay)

        await migrate_with(release)

        if kind is later.compatible:
            sent = events(old[0]).count("attempt_sent")
            await eventually(lambda: events(old[0]).count("attempt_sent") > sent + 30)
            assert "Workers" in (await workers.command("status")).stdout
            assert [worker.exit_code for worker in old] == [None, None]
        else:
            assert [await worker.wait() for worker in old] == [0, 0]
            assert all("worker_too_old" in events(worker) for worker in old)
            restarted = start()
            assert await restarted.wait() == 1
            assert "upgrade mailer" in restarted.stderr and "Traceback" not in restarted.stderr
        await eventually(lambda: probes[0].get("/readyz"), (200, "ok\n"))
        assert await old[0].stop() == 0
        new.append(start(pythonpath=release, metrics_listen=probes[1].listen))
        await eventually(lambda: probes[1].get("/readyz"), (200, "ok\n"))
        assert await old[1].stop() == 0
        await more_arrives(relay)

    await eventually(db.counts, {"sent": len(mailed)})
    assert [await worker.stop() for worker in new] == [0, 0]
    assert relay.copies == once_each(mailed)
    assert (
        await db.fetchval("SELECT count(*) FROM mailer.attempts WHERE outcome NOT IN ('sent', 'not_sent')")
        == 0
    )
    # An old worker that is started again after an incompatible upgrade cannot start.
    assert [e["tags"]["alert"] for e in sentry.events] == ([] if kind is later.compatible else ["start"])
    assert [line for worker in old + new for line in worker.logs if line["level"] == "error"] == []


async def test_a_worker_is_not_retired_while_it_waits_for_a_final_reply(db, relay, workers, tmp_path):
    release = later.incompatible(tmp_path / "release")
    reply = relay.on("kept", STALL, to="ann@example.com")
    id = await db.enqueue()
    old = workers.start(relay)
    await reply.reached()

    migrating = workers.spawn("migrate", pythonpath=release)
    await eventually(lambda: "Waiting: workers still have mail in hand" in migrating.stderr, timeout=40)
    reply.release()

    assert [await migrating.wait(), await old.wait()] == [0, 0]
    assert await db.outcomes(id) == ["sent"]


async def test_a_worker_waits_for_the_first_install(empty_db, relay, workers):
    worker = workers.start(relay, database_url=empty_db.url)
    await eventually(lambda: "no mailer schema" in worker.stderr)
    assert await empty_db.fetchval("SELECT to_regnamespace('mailer')") is None

    await migrate(empty_db.url)

    await empty_db.wait_for(await empty_db.enqueue(), "sent")


async def test_a_worker_that_waits_too_long_alerts_once_and_can_be_stopped(old_db, relay, workers, sentry):
    url = url_for("released_sender", old_db.url)
    worker = workers.start(relay, database_url=url, sentry_dsn=sentry.dsn, overdue_seconds=0.1)

    await eventually(lambda: sentry.events)

    assert await worker.stop() == 0
    [alert] = sentry.events
    assert alert["message"].endswith("Run: mailer migrate")
    assert "schema version 13" in alert["extra"]["detail"]
    assert relay.begun == []


async def test_a_drain_does_not_wait(empty_db, relay, workers):
    worker = await workers.drain(relay, database_url=empty_db.url, exit_code=1)

    assert "run `mailer migrate`" in worker.stderr and "Traceback" not in worker.stderr


async def test_a_new_mailer_that_needs_nothing_new_works_before_migrate(db, relay, workers, tmp_path):
    release = later.with_an_index(tmp_path / "release")
    await db.enqueue()

    await workers.drain(relay, pythonpath=release)

    assert relay.copies == {"ann@example.com": 1}
    assert (await workers.command("status", pythonpath=release)).exit_code == 0
    check = await workers.command("check", pythonpath=release, smtp_url=relay.url)
    assert check.exit_code == 0 and "Run `mailer migrate`" in check.stdout


async def test_a_worker_outlives_its_files(db, relay, workers, sentry, tmp_path):
    release = later.Release(tmp_path / "release")
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    worker = workers.start(relay, pythonpath=release, sentry_dsn=sentry.dsn, keep_history_seconds=0)
    await eventually(lambda: "worker_started" in events(worker))

    shutil.rmtree(release.directory)
    await db.enqueue(to_addrs=["ann@bücher.example"], text_body="Large " * 100_000)
    await db.enqueue(to_addrs=["gone@example.com"])

    await eventually(db.counts, {"failed": 1})
    assert await worker.stop() == 0
    assert relay.copies == {"ann@xn--bcher-kva.example": 1}
    assert [event["tags"]["alert"] for event in sentry.events] == ["failed"]
