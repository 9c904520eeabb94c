"""A standby takes over from under busy workers."""

import asyncio
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.restores.test_restores import CAUSES, alerts
from tests.support.ledger import addresses, once_each
from tests.support.pgbouncer import PgBouncer
from tests.support.relay import HANG_UP, STALL
from tests.support.replicas import Standby, stop_replication
from tests.support.waiting import eventually

CONNECTIONS = 4
SENT = "SELECT count(*) FROM mailer.summary WHERE status = 'sent'"


@pytest.fixture
async def standby(primary, server):
    return await server(Standby(primary))


@pytest.fixture
def start(workers, relay, sentry):
    async def start(**settings):
        defaults = {"connections": CONNECTIONS, "lease_seconds": 6, "sentry_dsn": sentry.dsn}
        worker = workers.start(relay, **defaults | settings)
        await eventually(lambda: "worker_started" in worker.stderr)
        return worker

    return start


@pytest.fixture
def fail_over(primary, standby, address):
    async def fail_over(mode="immediate"):
        await asyncio.to_thread(primary.stop, mode)
        await standby.db.execute("SELECT pg_promote()")
        await address.lead_to(standby.url())

    return fail_over


@pytest.fixture
def lose(db, standby, relay):
    """Enqueues `count` messages. The standby hears of the first few outcomes, and misses 300 or more."""

    async def lose(count, before_the_loss=None):
        gate = relay.on("data", STALL, when=lambda _: len(relay.kept) >= 50)
        await db.enqueue_each(addresses(count))
        await gate.reached()
        await stop_replication(db, standby.db)
        if before_the_loss:
            await before_the_loss()
        relay.rules.remove(gate)
        # Each connection ends up with a dot that the relay has kept and not yet answered.
        last = relay.on("kept", STALL, when=lambda _: len(relay.kept) >= 450)
        gate.release()
        await last.reached()
        assert await db.fetchval(SENT) - await standby.db.fetchval(SENT) >= 300
        relay.rules.remove(last)
        return last

    return lose


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "through PgBouncer"])
async def test_two_workers_mend_a_lossy_failover(
    standby, stack, address, start, lose, fail_over, relay, sentry, verdict, pooled
):
    way = await stack.enter_async_context(PgBouncer(address.url, pool_size=8)) if pooled else address
    both = [await start(database_url=way.url, lease_seconds=30) for _ in range(2)]
    unanswered = await lose(1000)

    await fail_over()
    await standby.db.enqueue_each(addresses(50, "new"))
    await eventually(lambda: verdict(standby.db), timeout=60)
    unanswered.release()

    await eventually(standby.db.counts, {"sent": 1050}, timeout=60)
    assert relay.copies == once_each(addresses(1000) + addresses(50, "new"))
    tokens = await standby.db.fetch("SELECT delivery_token FROM mailer.recipients")
    assert {row[0] for row in tokens} == {mail.token for mail in relay.kept}
    await eventually(lambda: sentry.events)
    assert [await worker.stop() for worker in both] == [0, 0]
    assert alerts(sentry) == ["restored"]
    assert {"lost_from", "lost_until"} <= sentry.events[0]["extra"].keys()


async def test_replies_that_are_lost_too_park_one_message_for_each_connection(
    standby, start, lose, fail_over, relay
):
    await start(), await start()
    await lose(1000)

    await fail_over()
    await relay.cut()

    await eventually(lambda: standby.db.fetchval("SELECT count(*) FROM mailer.pending"), 0, timeout=60)
    assert relay.copies == once_each(addresses(1000))
    assert 0 < dict(await standby.db.fetch(CAUSES)).pop("no final reply") <= 2 * CONNECTIONS
    assert (await standby.db.counts())["sent"] >= 1000 - 2 * CONNECTIONS


@pytest.mark.parametrize("known", [True, False], ids=["known to the standby", "known only to the other"])
async def test_a_worker_dies_with_the_primary(standby, start, lose, fail_over, relay, sentry, verdict, known):
    survivor, victims = await start(), []

    async def start_the_victim():
        victims.append(await start())
        await eventually(lambda: relay.open_connections > CONNECTIONS)

    if known:
        victims.append(await start())
    unanswered = await lose(1000, None if known else start_the_victim)

    victims[0].kill()
    await fail_over()
    unanswered.release()
    await standby.db.wait_for(await standby.db.enqueue(), "sent")

    assert (await eventually(lambda: verdict(standby.db))).state == "parked"
    assert set(relay.copies.values()) == {1}
    sent = await standby.db.fetch("SELECT address FROM mailer.recipients WHERE status = 'sent'")
    assert {row[0] for row in sent} <= relay.copies.keys()
    assert (await standby.db.counts()).keys() == {"sent", "parked"}
    await eventually(lambda: sentry.events)
    assert await survivor.stop() == 0
    assert alerts(sentry) == ["restored"]


async def test_a_worker_that_comes_late_settles_what_it_sent(standby, start, lose, fail_over, relay, verdict):
    _, late = await start(), await start()
    unanswered = await lose(600)

    late.signal(signal.SIGSTOP)
    await fail_over()
    unanswered.release()
    await eventually(lambda: verdict(standby.db))
    late.signal(signal.SIGCONT)

    await eventually(lambda: standby.db.fetchval(SENT), len(relay.kept))
    assert set(relay.copies.values()) == {1}
    assert (await verdict(standby.db)).state == "parked"


