"""A message that kills its worker, or cannot be loaded, fails by itself."""

from tests.relays.backlog import fill
from tests.support.ledger import addresses, once_each
from tests.support.waiting import eventually

LARGE = "Large enough to be loaded by itself. " * 20_000


async def test_a_message_that_kills_each_worker_is_tried_alone_and_fails(db, relay, workers):
    started, company = [], []

    async def kill(_):
        company.append(await db.fetchval("SELECT count(*) FROM mailer.pending WHERE token IS NOT NULL") - 1)
        started[-1].kill()

    async def keep_a_worker_running():
        if not started or started[-1].exit_code is not None:
            await fill(db, 30, name=f"user{len(started)}.")
            started.append(workers.start(relay, lease_seconds=1))
        return not await db.fetchval("SELECT count(*) FROM mailer.pending")

    relay.on("rcpt", kill, to="poison@example.com")
    id = await db.enqueue(to_addrs=["poison@example.com"])

    await eventually(keep_a_worker_running, timeout=90)

    message = await db.message(id)
    assert (message["status"], message["cause"]) == ("failed", "worker lost")
    assert "5 times in a row" in message["last_reply"]
    assert company[2:] == [0, 0, 0]
    counts = await db.counts()
    assert counts["failed"] == 1 and counts.get("parked", 0) <= sum(company)
    assert set(relay.copies.values()) == {1}


async def test_a_message_that_cannot_be_loaded_is_counted_and_fails(db, relay, workers):
    await db.execute("""
        ALTER FUNCTION mailer.load RENAME TO real_load;
        CREATE FUNCTION mailer.load(claim uuid) RETURNS SETOF mailer.content LANGUAGE sql
        AS $$ SELECT c.* FROM mailer.real_load(claim) c
              WHERE pg_sleep((c.subject = 'Slow')::integer * 60) IS NOT NULL $$""")
    await db.execute(f"ALTER DATABASE {db.url.rpartition('/')[2]} SET statement_timeout = 1000")
    id = await db.enqueue(subject="Slow", text_body=LARGE)
    await db.enqueue_each(addresses(3), text_body=LARGE)

    workers.start(relay)

    message = await db.wait_for(id, "failed")
    assert (message["cause"], message["attempts"]) == ("not loaded", 5)
    assert "statement timeout" in message["last_reply"]
    assert relay.copies == once_each(addresses(3))
