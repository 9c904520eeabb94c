"""When an idempotency key is free again, and what counts as a repeat."""

import asyncio

import asyncpg
import pytest

from tests.benchmarks.seeding import forget_statistics, seed
from tests.support.database import enqueue
from tests.support.relay import HANG_UP
from tests.support.waiting import eventually

ANN, BOB = "ann@example.com", "bob@example.com"
ENQUEUE = (
    """SELECT mailer.enqueue('hi@shop.example', $1, 'Hi', 'Hi', bcc_addrs => $2, idempotency_key => 'k')"""
)
INSERT = """INSERT INTO mailer.outbox (from_addr, to_addrs, bcc_addrs, text_body, idempotency_key)
    VALUES ('hi@shop.example', $1, $2, 'Hi', 'k') {} RETURNING id"""
WAYS = {
    "enqueue": ENQUEUE,
    "insert": INSERT.format(""),
    "do nothing": INSERT.format("ON CONFLICT DO NOTHING"),
}
each_way = pytest.mark.parametrize("statement", WAYS.values(), ids=WAYS)
HOLDERS = "SELECT array_agg(id) FROM mailer.messages WHERE idempotency_key = 'k'"
REUSED = "SELECT array_agg(outbox_id) FROM mailer.actions WHERE action = 'key_reused'"
WAITING = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock'"""
# What an action that revives mail does, with the lock that each one takes.
REVIVE = """SELECT mailer.lock_message(1); UPDATE mailer.recipient SET status = 'queued';
    SELECT mailer.reconcile(o) FROM mailer.outbox o"""


async def cancelled(db, **columns):
    id = await db.enqueue(idempotency_key="k", **columns)
    await db.execute("SELECT mailer.cancel($1, 'a typo')", id)
    return id


@each_way
async def test_cancelled_mail_keeps_its_key_until_a_new_message_takes_it(db, relay, workers, statement):
    dead = await cancelled(db)
    assert await db.fetchval(HOLDERS) == [dead]

    new = await db.fetchval(statement, [BOB], None)

    await workers.drain(relay)
    assert relay.copies == {BOB: 1}
    assert (await db.fetchval(HOLDERS), await db.fetchval(REUSED)) == ([new], [dead])
    assert await db.status(dead) == "cancelled"


async def test_expired_mail_frees_its_key_even_once_its_content_is_erased(db, relay, workers):
    await db.execute("""SELECT mailer.enqueue('hi@shop.example', '{ann@example.com}', 'Hi', 'Hi',
                                              expires_at => now(), idempotency_key => 'k')""")
    await workers.drain(relay)
    assert await db.counts() == {"expired": 1}
    assert (await db.prune(content=0, history=None, most=9))["erased"] == 1

    await db.fetchval(ENQUEUE, [ANN], None)

    assert await db.counts() == {"expired": 1, "queued": 1}


async def test_mail_that_may_have_arrived_keeps_its_key(db, relay, workers):
    relay.on("kept", HANG_UP)
    id = await db.enqueue(idempotency_key="k")
    await workers.drain(relay)
    await db.execute("SELECT mailer.resend_anyway($1, 'why'), mailer.cancel($1, 'why')", id)
    assert await db.status(id) == "cancelled"

    assert await db.fetchval(ENQUEUE, [ANN], None) == id


async def test_mail_that_somebody_got_keeps_its_key(db, relay, workers):
    await db.execute("INSERT INTO mailer.suppressions (address) VALUES ($1)", BOB)
    id = await db.fetchval(ENQUEUE, [ANN, BOB], None)
    await workers.drain(relay)
    assert await db.status(id) == "partial"

    assert await db.fetchval(ENQUEUE, [ANN, BOB], None) == id


async def test_one_statement_that_repeats_a_key_makes_one_message(db):
    dead = await cancelled(db)
    await db.execute("""INSERT INTO mailer.outbox (from_addr, to_addrs, text_body, idempotency_key)
        SELECT 'a@b.example', '{c@d.example}', 'Hi', 'k' FROM generate_series(1, 3) ON CONFLICT DO NOTHING""")

    assert await db.counts() == {"cancelled": 1, "queued": 1}
    assert await db.fetchval(REUSED) == [dead]


