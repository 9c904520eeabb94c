import asyncio
import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import asyncpg
import pytest

from tests.support.ledger import addresses
from tests.support.relay import HANG_UP, STALL
from tests.support.reports import report
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
ALL = ["sent", "failed", "parked", "expired", "cancelled", "discarded", "delivered", "bounced", "complained"]
ANN = "ann@example.com"


async def subscribe(db, reader="app", outcomes=ALL, queue=None):
    await db.execute("SELECT mailer.subscribe($1, $2, $3)", reader, outcomes, queue)


async def take(db, reader="app", most=1000):
    rows = await db.fetch("SELECT address, outcome FROM mailer.take_outcomes($1, $2)", reader, most)
    return [tuple(row) for row in rows]


async def cancelled(db, *recipients, **columns):
    id = await db.enqueue(to_addrs=list(recipients), **columns)
    await db.execute("SELECT mailer.cancel($1, 'no need')", id)
    return id


async def test_a_row_tells_all_that_the_application_needs(db, relay, workers):
    await subscribe(db, outcomes=None)
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    own = {"queue": "billing", "tag": "invoice", "metadata": '{"order": 7}', "idempotency_key": "k"}
    id = await db.enqueue(to_addrs=[ANN, "Gone <gone@example.com>"], **own)
    await workers.drain(relay)

    [row] = await db.fetch("SELECT * FROM mailer.take_outcomes('app')")
    assert dict(row) == own | {
        "outbox_id": id,
        "address": "gone@example.com",
        "outcome": "failed",
        "cause": "unknown user",
        "reply": "550 5.1.1 No such user",
        "at": (await db.message(id))["finished_at"],
    }
    assert await take(db) == []


async def test_each_change_is_one_row_in_order_and_a_deferral_is_none(db, relay, workers):
    await subscribe(db)
    relay.on("rcpt", "451 4.2.0 Later", times=2)
    relay.on("kept", HANG_UP, times=2)
    id = await db.enqueue()
    workers.start(relay)
    await db.wait_for(id, "parked")
    await db.execute("SELECT mailer.resend_anyway($1, 'why')", id)
    await db.wait_for(id, "parked")
    await db.execute("SELECT mailer.discard($1, 'why')", id)
    for mail in relay.kept:
        await db.execute("SELECT mailer.record_acceptance($1, 'a log')", mail.token)
    assert await take(db) == [(ANN, "parked"), (ANN, "parked"), (ANN, "discarded"), (ANN, "sent")]


async def test_expired_and_suppressed_mail_is_heard_of_with_the_key_that_it_had(db, relay, workers):
    await subscribe(db, outcomes=None)
    await db.execute("INSERT INTO mailer.suppressions (address) VALUES ('bob@example.com')")
    await db.enqueue(expires_at=datetime.now(UTC) - timedelta(seconds=1), idempotency_key="a")
    await db.enqueue(to_addrs=["bob@example.com"], idempotency_key="b")
    await workers.drain(relay)
    await db.enqueue(idempotency_key="a")
    rows = await db.fetch(
        "SELECT idempotency_key, outcome, cause FROM mailer.take_outcomes('app') ORDER BY 1"
    )
    assert list(map(tuple, rows)) == [("a", "expired", "expired"), ("b", "cancelled", "suppressed")]


async def test_evidence_that_comes_before_the_reply_is_not_heard_as_parked(db, relay, workers):
    await subscribe(db)
    held = relay.on("kept", STALL)
    await db.enqueue()
    worker = workers.start(relay)
    await held.reached()
    await db.execute("SELECT mailer.record_acceptance($1, 'a log')", relay.kept[0].token)
    held.release()
    await worker.stop()
    assert await take(db) == [(ANN, "sent")]
    assert await db.counts() == {"sent": 1}


