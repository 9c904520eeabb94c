"""A relay that leaves some mail waiting for a reply delays no other mail."""

import pytest

from tests.relays.backlog import (
    DEFAULT_RETRIES,
    UNFORGIVING,
    after,
    events,
    fill,
    fill_for,
    holdups,
    sent_to,
    to_a_bad_address,
)
from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually


@pytest.mark.parametrize("senders", [1, 50])
@pytest.mark.parametrize("stage", ["rcpt", "kept"])
async def test_a_stalled_domain_stops_no_other_mail(db, any_relay, workers, stage, senders):
    await fill(db, 100, name="early")  # So that all 20 connections are there to stall.
    stall = any_relay.on(stage, STALL, when=sent_to("slow.example"))
    await fill(db, 300, senders=senders, domain="slow.example")
    await fill(db, 100, senders=senders)
    await fill(db, 300, name="late", senders=senders, domain="slow.example")
    worker = workers.start(any_relay, **DEFAULT_RETRIES, **UNFORGIVING)

    await eventually(lambda: any_relay.copies.keys() >= set(addresses(100)))

    assert stall.hits <= 25
    found = await eventually(lambda: holdups(workers))
    assert {(holdup["domain"], holdup["state"]) for holdup in found} == {("slow.example", "stalled")}
    assert events(worker, "domain_stalled")
    stall.release()
    await eventually(db.counts, {"sent": 800})
    assert set(any_relay.copies.values()) == {1}
    await eventually(lambda: holdups(workers), [])


async def test_no_mail_rides_behind_the_dot_of_a_probe(db, relay, workers):
    relay.on("kept", STALL, when=sent_to("slow.example"))
    await fill(db, 300, domain="slow.example")
    await fill(db, 100, name="good")
    workers.start(relay, **DEFAULT_RETRIES)

    await eventually(lambda: relay.copies.keys() >= set(addresses(100, "good")))

    assert {relay.tries(address) for address in addresses(100, "good")} == {1}


@pytest.mark.parametrize("connections", [None, 1, 3])
async def test_a_reset_passes_three_messages_that_stall_at_rcpt(db, any_relay, workers, connections):
    stall = any_relay.on("rcpt", STALL, when=lambda session: "slow" in session.addressees("rcpt")[0])
    for n in range(3):
        await db.enqueue(to_addrs=addresses(5, f"slow{n}."))
    workers.start(any_relay, connections=connections, **DEFAULT_RETRIES, **UNFORGIVING)
    await stall.reached(times=connections or 3)

    await db.wait_for(await db.enqueue(priority=1), "sent")

    stall.release()
    await eventually(db.counts, {"sent": 4})
    assert set(any_relay.copies.values()) == {1}


async def test_a_stall_is_left_alone_while_no_other_mail_waits(db, relay, workers):
    stall = relay.on("rcpt", STALL)
    id = await db.enqueue()
    worker = workers.start(relay, connections=1)
    await eventually(lambda: events(worker, "attempt_stalled"))
    assert await holdups(workers) == []

    stall.release()

    await db.wait_for(id, "sent")
    assert await db.outcomes(id) == ["sent"]


async def test_mail_behind_an_unanswered_dot_goes_on_another_connection(db, relay, workers):
    stall = relay.on("kept", STALL, times=4, when=lambda session: session.unread)
    await fill(db, 200)
    workers.start(relay, connections=8, **DEFAULT_RETRIES)

    await eventually(db.counts, {"sent": 196, "sending": 4})

    assert relay.peak_connections <= 8
    stall.release()
    await eventually(db.counts, {"sent": 200})
    assert relay.copies == once_each(addresses(200))
    assert await db.fetchval("SELECT count(*) FROM mailer.attempts") == 200


async def test_mail_behind_the_dot_moves_when_an_attempt_stalls_a_second_time(db, relay, workers):
    relay.on("rcpt", after(2.6), when=to_a_bad_address)
    relay.on("kept", STALL, when=to_a_bad_address)
    relay.on("kept", after(0.1))
    await fill(db, 1, name="bad", domain="slow.example")
    await fill(db, 900)

    workers.start(relay, **DEFAULT_RETRIES)

    await eventually(db.counts, {"sent": 900, "sending": 1})


async def test_unknown_users_that_are_refused_slowly_stop_no_mail(db, relay, workers):
    relay.on("rcpt", after(2.6, "550 5.1.1 User unknown"), when=to_a_bad_address)
    for count, name in ((12, "bad"), (20, "user"), (3, "bad.late")):
        await fill_for(db, count, name, ["example.com"])

    await workers.drain(relay, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 15, "sent": 20}


async def test_mail_fails_over_from_a_relay_that_goes_on_stalling(db, relay, backup, workers, configure):
    relay.on("mail", STALL)
    await fill(db, 100)

    workers.spawn("run", **configure(main="timeout_seconds = 2.5"))

    await eventually(lambda: len(backup.kept) >= 90, timeout=40)
