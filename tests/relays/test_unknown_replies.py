"""A 5xx is judged by how much mail it refuses, where its words do not say whose trouble it is."""

from time import monotonic

import pytest

from tests.relays.backlog import DEFAULT_RETRIES, UNFORGIVING, events, fill, holdups, sent_by
from tests.support.ledger import addresses, once_each
from tests.support.waiting import eventually

STAGES = ["mail", "rcpt", "dot"]
OURS = [
    ("mail", "550 Access denied - Invalid HELO name (See RFC2821 4.1.1.1)"),
    ("mail", "550 This account has no permission to send"),
    ("rcpt", "504 5.5.2 <web1>: Helo command rejected: need fully-qualified hostname"),
    ("rcpt", "550 Your IP 203.0.113.9 is on a blocklist"),
    ("dot", "550 5.2.251 Sender throttled due to continuous mailbox full errors"),
    ("dot", "554 Transaction failed: Configuration set 'shop' does not exist"),
]


def made_up(session):
    transaction = session.transactions[-1]
    return (
        f"550 Verboten: <{transaction.sender}> {' '.join(transaction.offered)} id={len(session.relay.begun)}x"
    )


async def failed(db):
    return (await db.counts()).get("failed", 0)


@pytest.mark.parametrize(("stage", "reply"), OURS)
async def test_a_refusal_of_our_client_or_account_fails_over(
    db, relay, backup, workers, configure, stage, reply
):
    relay.on(stage, reply)
    await fill(db, 200)

    worker = await workers.command("run", "--drain", **configure())

    assert worker.exit_code == 0
    assert backup.copies == once_each(addresses(200))
    assert events(worker, "sender_held")


@pytest.mark.parametrize("senders", [1, 3, 200])
@pytest.mark.parametrize("stage", STAGES)
async def test_made_up_words_fail_a_few_and_the_rest_fail_over(
    db, relay, backup, workers, configure, stage, senders
):
    relay.on(stage, made_up)
    await fill(db, 200, senders=senders)

    worker = await workers.command("run", "--drain", **configure(), **DEFAULT_RETRIES)

    assert worker.exit_code == 0
    assert await db.counts() == {"failed": 4, "sent": 196}
    assert len(backup.kept) == len(backup.copies) == 196


@pytest.mark.parametrize("stage", STAGES)
async def test_made_up_words_in_mid_flow_hold_mail_until_they_stop(db, any_relay, workers, sentry, stage):
    refusal = any_relay.on(stage, made_up, when=lambda _: len(any_relay.kept) >= 100)
    await fill(db, 300)
    workers.start(any_relay, sentry_dsn=sentry.dsn, **UNFORGIVING)

    await refusal.reached(times=60)
    [holdup] = await holdups(workers)
    assert (holdup["state"], holdup["reply"][:12]) == ("held", "550 Verboten")
    await eventually(lambda: "Mail is held" in sentry.text)
    refusal.release()

    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.pending"), 0)
    assert 0 < await failed(db) <= 8
    assert len(any_relay.kept) == len(any_relay.copies) == 300 - await failed(db)


@pytest.mark.parametrize("senders", [1, 200])
async def test_each_new_worker_does_not_fail_a_few_more(db, relay, workers, senders):
    relay.on("rcpt", made_up)
    await fill(db, 200, senders=senders)

    for _ in range(4):
        await workers.drain(relay, exit_code=1, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 4, "queued": 196}


@pytest.mark.parametrize("stage", STAGES)
async def test_one_message_that_alone_gets_them_fails_and_holds_nobody(db, any_relay, workers, stage):
    any_relay.on(stage, made_up, when=sent_by("odd"))
    await fill(db, 1, name="odd")
    await fill(db, 20)

    worker = await workers.drain(any_relay, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 1, "sent": 20}
    assert len(any_relay.begun) == 21
    assert "held" not in worker.stderr


