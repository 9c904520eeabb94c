import signal

import pytest

from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
async def test_an_idle_worker_says_goodbye(db, relay, workers, number):
    worker = workers.start(relay)
    await db.wait_for(await db.enqueue(), "sent")

    worker.signal(number)

    assert await worker.wait() == 0
    assert relay.sessions[0].commands[-1] == "QUIT"


async def test_shutdown_waits_for_a_final_reply_and_gives_back_the_rest(db, any_relay, workers):
    stall = any_relay.on("kept", STALL)
    await db.enqueue_each(addresses(20))
    worker = workers.start(any_relay, connections=1)
    await stall.reached()

    worker.signal(signal.SIGTERM)
    await eventually(lambda: "stopping" in worker.stderr)
    stall.release()

    assert await worker.wait() == 0
    assert await db.counts() == {"sent": 1, "queued": 19}
    assert await db.fetchval("SELECT sum(attempts) FROM mailer.messages") == 1
    await workers.drain(any_relay)
    assert any_relay.copies == once_each(addresses(20))


async def test_shutdown_does_not_wait_for_a_message_that_is_not_marked(db, any_relay, workers):
    stall = any_relay.on("rcpt", STALL)
    id = await db.enqueue()
    worker = workers.start(any_relay, shutdown_seconds=600)
    await stall.reached()

    assert await worker.stop() == 0

    message = await db.message(id)
    assert (message["status"], message["attempts"]) == ("queued", 0)


async def test_a_final_reply_that_outlasts_shutdown_is_parked(db, any_relay, workers):
    stall = any_relay.on("kept", STALL)
    await db.enqueue_each(addresses(3))
    worker = workers.start(any_relay, connections=1, shutdown_seconds=0.3)
    await stall.reached()

    await worker.stop()

    assert await db.counts() == {"parked": 1, "queued": 2}


async def test_stopping_a_busy_worker_parks_nothing(db, any_relay, workers):
    await db.enqueue_each(addresses(300))
    worker = workers.start(any_relay, connections=4)
    any_relay.on("kept", lambda _: worker.signal(signal.SIGTERM), when=lambda _: len(any_relay.kept) == 50)

    assert await worker.wait() == 0

    assert await db.counts() == {"sent": len(any_relay.kept), "queued": 300 - len(any_relay.kept)}
    await workers.drain(any_relay)
    assert any_relay.copies == once_each(addresses(300))
    assert await db.fetchval("SELECT max(attempts) FROM mailer.messages") == 1