async def test_a_bounce_is_heard_once_however_it_is_reported(db, relay, workers):
    await db.enqueue(to_addrs=[ANN, "bob@example.com"])
    await workers.drain(relay)
    await subscribe(db)
    token = relay.kept[0].token
    await report(db, token, "bounced", ANN, "550 5.1.1", no_such_address=True)
    for kind in ("bounced", "delivered", "bounced"):
        await report(db, token, kind, ANN)
    for kind in ("delivered", "complained", "complained"):
        await report(db, token, kind, "bob@example.com")
    rows = await db.fetch("SELECT address, outcome, cause, reply FROM mailer.take_outcomes('app')")
    assert list(map(tuple, rows)) == [
        (ANN, "bounced", "unknown user", "550 5.1.1"),
        ("bob@example.com", "delivered", None, None),
        ("bob@example.com", "complained", None, None),
    ]


async def test_that_the_address_does_not_exist_is_news_after_a_vaguer_bounce(db, relay, workers):
    await subscribe(db, outcomes=None)
    await db.enqueue()
    await workers.drain(relay)
    for is_dead in (False, True, True):
        await report(db, relay.kept[0].token, "bounced", ANN, no_such_address=is_dead)
    assert await db.fetchval("SELECT array_agg(cause) FROM mailer.take_outcomes('app')") == [
        None,
        "unknown user",
    ]


async def test_truncating_the_outbox_empties_the_feed_and_keeps_the_reader(db):
    await subscribe(db)
    await cancelled(db, ANN)
    await db.execute("TRUNCATE mailer.outbox")
    assert await db.fetch("TABLE mailer.feed") == await take(db) == []


async def test_callers_share_a_reader_and_a_rollback_gives_back(db):
    await subscribe(db)
    await subscribe(db, "other")
    everyone = addresses(5)
    await cancelled(db, *everyone)
    async with db.connect() as first:
        await first.execute("BEGIN")
        held = await take(first, most=2)
        rest = await take(db)
        await first.execute("ROLLBACK")
    assert await take(db) == held
    assert sorted(held + rest) == sorted(await take(db, "other")) == [(a, "cancelled") for a in everyone]


async def test_an_outcome_that_commits_late_is_not_missed(db):
    await subscribe(db)
    early = await db.enqueue()
    async with db.connect() as slow, slow.transaction():
        await slow.execute("SELECT mailer.cancel($1, 'why')", early)
        await cancelled(db, "bob@example.com")
        assert await take(db) == [("bob@example.com", "cancelled")]
    assert await take(db) == [(ANN, "cancelled")]


async def test_a_readers_open_transaction_holds_up_neither_mail_nor_a_delete(db, relay, workers):
    await subscribe(db)
    id = await cancelled(db, ANN, "bob@example.com")
    async with db.connect() as reader:
        await reader.execute("BEGIN")
        await subscribe(reader)
        assert len(await take(reader)) == 2
        await subscribe(db)
        await db.enqueue()
        await workers.drain(relay)
        await db.execute("DELETE FROM mailer.outbox WHERE id = $1", id)
    await eventually(
        lambda: db.fetchval("SELECT count(*) FROM pg_locks WHERE relation = 'mailer.feed'::regclass"), 0
    )
    assert await take(db) == [(ANN, "sent")]


async def test_subscribing_again_changes_the_choice_and_keeps_the_backlog(db):
    await cancelled(db, "before@example.com")
    await subscribe(db, " app\n", [" Cancelled "], "billing")
    await cancelled(db, ANN, queue="billing")
    await cancelled(db, "elsewhere@example.com")
    await subscribe(db, outcomes=["failed"])
    await cancelled(db, "unwanted@example.com", queue="billing")
    assert await take(db) == [(ANN, "cancelled")]


async def test_without_a_reader_nothing_is_kept(db):
    await subscribe(db)
    await cancelled(db, ANN)
    for _ in range(2):
        await db.execute("SELECT mailer.unsubscribe('app')")
    await cancelled(db, ANN)
    assert await db.fetch("TABLE mailer.feed") == []
    with pytest.raises(asyncpg.NoDataFoundError, match="no reader 'app': call"):
        await take(db)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("subscribe(' ')", "a name"),
        ("subscribe(NULL)", "a name"),
        ("subscribe('a/b')", "no /"),
        ("subscribe('app', '{bounce}')", "one or more of failed"),
        ("subscribe('app', '{}')", "one or more of"),
        ("subscribe('app', '{NULL}')", "one or more of"),
        ("take_outcomes('app', 0)", "from 1 to"),
        ("take_outcomes('app', NULL)", "from 1 to"),
    ],
)
async def test_a_mistake_is_named(db, call, problem):
    await subscribe(db)
    with pytest.raises(asyncpg.InvalidParameterValueError, match=problem):
        await db.execute(f"SELECT mailer.{call}")


