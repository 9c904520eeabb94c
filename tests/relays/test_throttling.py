"""A relay that says to slow down, or runs out of connections, costs no attempt."""

import asyncio
from time import monotonic

import pytest

from tests.relays.backlog import TOO_FAST, UNFORGIVING, assert_all_go_at_no_cost, fill
from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually

CROWDED = "421 4.7.0 Too many connections"


@pytest.mark.parametrize("stage", ["mail", "rcpt", "dot"])
async def test_drain_waits_out_throttling(db, any_relay, workers, stage):
    throttle = any_relay.on(stage, TOO_FAST, times=3, when=lambda _: len(any_relay.kept) >= 7)
    await fill(db, 10)

    await workers.drain(any_relay, connections=2, retry_min_seconds=0.3, retry_max_seconds=0.3, **UNFORGIVING)

    assert throttle.hits == 3
    await assert_all_go_at_no_cost(db, any_relay, 10)


@pytest.mark.parametrize("reply", [TOO_FAST, "421 4.3.2 Closing"])
async def test_a_relay_that_never_relents_is_spared_and_reported(db, any_relay, workers, sentry, reply):
    any_relay.on("mail", reply)
    await fill(db, 500)

    await workers.drain(any_relay, exit_code=1, sentry_dsn=sentry.dsn)

    assert len(any_relay.begun) < 100
    assert await db.counts() == {"queued": 500}
    assert [event["tags"]["alert"] for event in sentry.events] == ["held"]


async def test_refused_connections_are_opened_later_though_the_first_is_busy(db, any_relay, workers):
    crowded = any_relay.on("connect", CROWDED, when=lambda session: session.number > 1)
    stall = any_relay.on("data", STALL)
    await fill(db, 20)

    worker = workers.start(any_relay, retry_min_seconds=0.5, retry_max_seconds=0.5, **UNFORGIVING)
    await crowded.reached(times=5)
    crowded.release()
    await stall.reached(times=3)
    stall.release()

    await assert_all_go_at_no_cost(db, any_relay, 20)
    assert "relay_held" not in worker.stderr


async def test_mail_goes_after_a_throttled_and_crowded_relay_fell_idle(db, any_relay, workers):
    crowded = any_relay.on("connect", CROWDED, when=lambda _: any_relay.open_connections > 1)
    stall = any_relay.on("data", STALL)
    any_relay.on("dot", TOO_FAST, times=1)
    await fill(db, 3)
    workers.start(any_relay, idle_seconds=0.2)
    await crowded.reached()
    stall.release()
    await eventually(db.counts, {"sent": 3})
    await eventually(lambda: any_relay.open_connections, 0)

    await db.wait_for(await db.enqueue(), "sent")


@pytest.mark.parametrize("goodbye", ["421 4.4.2 Idle timeout", "451 4.4.2 Timeout waiting for data"])
async def test_a_connection_that_timed_out_unnoticed_costs_nothing(db, any_relay, workers, goodbye):
    any_relay.on("mail", goodbye, when=lambda session: len(session.transactions) > 2)
    await fill(db, 30)

    await workers.drain(any_relay, **UNFORGIVING)

    await assert_all_go_at_no_cost(db, any_relay, 30)


async def test_drain_waits_for_a_connection_that_is_slow_to_come_free(db, any_relay, workers):
    async def refuse_slowly(_):
        await asyncio.sleep(0.7)
        return "550 5.1.1 No such user"

    any_relay.on("rcpt", refuse_slowly, times=1)
    any_relay.on("rset", lambda _: asyncio.sleep(1.5))
    await fill(db, 4)

    await workers.drain(any_relay, connections=1)

    assert any_relay.copies == once_each(addresses(4)[1:])


async def test_a_relay_with_a_rate_is_really_slowed_and_then_fully_used(db, any_relay, workers):
    def over_the_rate(_):
        return sum(at > monotonic() - 0.1 for at in accepted) >= 5

    accepted = []
    throttle = any_relay.on("mail", TOO_FAST, when=over_the_rate)
    any_relay.on("mail", lambda _: accepted.append(monotonic()))
    await fill(db, 500)

    workers.start(any_relay, **UNFORGIVING)
    await eventually(lambda: len(any_relay.kept) >= 60)
    assert 0 < throttle.hits < 30
    throttle.release()
    stall = any_relay.on("data", STALL, when=lambda _: len(any_relay.kept) >= 400)
    await stall.reached(times=3)
    stall.release()

    await assert_all_go_at_no_cost(db, any_relay, 500)
