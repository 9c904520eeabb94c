"""Content is erased, then history, and never while somebody must still decide."""

from tests.support.relay import HANG_UP
from tests.support.waiting import eventually
from tests.support.workers import SLOW_RETRIES

NOTHING = {"keep_content_seconds": 0, "keep_history_seconds": 0}


async def ids(db, where="true"):
    return [row[0] for row in await db.fetch(f"SELECT id FROM mailer.outbox WHERE {where} ORDER BY id")]


async def cancelled(db, count):
    await db.execute(f"""
        INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
        SELECT 'hi@shop.example', ARRAY['ann@example.com'], 'Hi' FROM generate_series(1, {count});
        SELECT mailer.act('cancel', array_agg(id), 'not needed') FROM mailer.outbox
    """)


async def test_a_running_worker_erases_content_and_keeps_the_history(db, relay, workers):
    attachments = [{"filename": "a.txt", "content": "aGk="}]
    sent = await db.enqueue(html_body="<p>Hi", headers={"X-Order": "1"}, attachments=attachments)
    await db.enqueue(raw=b"Subject: Hi\r\n\r\nHi\r\n")

    workers.start(relay, keep_content_seconds=0.1)

    await eventually(lambda: ids(db, "num_nonnulls(text_body, html_body, headers, attachments, raw) > 0"), [])
    assert await db.counts() == {"sent": 2}
    assert await db.outcomes(sent) == ["sent"]


async def test_the_defaults_keep_content_for_a_week_and_history_for_90_days(db, relay, workers):
    await cancelled(db, 4)
    await db.execute(
        "UPDATE mailer.summary SET changed_at = now() - (ARRAY[6, 8, 89, 91])[id] * interval '1d'"
    )

    await workers.drain(relay)

    assert await ids(db) == [1, 2, 3]
    assert await ids(db, "text_body IS NOT NULL") == [1]


async def test_unfinished_and_undecided_mail_is_kept_whole(db, relay, workers):
    relay.on("rcpt", "550 5.1.1 Unknown", to="gone@example.com")
    relay.on("rcpt", "450 4.2.0 Busy", to="busy@example.com")
    relay.on("kept", HANG_UP, to="doubt@example.com")
    failed, parked, waiting, _ = await db.enqueue_each(
        [f"{name}@example.com" for name in ("gone", "doubt", "busy", "ann")]
    )
    partial = await db.enqueue(to_addrs=["ann@example.com", "gone@example.com"])

    await workers.drain(relay, connections=5, messages_per_connection=1, **NOTHING | SLOW_RETRIES)
    assert await ids(db) == await ids(db, "text_body IS NOT NULL") == [failed, parked, waiting, partial]

    await db.fetch("SELECT mailer.discard(id, 'no such person') FROM unnest($1::int[]) id", [failed, partial])
    await db.fetch("SELECT mailer.confirm($1, 'in the log')", parked)
    await workers.drain(relay, **NOTHING)
    assert await ids(db) == [waiting]


async def test_a_batch_is_bounded_and_a_drain_leaves_nothing_behind(db, relay, workers):
    await cancelled(db, 700)
    assert await db.prune(content=0, history=1000, most=10) == {"erased": 10, "deleted": 0, "more": True}
    assert len(await ids(db, "text_body IS NULL")) == 10

    await workers.drain(relay, **NOTHING)

    for table in ("outbox", "recipient", "summary", "attempt", "action"):
        assert await db.fetchval(f"SELECT count(*) FROM mailer.{table}") == 0


async def test_an_open_delete_of_more_than_a_batch_does_not_block_pruning(db, relay, workers):
    await cancelled(db, 300)
    async with db.connect() as application, application.transaction():
        await application.execute("DELETE FROM mailer.outbox WHERE id <= 250")

        await workers.drain(relay, **NOTHING)

        assert await ids(db) == list(range(1, 251))


async def test_a_slow_batch_ends_early_and_says_that_there_is_more(db):
    await cancelled(db, 3)
    await db.execute("""
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(1); RETURN OLD; END';
        CREATE TRIGGER slow BEFORE DELETE ON mailer.outbox FOR EACH ROW EXECUTE FUNCTION slow()
    """)

    assert await db.prune(content=0, history=0, most=200) == {"erased": 0, "deleted": 1, "more": True}
    assert len(await ids(db)) == 2
