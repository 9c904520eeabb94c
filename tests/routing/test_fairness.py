from collections import Counter

import pytest

from mailer.policy.lines import Line, QueueOrder
from tests.support.relay import STALL
from tests.support.waiting import eventually


async def fill_queues(db, queues, each):
    """One queue after another, so that age alone would send them in that order."""
    await db.execute(
        """INSERT INTO mailer.outbox (queue, from_addr, to_addrs, subject, text_body)
           SELECT 'q' || q, 'q' || q || '@shop.example', ARRAY['user' || n || '@example.com'], 'Hi', 'Hello!'
           FROM generate_series(1, $1) q, generate_series(1, $2) n ORDER BY q, n""",
        *(queues, each),
    )


@pytest.mark.parametrize(
    "urgent", [{"queue": "q1", "priority": 1}, {"queue": "resets"}], ids=["priority", "queue"]
)
async def test_urgent_mail_passes_a_backlog(db, relay, workers, urgent):
    await fill_queues(db, 1, 2000)
    stall = relay.on("data", STALL, when=lambda _: len(relay.kept) >= 50)
    workers.start(relay, connections=1)
    await stall.reached()
    await db.enqueue(to_addrs=["urgent@example.com"], **urgent)
    stall.release()
    await eventually(lambda: relay.tries("urgent@example.com"))
    place = [mail.offered for mail in relay.begun].index(["urgent@example.com"])
    assert place < 250  # Only mail that was claimed already, or with it, goes first.


async def test_more_queues_than_a_claim_holds_take_turns(db, relay, workers):
    await fill_queues(db, 40, 10)
    await workers.drain(relay, connections=1)
    senders = [mail.sender for mail in relay.kept]
    assert len(senders) == 400
    assert len(set(senders[:80])) == 40
    assert max(Counter(senders[:120]).values()) <= 5


def test_queues_that_keep_emptying_do_not_shut_out_a_backlog():
    turns, served = QueueOrder(), []
    for _ in range(9):
        waiting = [queue for queue in ("a", "b") if queue not in served[-1:]] + ["backlog"]
        lines, _ = turns.arrange([Line(queue, "", 0, 0) for queue in waiting], 1)
        served.append(lines[0].queue)
        turns.served(served[-1:])
    assert Counter(served) == {"a": 3, "b": 3, "backlog": 3}