@pytest.mark.parametrize("way", ["cancel", "run", "drain"])
async def test_a_listener_is_told_when_there_is_something_to_take(db, relay, workers, way):
    await subscribe(db)
    heard = set()
    async with db.connect() as listener:
        await listener.add_listener("mailer_outcomes", lambda *given: heard.add(given[-1]))
        if way == "cancel":
            await cancelled(db, ANN)
        else:
            await db.enqueue()
            workers.spawn("run", *["--drain"] * (way == "drain"), smtp_url=relay.url)
        await eventually(lambda: heard, {""})
    assert len(await take(db)) == 1


async def test_a_reader_that_stops_is_shown_and_alerted_on_and_retention_bounds_its_backlog(
    db, relay, workers, sentry
):
    await subscribe(db)
    relay.on("rcpt", "550 5.1.1 No such user")  # Failed mail is never pruned.
    await db.enqueue(to_addrs=addresses(3))
    worker = workers.start(relay, sentry_dsn=sentry.dsn, overdue_seconds=0.2)
    await eventually(lambda: "Reader app does not take its outcomes" in sentry.text)
    await worker.stop()
    shown = (await workers.command("status", overdue_seconds=0.2)).stdout
    assert "Reader app has left outcomes untaken" in shown
    assert re.search(r"READER +WAITING +OLDEST +LOST\n +app +3 ", shown)

    await workers.drain(relay, keep_history_seconds=0)
    status = json.loads((await workers.command("status", "--json")).stdout)
    assert [(reader["waiting"], reader["lost"]) for reader in status["readers"]] == [(0, 3)]
    assert [concern["kind"] for concern in status["attention"]] == ["reader"]


async def test_retention_waits_for_a_late_bounce_to_be_taken(db, relay, workers):
    await subscribe(db, outcomes=None)
    await db.enqueue()
    await workers.drain(relay)
    await db.execute("UPDATE mailer.summary SET changed_at = now() - interval '2 hours'")
    await report(db, relay.kept[0].token, "bounced", ANN)
    assert (await db.prune(content=None, history=3600, most=10))["deleted"] == 0
    assert await take(db) == [(ANN, "bounced")]
    assert (await db.prune(content=None, history=3600, most=10))["deleted"] == 1


def recipe(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    [found] = [block for block in blocks if "take_outcomes" in block]
    return found


@pytest.fixture
async def flagged(db):
    await db.execute("CREATE TABLE accounts (email text, mail_bounces boolean)")
    await db.execute("INSERT INTO accounts VALUES ('ann@example.com'), ('bob@example.com')")
    return lambda: db.fetchval("SELECT array_agg(email) FROM accounts WHERE mail_bounces")


async def test_the_readmes_recipe(db, relay, workers, flagged):
    await db.execute(recipe("README.md", "sql"))
    await db.enqueue(to_addrs=[ANN, "bob@example.com"])
    await workers.drain(relay)
    await report(db, relay.kept[0].token, "bounced", ANN)
    await db.execute(recipe("README.md", "sql"))
    assert await flagged() == [ANN]


async def test_the_recipe_that_listens(db, relay, workers, flagged):
    program = recipe("docs/sql.md", "python")
    reader = await asyncio.create_subprocess_exec(sys.executable, "-c", program, env={"DATABASE_URL": db.url})
    try:
        await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.feed_reader"), 1)
        relay.on("rcpt", "550 5.1.1 No such user", to=ANN)
        await db.enqueue(to_addrs=[ANN, "bob@example.com"])
        await workers.drain(relay)
        await eventually(flagged, [ANN])
    finally:
        reader.kill()
        await reader.wait()