@each_way
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
async def test_concurrent_inserts_of_a_free_key_make_one_message(db, statement, ending):
    dead = await cancelled(db)
    async with db.connect() as first:
        await first.execute("BEGIN")
        await enqueue(first, idempotency_key="k")
        others = asyncio.gather(
            *(db.fetchval(statement, [ANN], None) for _ in range(4)), return_exceptions=True
        )
        await eventually(lambda: db.fetchval(WAITING), 4)
        await first.execute(ending)
    results = await others

    [holder] = await db.fetchval(HOLDERS)
    assert await db.counts() == {"cancelled": 1, "queued": 1}
    assert await db.fetchval(REUSED) == [dead]
    if statement == ENQUEUE:
        assert results == [holder] * 4
    else:
        assert results.count(holder) == (ending == "ROLLBACK")
        assert all(each in (holder, None) or each.sqlstate == "23505" for each in results)


async def test_a_message_that_is_revived_meanwhile_keeps_its_key(db):
    id = await cancelled(db)
    async with db.connect() as reviving, reviving.transaction():
        await reviving.execute(REVIVE)
        repeat = asyncio.create_task(db.fetchval(ENQUEUE, [ANN], None))
        await eventually(lambda: db.fetchval(WAITING), 1)

    assert await repeat == id
    assert await db.counts() == {"queued": 1}


async def test_an_old_snapshot_cannot_take_a_revived_messages_key(db):
    await cancelled(db)
    async with db.connect() as stale:
        await stale.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        await db.execute(REVIVE)
        with pytest.raises(asyncpg.SerializationError):
            await stale.fetchval(ENQUEUE, [ANN], None)


async def test_a_key_cannot_be_freed_by_hand(db):
    await cancelled(db)
    with pytest.raises(asyncpg.FeatureNotSupportedError):
        await db.execute("UPDATE mailer.outbox SET idempotency_key = NULL")


async def test_a_repeat_must_be_for_the_same_recipients(db):
    id = await db.fetchval(ENQUEUE, [ANN, "bob@bücher.example", "no address"], None)
    same = (
        ["No Address ", " Bob <BOB@xn--bcher-kva.example>", "", None],
        ['"Lee, Ann" <Ann@Example.com>', ANN],
    )
    assert await db.fetchval(ENQUEUE, *same) == id

    for to, bcc in (([ANN], None), (same[0], [ANN, BOB]), ([ANN, "bob@bücher.example", "nor this"], None)):
        with pytest.raises(asyncpg.UniqueViolationError, match=f"message {id}, which has other") as refused:
            await db.fetchval(ENQUEUE, to, bcc)
        assert "@" not in str(refused.value.as_dict())
    assert await db.counts() == {"queued": 1}


async def test_enqueue_reports_a_conflict_in_an_index_of_the_users(db):
    await db.execute("CREATE UNIQUE INDEX ON mailer.outbox (subject)")
    await db.enqueue(subject="Hi")
    with pytest.raises(asyncpg.UniqueViolationError, match="not by its idempotency_key"):
        await db.fetchval(ENQUEUE, [ANN], None)


async def test_a_new_key_reads_no_other_mail_while_the_statistics_say_empty(db):
    async with db.connect() as connection:
        await seed(connection, finished=200, waiting=0)
    await forget_statistics(db)
    async with db.connect() as connection, connection.transaction():
        await connection.fetchval(ENQUEUE, [ANN], None)
        read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'outbox'"
        assert await connection.fetchval(read) == 0


async def test_a_cancelled_message_frees_its_key_though_another_recipient_had_failed(db, relay, workers):
    relay.on("rcpt", "451 4.2.0 Greylisted", to="ann@example.com")
    relay.on("rcpt", "550 5.1.1 No such user", to="bob@example.com")
    columns = {"to_addrs": ["ann@example.com", "bob@example.com"], "idempotency_key": "k"}
    first = await db.enqueue(**columns)
    await workers.drain(relay, retry_min_seconds=600, retry_max_seconds=600)
    await db.execute("SELECT mailer.cancel($1, 'wrong price')", first)

    assert await db.enqueue(**columns) != first
    with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError, match="a later message has its"):
        await db.execute("SELECT mailer.retry($1, 'the mailbox is there now')", first)