@pytest.mark.parametrize("stage", ["rcpt", "dot"])
async def test_they_fail_once_the_senders_other_mail_is_accepted(db, any_relay, workers, stage):
    any_relay.on(stage, made_up, when=lambda session: "user" in session.addressees("rcpt")[0])
    await fill(db, 60)
    worker = workers.start(any_relay, **DEFAULT_RETRIES)
    await eventually(lambda: events(worker, "sender_held"))
    await eventually(lambda: failed(db), 4)

    await db.enqueue(from_addr="user0@shop.example")

    await eventually(db.counts, {"failed": 60, "sent": 1})
    assert events(worker, "hold_lifted")


async def test_a_rate_limit_in_unknown_words_fails_little_mail(db, relay, workers):
    def is_too_fast(_):
        if len(recent := [at for at in let_through if at > monotonic() - 0.5]) < 50:
            let_through.append(monotonic())
        return len(recent) >= 50

    let_through = []
    relay.on("rcpt", made_up, when=is_too_fast)
    await fill(db, 300)
    workers.start(relay, **DEFAULT_RETRIES)

    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.pending"), 0, timeout=60)

    assert await failed(db) <= 30


async def test_scattered_refusals_all_fail(db, any_relay, workers):
    bad = set(addresses(300)[:-1:3])
    any_relay.on("rcpt", made_up, when=lambda session: session.addressees("rcpt")[0] in bad)
    await fill(db, 300)

    await workers.drain(any_relay, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 100, "sent": 200}


async def test_other_senders_mail_does_not_make_a_refused_senders_fail(db, relay, workers):
    relay.on("rcpt", made_up, when=sent_by("odd"))
    for _ in range(5):
        await fill(db, 20, name="odd")
        await fill(db, 20)

    await workers.drain(relay, exit_code=1, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 4, "queued": 96, "sent": 100}


@pytest.mark.parametrize(
    "reply",
    [
        "550 5.1.1 User unknown",
        "550 Requested action not taken: mailbox unavailable",
        "550 5.7.1 RESOLVER.RST.AuthRequired; authentication required",
    ],
)
async def test_41_bad_recipients_in_a_row_cost_41_attempts(db, any_relay, workers, reply):
    any_relay.on("rcpt", reply)
    await fill(db, 41)

    await workers.drain(any_relay, **DEFAULT_RETRIES)

    assert await db.counts() == {"failed": 41}
    assert len(any_relay.begun) == 41


async def test_a_reply_that_quotes_the_subject_is_not_taken_at_its_word(db, relay, workers):
    relay.on("dot", '554 5.7.1 Rejected: "Slow down"')
    id = await db.enqueue(subject="Slow down")

    await workers.drain(relay, **DEFAULT_RETRIES)

    assert await db.outcomes(id) == ["failed"]


async def test_a_message_that_alone_is_told_to_slow_down_fails_in_the_end(db, relay, workers):
    relay.on("dot", "554 5.7.1 We do not like the words slow down")
    id = await db.enqueue(text_body="Do slow down.")
    worker = workers.start(relay)

    assert (await db.wait_for(id, "failed"))["cause"] == "only this message is refused"
    await eventually(lambda: events(worker, "hold_lifted"))
    await eventually(lambda: holdups(workers), [])


async def test_a_hold_with_no_mail_left_ends(db, relay, workers):
    relay.on("mail", made_up)
    await fill(db, 20)
    worker = workers.start(relay)
    await eventually(lambda: holdups(workers))

    await db.execute("DELETE FROM mailer.outbox")

    await eventually(lambda: events(worker, "hold_lifted"), timeout=40)
    await eventually(lambda: holdups(workers), [])
    id = await db.enqueue(from_addr="user0@shop.example")
    await eventually(lambda: events(worker, "sender_held")[1:])  # The reply itself is not forgotten.
    assert await db.status(id) != "failed"


async def test_the_log_has_a_holds_reply_without_what_it_quotes(db, relay, workers):
    relay.on("dot", "554 Verboten: 'Your diagnosis' at https://x.test/s3cr3t for patient@example.com, benign")
    await db.enqueue_each(addresses(20), subject="Your diagnosis", text_body="It is benign.")

    worker = await workers.drain(relay, exit_code=1, **DEFAULT_RETRIES)

    assert [line["reply"] for line in events(worker, "sender_held")] == ["554 Verboten: … at … for …"]