async def test_a_reused_id_does_not_take_another_messages_outcome(db, standby, start, fail_over, relay):
    worker = await start()
    await stop_replication(db, standby.db)
    lost = await db.enqueue()
    await db.wait_for(lost, "sent")

    worker.signal(signal.SIGSTOP)
    await fail_over()
    assert await standby.db.enqueue(to_addrs=["bob@example.com"]) == lost
    worker.signal(signal.SIGCONT)

    await standby.db.wait_for(lost, "sent")
    assert relay.copies == once_each(["ann@example.com", "bob@example.com"])


async def test_doubt_that_was_lost_is_parked_again(db, standby, start, fail_over, relay):
    await start()
    relay.on("kept", HANG_UP, times=1)
    id = await db.enqueue(send_at=datetime.now(UTC) + timedelta(seconds=1))
    await stop_replication(db, standby.db)
    await db.wait_for(id, "parked")

    await fail_over()

    assert (await standby.db.wait_for(id, "parked"))["cause"] == "no final reply"
    await standby.db.wait_for(await standby.db.enqueue(to_addrs=["bob@example.com"]), "sent")
    assert relay.copies == once_each(["ann@example.com", "bob@example.com"])


async def test_a_switchover_parks_nothing(db, standby, start, fail_over, relay, sentry):
    both = [await start(), await start()]
    assert await (await start()).stop() == 0  # One that has said goodbye is not missed.
    busy = relay.on("kept", STALL, when=lambda _: len(relay.kept) >= 100, times=1)
    await db.enqueue_each(addresses(600))
    await busy.reached()

    await fail_over("fast")
    busy.release()

    await eventually(standby.db.counts, {"sent": 600}, timeout=60)
    assert relay.copies == once_each(addresses(600))
    # To workers, it looks like a failover that lost only the application's commits.
    await eventually(lambda: sentry.events)
    assert [await worker.stop() for worker in both] == [0, 0]
    assert [(e["extra"]["parked"], e["extra"]["written_again"]) for e in sentry.events] == [(0, 0)]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_restart_that_no_worker_lives_through_parks_only_open_dots(
    primary, db, start, relay, sentry, mode
):
    worker = await start(lease_seconds=1)
    busy = relay.on("kept", STALL, when=lambda _: len(relay.kept) >= 100, times=1)
    await db.enqueue_each(addresses(300))
    await busy.reached()

    worker.kill()
    await asyncio.to_thread(primary.stop, mode)
    busy.release()
    await asyncio.to_thread(primary.start)
    await start()

    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.pending"), 0)
    assert set(relay.copies.values()) == {1}
    assert dict(await db.fetch(CAUSES)).keys() == {"no final reply"}
    assert (await db.counts())["sent"] >= 300 - CONNECTIONS
    assert "restored" not in alerts(sentry)


async def test_new_mail_goes_while_a_backlog_waits_for_the_verdict(db, standby, start, fail_over, relay):
    await db.enqueue_each(addresses(50), priority=5)
    await db.enqueue_each(addresses(50), queue="other")
    await stop_replication(db, standby.db)
    await fail_over()

    await start(lease_seconds=600)
    await standby.db.wait_for(await standby.db.enqueue(), "sent")

    assert await standby.db.counts() == {"queued": 100, "sent": 1}


async def test_a_worker_that_came_and_went_unwatched_is_missed(db, standby, start, fail_over, workers, relay):
    await db.execute("SELECT mailer.set_pause('queue', 'default', true, NULL, NULL)")
    await db.enqueue_each(addresses(20))
    survivor = await start()
    await stop_replication(db, standby.db)
    survivor.signal(signal.SIGSTOP)
    await db.execute("DELETE FROM mailer.pause")
    await workers.drain(relay)
    survivor.signal(signal.SIGCONT)
    beats, since = "SELECT count(*) FROM mailer.worker WHERE seen_at > $1", await db.fetchval("SELECT now()")
    await eventually(lambda: db.fetchval(beats, since))
    await db.wait_for(await db.enqueue(), "sent")

    await fail_over()
    await standby.db.execute("DELETE FROM mailer.pause")

    await eventually(standby.db.counts, {"parked": 20})
    assert relay.copies == once_each([*addresses(20), "ann@example.com"])


async def test_coming_back_to_a_primary_that_never_stopped(primary, db, standby, address, start, relay):
    await db.execute("SELECT mailer.set_pause('all', '', true, NULL, NULL)")
    await db.enqueue_each(addresses(200))
    _, late = await start(), await start()
    await stop_replication(db, standby.db)
    await standby.db.execute("SELECT pg_promote()")
    await address.lead_to(standby.url())
    await standby.db.execute("SELECT mailer.set_pause('all', '', false, NULL, NULL)")
    await eventually(standby.db.counts, {"sent": 200})

    late.signal(signal.SIGSTOP)
    await address.lead_to(primary.url())
    await eventually(lambda: db.fetchval("SELECT is_open FROM mailer.last_roll_call"))
    await db.execute("SELECT mailer.set_pause('all', '', false, NULL, NULL)")
    await db.wait_for(await db.enqueue(), "sent")
    late.signal(signal.SIGCONT)

    await eventually(db.counts, {"sent": 201})
    assert relay.copies == once_each([*addresses(200), "ann@example.com"])


async def test_a_connection_that_stays_with_the_former_primary_is_dropped(db, standby, address, start):
    await start()
    await db.wait_for(await db.enqueue(), "sent")
    await stop_replication(db, standby.db)
    await standby.db.execute("SELECT pg_promote()")

    await address.lead_to(standby.url(), cut=False)
    await db.execute(
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE application_name = 'mailer' AND query NOT LIKE '%mailer.exchange%'"""
    )

    await standby.db.wait_for(await standby.db.enqueue(), "sent")
