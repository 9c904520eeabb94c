"""/metrics, /healthz and /readyz, of a real worker."""

import asyncio
import contextlib
import signal

import pytest

from mailer.config import Settings
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.metrics import Metrics
from mailer.worker.endpoints import Endpoints
from mailer.worker.outage import Outage
from mailer.worker.upkeep.reaper import Reaper
from tests.support.http import Client
from tests.support.relay import HANG_UP, STALL
from tests.support.waiting import eventually
from tests.worker.test_alerts import PRIVATE, assert_nothing_private

OK = (200, "ok\n")


@pytest.fixture
def http():
    return Client()


async def test_metrics_count_the_mail_and_hold_nothing_private(db, relay, workers, http):
    relay.on("rcpt", "550 5.1.1 <patient.a@example.com>: unknown", to="patient.a@example.com")
    relay.on("kept", HANG_UP, to="patient.b@example.com")
    await db.enqueue_each([f"patient.{x}@example.com" for x in "acdb"], **PRIVATE)
    await db.fetch("SELECT mailer.set_pause('queue', 'news', true, 'ask sam.sender', 'Sam Sender')")
    await db.enqueue(queue="news")

    workers.start(relay, metrics_listen=http.listen, connections=1, remind_seconds=0.1)

    await eventually(lambda: http.value("messages", queue="default", state="parked"), 1)
    assert await http.value("messages", state="failed") == 1
    assert await http.value("messages", queue="news", state="due") == 1
    assert await http.value("oldest_due_seconds", queue="news") > 0
    assert await http.value("paused", kind="queue") == 1
    assert await http.value("attempts_total", outcome="sent") == 2
    assert await http.value("attempt_seconds_count") == 4
    assert await http.value("workers") == 1
    assert_nothing_private((await http.get("/metrics"))[1], db)


async def test_metrics_count_what_was_dropped_or_can_be_mended_before_this_worker(db, relay, workers, http):
    await db.execute("INSERT INTO mailer.suppressions (address) VALUES ('no@example.com')")
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    relay.on("rcpt", "552 5.2.2 Mailbox full", to="full@example.com")
    await db.enqueue_each([f"{name}@example.com" for name in ("no", "no", "gone", "full")])
    await db.enqueue(queue="codes", expires_at=await db.fetchval("SELECT now()"))
    await workers.drain(relay)

    workers.start(relay, metrics_listen=http.listen, overdue_seconds=60)

    await eventually(lambda: http.value("dropped_messages", queue="codes", cause="expired"), 1)
    assert await http.value("dropped_messages", queue="default", cause="suppressed") == 2
    assert await http.value("messages", state="failed") == 2
    assert await http.value("mendable_messages", queue="default") == 1
    assert await http.value("overdue_seconds") == 60


async def test_a_worker_is_healthy_and_ready_without_its_relay(db, relay, workers, http):
    await relay.stop()
    await db.enqueue()

    workers.start(relay, metrics_listen=http.listen)

    await eventually(lambda: http.value("relay_held", relay="default"), 1)
    assert [await http.get("/healthz"), await http.get("/readyz")] == [OK, OK]


async def test_a_worker_is_healthy_but_not_ready_without_its_database(link, relay, workers, http):
    workers.start(relay, metrics_listen=http.listen, database_url=link.url)
    await eventually(lambda: http.get("/readyz"), OK)

    await link.stop()
    await eventually(lambda: http.get("/readyz"), (503, "no database\n"))
    assert await http.get("/healthz") == OK
    assert await http.value("database_up") == 0

    await link.start()
    await eventually(lambda: http.get("/readyz"), OK)


async def test_a_stopping_worker_is_healthy_but_not_ready(db, relay, workers, http):
    reply = relay.on("kept", STALL)
    await db.enqueue()
    worker = workers.start(relay, metrics_listen=http.listen)
    await reply.reached()

    worker.signal(signal.SIGTERM)

    await eventually(lambda: http.get("/readyz"), (503, "stopping\n"))
    assert await http.get("/healthz") == OK
    reply.release()
    assert await worker.wait() == 0


async def test_a_loop_is_unhealthy_when_it_stands_still_and_not_when_its_query_fails(http):
    loop, started = Outage("claim", Alerts()), asyncio.Event()
    endpoints = Endpoints(Metrics(), None, [], [loop], started, asyncio.Event(), patience=60)
    await endpoints.open("127.0.0.1", http.port)
    try:
        loop.turned_at -= 61
        assert await http.get("/healthz") == OK  # It may wait for the schema for any length of time.
        started.set()
        assert await http.get("/healthz") == (503, "stuck: claim\n")
        await loop.wait(DatabaseError(ConnectionRefusedError()))
        assert await http.get("/healthz") == OK
    finally:
        await endpoints.close()


async def test_upkeep_does_not_stand_still_on_a_silent_link(link):
    with contextlib.closing(Database(link.url, timeout=2)) as database:
        reaper = Reaper(database, None, Settings().backoff, None, asyncio.Event(), Outage("upkeep", Alerts()))
        await database.fetch("SELECT")
        link.go_silent()

        with pytest.raises(DatabaseError, match="no answer in time"):
            await reaper.once()


async def test_a_port_that_is_taken_is_named(relay, workers):
    worker = await workers.drain(relay, metrics_listen=f"127.0.0.1:{relay.port}", exit_code=2)

    assert "MAILER_METRICS_LISTEN" in worker.stderr
