"""A mailing's progress in `mailer status`."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.ledger import addresses
from tests.support.relay import HANG_UP, STALL
from tests.support.waiting import eventually

TOMORROW = datetime.now(UTC) + timedelta(days=1)
MANY = """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body, tag)
    SELECT 'hi@shop.example', ARRAY['user' || n || '@example.com'], 'Hi', {}
    FROM generate_series(1, $1) n"""


BACKDATE = """SET LOCAL session_replication_role = replica;
    UPDATE mailer.outbox SET created_at = created_at - interval '3 days'"""


async def listed(mailer):
    return {each["tag"]: each for each in (await mailer("status", "--json")).json["mailings"]}


async def test_each_message_counts_once(db, mailer, relay, workers):
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    relay.on("kept", HANG_UP, to="lost@example.com")
    bounced, complained, _ = await db.enqueue_each(addresses(3), tag="news")
    await db.enqueue(to_addrs=["gone@example.com", "ann@example.com"], tag="news")
    await db.enqueue(to_addrs=["gone@example.com", "lost@example.com"], tag="news")
    await db.enqueue(tag="news", expires_at=TOMORROW - timedelta(days=2))
    await db.execute("SELECT mailer.cancel($1, 'why')", await db.enqueue(tag="news"))
    await db.enqueue(tag="other")
    waiting = await db.enqueue(tag="news", send_at=TOMORROW)
    await workers.drain(relay, connections=1)
    await db.execute(
        """INSERT INTO mailer.event (outbox_id, slot, token, kind, no_such_address, source)
           SELECT id, 1, gen_random_uuid(), kind, false, 'a log'
           FROM unnest($1::bigint[], '{bounced,bounced,bounced,complained}'::text[]) e(id, kind)""",
        [bounced, bounced, complained, complained],
    )

    text = (await mailer("status")).stdout
    assert re.search(r"TAG +WAITING +SENT +FAILED +BOUNCED +PARKED +EXPIRED +CANCELLED +PROGRESS", text)
    assert re.search(r"news +1 +2 +1 +1 +1 +1 +1 +next at 2", text)
    assert (await listed(mailer)).keys() == {"news"}

    await db.execute("SELECT mailer.cancel($1, 'why')", waiting)
    assert re.search(r"news +0 .* finished", (await mailer("status")).stdout)
    await db.execute("UPDATE mailer.attempt SET finished_at = now() - interval '1 day'")
    assert "Mailings" not in (await mailer("status")).stdout
    found = (await mailer("status", "--tag", " news ", "--json")).json
    assert (found["total"], found["sent"], found["cancelled"]) == (8, 2, 2)
    assert re.search(r"other +0 +1 +0 +0 +finished", (await mailer("status", "--tag", "other")).stdout)


async def test_a_scheduled_mailing_says_when_it_starts_and_its_tag_stays_text(db, mailer):
    await db.enqueue_each(addresses(2), tag="a\x1b[2Jb", send_at=TOMORROW)
    text = (await mailer("status")).stdout
    assert f"next at {TOMORROW.astimezone():%Y-%m-%d %H:%M}" in text
    assert r"a\x1b[2Jb" in text
    assert (await mailer("status", "--tag", "none")).stderr == "mailer: no message has the tag none\n"
    assert (await mailer("status", "--tag", " ")).exit_code == 2


async def test_only_a_mailing_that_moves_has_a_time_left(db, mailer, relay, workers):
    await db.enqueue_each(addresses(30), tag="news")
    assert "no estimate" in (await mailer("status", "--tag", "news")).stdout
    relay.on("data", STALL, when=lambda _: len(relay.kept) >= 10)
    workers.start(relay, connections=1)
    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.attempt WHERE outcome = 'sent'"), 10)
    # One every 30 s, so that the test's own time hardly counts.
    await db.execute("UPDATE mailer.attempt SET finished_at = now() - outbox_id * interval '30 seconds'")

    assert (await listed(mailer))["news"]["seconds_left"] == pytest.approx(20 * 300 / 9, rel=0.1)
    assert re.search(r"about 1\d min left", (await mailer("status")).stdout)
    await mailer("pause", "--queue", "default", "--reason", "why")
    assert (await listed(mailer))["news"]["seconds_left"] is None
    await mailer("resume", "--queue", "default")
    await db.execute("UPDATE mailer.attempt SET finished_at = finished_at - interval '5 minutes'")
    assert "no estimate" in (await mailer("status")).stdout


@pytest.mark.parametrize(
    ("ages", "rate"),
    [
        ([n / 10 for n in range(1, 600)], 10),
        ([n / 10 for n in (*range(1, 30), *range(280, 600))], 10),
        ([n / 10 for n in range(120, 600)], None),
        ([n * 60 for n in range(1, 15)], 1 / 60),
        ([1, 2], None),
    ],
    ids=["steady", "after a pause", "stopped", "slow", "just begun"],
)
async def test_the_present_rate_leaves_out_a_break(db, ages, rate):
    query = "SELECT mailer.present_rate(ARRAY(SELECT now() - unnest($1::float8[]) * interval '1 second'))"
    assert await db.fetchval(query, ages) == (rate and pytest.approx(rate, rel=0.1))


async def test_tags_on_single_messages_do_not_crowd_a_mailing_out(db, mailer, relay, workers):
    await db.enqueue_each(addresses(2), tag="news")
    await workers.drain(relay)
    await db.execute(MANY.format("'order-' || n"), 150)

    assert (await listed(mailer)).keys() == {"news"}


async def test_a_long_history_is_left_out_but_not_mail_that_still_waits(db, mailer):
    await db.execute(MANY.format("'reset'"), 10_001)
    await db.execute(BACKDATE)
    await db.enqueue_each(addresses(2), tag="reset")
    assert await db.fetchval("SELECT mailer.mailing('reset', most => 1)->>'waiting'") == "10003"
    await db.execute("DELETE FROM mailer.pending WHERE id <= 10001")  # What is not waiting counts as sent.

    found = (await listed(mailer))["reset"]

    assert (found["total"], found["waiting"]) == (2, 2)
    assert "For reset, finished mail from before" in (await mailer("status")).stdout
    assert (await mailer("status", "--tag", "reset", "--json")).json["total"] == 10_003
    assert await db.fetchval("SELECT mailer.mailing('reset', most => 1)->>'total'") == "2"


async def test_counts_that_are_kept_hold_no_tag(db, mailer):
    await db.execute(MANY.format("CASE WHEN n % 2 = 0 THEN 'news' ELSE 'order-' || n END"), 6000)
    await db.enqueue_each(addresses(2), tag="invited by bob@example.com")
    first = await listed(mailer)
    assert {tag: each["waiting"] for tag, each in first.items()} == {
        "news": 3000,
        "invited by bob@example.com": 2,
    }
    await db.execute("UPDATE mailer.census SET mailings_until = 'infinity'")

    await db.execute("SELECT mailer.forget('bob@example.com')")

    assert (await listed(mailer))["news"] == first["news"]
    assert "bob@" not in (await mailer("status")).stdout
    assert "bob@" not in await db.fetchval("SELECT c::text FROM mailer.census c")
    await mailer("cancel", 2, "--reason", "why")
    assert (await listed(mailer))["news"]["cancelled"] == 1
    await db.execute("DELETE FROM mailer.outbox WHERE id = 6000")
    assert (await listed(mailer))["news"]["total"] == 2999
