"""Rate limits, judged by what the relay saw."""

import asyncio
import time

import pytest

from tests.relays.backlog import fill
from tests.support.database import claim_request
from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually


@pytest.fixture
def limit_news(tmp_path):
    def settings(rate_limit):
        path = tmp_path / "mailer.toml"
        path.write_text(f'[queues.news]\nrate_limit = "{rate_limit}"\n')
        return {"config": path}

    return settings


async def a_day_passes(db):
    await db.execute("UPDATE mailer.usage SET until = until - interval '25 hours'")


async def counted(db):
    return await db.fetchval("SELECT sum(used) FROM mailer.usage")


async def test_three_workers_keep_one_pace_though_one_is_killed(db, relay, workers):
    times = []
    relay.on("mail", lambda _: times.append(time.monotonic()))
    killed, *_ = started = [workers.start(relay, rate_limit="40/s") for _ in range(3)]
    await eventually(lambda: all("worker_started" in worker.stderr for worker in started))
    began = time.monotonic()
    await fill(db, 500)
    await eventually(lambda: len(times) >= 40)
    killed.kill()
    await eventually(lambda: len(times) >= 100)

    assert all(number <= 40 * (at - began) + 2 for number, at in enumerate(times))
    # A stalled machine can bunch up one message for each of the nine connections.
    assert all(later - at >= 1 for at, later in zip(times, times[40 + 9 :], strict=False))
    assert set(relay.copies.values()) == {1}


async def test_a_daily_limit_is_exact_over_workers_and_restarts(db, relay, workers):
    await fill(db, 300)
    stall = relay.on("data", STALL, when=lambda _: len(relay.kept) >= 40)
    first = workers.start(relay, rate_limit="200/d")
    await stall.reached(3)
    assert await first.stop() == 0
    assert await counted(db) == len(relay.kept)
    stall.release()

    await asyncio.gather(*(workers.drain(relay, rate_limit="200/d", exit_code=1) for _ in range(3)))
    assert await db.counts() == {"sent": 200, "queued": 100}
    assert len(relay.kept) == 200

    await a_day_passes(db)
    await workers.drain(relay, rate_limit="200/d")
    assert relay.copies == once_each(addresses(300))


async def test_a_kill_forgets_nothing_of_a_daily_limit(db, relay, workers):
    await fill(db, 300)
    stall = relay.on("data", STALL, when=lambda _: len(relay.kept) >= 20)
    first = workers.start(relay, rate_limit="200/d")
    await stall.reached(3)
    first.kill()
    stall.release()

    await workers.drain(relay, rate_limit="200/d", exit_code=1)
    assert await counted(db) == 200
    assert 100 < len(relay.kept) < 200


async def test_a_queue_whose_quota_is_used_up_is_shown_and_stops_no_other(db, relay, workers, limit_news):
    await db.enqueue_each(addresses(5, "reader"), queue="news")
    worker = workers.start(relay, **limit_news("3/d"))
    await eventually(db.counts, {"sent": 3, "queued": 2})
    await db.wait_for(await db.enqueue(), "sent")

    async def status():
        return " ".join((await workers.command("status")).stdout.split())

    async def is_shown():
        return "the rate limit of queue news is used up" in await status()

    await eventually(is_shown)
    assert [line["queue"] for line in worker.logs if line["event"] == "rate_limit_used_up"] == ["news"]
    await db.enqueue()
    await worker.stop()
    await workers.drain(relay, exit_code=1, **limit_news("3/d"))
    assert await db.counts() == {"sent": 5, "queued": 2}


@pytest.mark.parametrize("rate_limit", [None, "1000/s"])
async def test_a_slow_queue_does_not_slow_another(db, relay, workers, limit_news, rate_limit):
    await db.enqueue_each(addresses(5, "reader"), queue="news", priority=9)
    await fill(db, 200)
    workers.start(relay, rate_limit=rate_limit, **limit_news("1/m"))
    await eventually(db.counts, {"sent": 201, "queued": 4})
    assert relay.copies == once_each([*addresses(200), "reader0@example.com"])


@pytest.mark.parametrize("queue", ["default", "resets"])
async def test_urgent_mail_goes_next(db, relay, workers, queue):
    await fill(db, 100)
    workers.start(relay, rate_limit="5/s")
    await eventually(lambda: len(relay.kept) >= 2)
    urgent = await db.enqueue(queue=queue, priority=1)
    claimed = await db.fetchval("SELECT count(*) FROM mailer.messages WHERE status <> 'queued'")
    await db.wait_for(urgent, "sent")
    # One more claim may have been under way.
    assert [mail.offered for mail in relay.begun].index(["ann@example.com"]) <= claimed + 1


async def test_recipients_are_counted_and_a_message_that_does_not_fit_goes_in_parts(db, relay, workers):
    await db.enqueue(to_addrs=addresses(2, "to"), bcc_addrs=addresses(1, "bcc"))
    large = await db.enqueue(to_addrs=addresses(9))
    for exit_code in (1, 1, 0):
        await workers.drain(relay, rate_limit="5/d", connections=1, max_attempts=1, exit_code=exit_code)
        await a_day_passes(db)
    assert [len(mail.recipients) for mail in relay.kept] == [3, 2, 5, 2]
    assert set(relay.copies.values()) == {1}
    assert await db.status(large) == "sent"


async def test_a_message_takes_a_beat_of_the_pace_for_each_recipient(db, relay, workers):
    times = []
    relay.on("mail", lambda _: times.append(time.monotonic()))
    await db.enqueue(to_addrs=addresses(30))
    await db.enqueue()
    await workers.drain(relay, rate_limit=" 20 per Second\n")
    assert [len(mail.recipients) for mail in relay.kept] == [30, 1]
    assert times[1] - times[0] > 1


async def test_with_no_limit_none_of_this_runs(db, relay, workers):
    await db.execute("DROP TABLE mailer.pace, mailer.usage, mailer.connection_share")
    await fill(db, 50)
    worker = await workers.drain(relay)
    assert await db.counts() == {"sent": 50}
    assert "database_unavailable" not in worker.stderr


@pytest.mark.parametrize("setting", [{"rate_limit": "14"}, {"max_connections": 0}])
async def test_a_bad_limit_is_named(relay, workers, setting):
    worker = workers.start(relay, **setting)
    assert await worker.wait() != 0
    assert f"MAILER_{next(iter(setting)).upper()}" in worker.stderr


async def test_a_worker_that_stops_reading_its_claim_does_not_hold_up_the_others(db, relay, workers):
    await db.enqueue_each(addresses(40), text_body="Hello! " * 35_000)
    await db.execute("INSERT INTO mailer.setting VALUES ('rate_limit', 'relay', 'default', '[[100, 86400]]')")
    claim = f"SELECT * FROM mailer.claim('{await claim_request(db, 40)}')"
    blocked = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
    async with db.connect() as frozen:
        frozen._transport.pause_reading()
        claiming = asyncio.create_task(frozen.execute(claim))
        try:
            await eventually(lambda: db.fetchval(blocked))
            await workers.drain(relay, rate_limit="100/d")
        finally:
            claiming.cancel()
            frozen.terminate()
    assert relay.copies == once_each(addresses(40))
