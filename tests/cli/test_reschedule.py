"""Moving queued mail, by SQL and by the command."""

from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from tests.support.ledger import addresses, once_each
from tests.support.relay import STALL
from tests.support.waiting import eventually
from tests.support.workers import SLOW_RETRIES

TOMORROW = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
NEXT_WEEK = TOMORROW + timedelta(days=6)
MOVE = "SELECT mailer.reschedule($1, $2, 'why')"
NOW = "SELECT mailer.reschedule($1, now(), 'why')"


async def times(db, id):
    message = await db.message(id)
    return message["send_at"], message["next_attempt_at"]


async def test_a_mailing_is_put_off_and_then_brought_forward(db, mailer, relay, workers):
    ids = await db.enqueue_each(addresses(3), tag="news")
    await db.enqueue(tag="other")
    move = ("reschedule", "--tag", "news", "--reason", "wrong day", "--send-at")

    assert "3 messages would be rescheduled to 2" in (await mailer(*move, "2h", "--dry-run")).stdout
    assert (await mailer(*move, "2h")).exit_code == 2  # There is no terminal to ask on.
    assert (await db.message(ids[0]))["send_at"] is None
    result = await mailer(*move, TOMORROW.isoformat(), "--yes", "--json")
    assert (result.json["ids"], datetime.fromisoformat(result.json["send_at"])) == (ids, TOMORROW)
    assert await times(db, ids[0]) == (TOMORROW, TOMORROW)
    shown = (await mailer("show", ids[0])).stdout
    assert "Rescheduled by" in shown and f"reschedule {ids[0]} --send-at TIME" in shown
    assert "wrong day" in shown
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}

    assert (await mailer(*move, "now", "--yes")).stdout == "3 messages rescheduled to go now.\n"
    await workers.drain(relay)
    assert relay.copies == once_each([*addresses(3), "ann@example.com"])
    record = await db.fetch("SELECT action, reason, recipients FROM mailer.actions")
    assert list(map(tuple, record)) == [("reschedule", "wrong day", 1)] * 6


async def test_a_time_that_has_passed_means_now_and_wakes_the_workers(db, relay, workers):
    id = await db.enqueue(send_at=TOMORROW)
    await db.execute("""SET LOCAL session_replication_role = replica;
        UPDATE mailer.outbox SET created_at = created_at - interval '9 days'""")
    await db.execute("SELECT FROM mailer.survey(true)")  # As a worker does before it sleeps.
    began, woken = await db.fetchval("SELECT date_trunc('second', now())"), []
    async with db.connect() as listener:
        await listener.add_listener("mailer", lambda *_: woken.append(True))
        await db.execute(MOVE, id, TOMORROW - timedelta(days=5))
        await eventually(lambda: woken)
    await workers.drain(relay)
    assert began <= relay.kept[0].message["Date"].datetime < TOMORROW


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data"])
async def test_mail_that_a_worker_has_claimed_does_not_go_at_the_old_time(db, any_relay, workers, stage):
    stall = any_relay.on(stage, STALL, times=1)
    id = await db.enqueue()
    workers.start(any_relay, connections=1)
    await stall.reached()

    assert await db.fetchval(MOVE, id, TOMORROW) == 1

    stall.release()
    await db.wait_for(await db.enqueue(to_addrs=["next@example.com"]), "sent")
    assert any_relay.copies == {"next@example.com": 1}
    assert await times(db, id) == (TOMORROW, TOMORROW)
    await db.execute(NOW, id)
    await db.wait_for(id, "sent")
    assert any_relay.copies == once_each(["ann@example.com", "next@example.com"])


async def test_a_partly_sent_message_moves_for_the_rest_once_the_relay_has_answered(db, relay, workers):
    everyone = ["ann@example.com", "slow@example.com", "gone@example.com"]
    relay.on("rcpt", "451 4.7.1 Greylisted", to="slow@example.com", times=1)
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com", times=1)
    stall = relay.on("kept", STALL, times=1)
    id = await db.enqueue(to_addrs=everyone)
    worker = workers.start(relay, **SLOW_RETRIES)
    await stall.reached()
    with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError, match="past stopping"):
        await db.execute(MOVE, id, TOMORROW)
    stall.release()
    await eventually(lambda: db.outcomes(id), ["partial"])
    await worker.stop()

    assert await db.fetchval(MOVE, id, TOMORROW) == 1
    await db.execute("SELECT mailer.retry($1, 'why')", id)

    assert await times(db, id) == (TOMORROW, TOMORROW)
    assert await db.fetchval(NOW, id) == 2
    await workers.drain(relay)
    assert relay.copies == once_each(everyone)


async def test_the_wait_does_not_count_towards_giving_up(db, relay, workers):
    relay.on("rcpt", "451 4.2.2 Mailbox full", times=2)
    id = await db.enqueue()
    await workers.drain(relay, **SLOW_RETRIES)
    await db.execute("UPDATE mailer.pending SET failing_since = now() - interval '30 days'")

    await db.execute(NOW, id)

    await workers.drain(relay, **SLOW_RETRIES)
    assert (await db.status(id), await db.outcomes(id)) == ("queued", ["deferred"] * 2)


async def test_mail_is_not_moved_to_where_it_would_expire(db, mailer):
    brief, lasting = await db.enqueue(tag="news", expires_at=TOMORROW), await db.enqueue(tag="news")
    with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError, match="before its expires_at"):
        await db.execute(MOVE, brief, TOMORROW)
    move = ("reschedule", "--send-at", NEXT_WEEK.isoformat(), "--reason", "why")

    by_id = await mailer(*move, brief)
    assert (by_id.exit_code, "before its expires_at" in by_id.stderr) == (1, True)
    for how in ("--dry-run", "--yes"):
        result = await mailer(*move, "--tag", "news", how, "--json")
        assert (result.json["ids"], list(result.json["left"]["whole"].values())) == ([lasting], [1])
    assert (await db.message(brief))["send_at"] is None
    assert await db.fetchval(MOVE, brief, TOMORROW - timedelta(seconds=1)) == 1


async def test_only_queued_mail_moves(db, mailer, troubled):
    result = await mailer(
        "reschedule", *vars(troubled).values(), 99, "--send-at=2h", "--reason=why", "--json"
    )
    assert (result.exit_code, result.json["ids"], len(result.json["refused"])) == (1, [troubled.later], 5)


async def test_a_bad_time_or_reason_changes_nothing(db, mailer):
    id = await db.enqueue(send_at=TOMORROW)
    for send_at in ("NULL", "'infinity'", "'-infinity'", "'9999-01-02'"):
        with pytest.raises(asyncpg.InvalidParameterValueError, match="send_at"):
            await db.execute(f"SELECT mailer.reschedule($1, {send_at}, 'why')", id)
    with pytest.raises(asyncpg.InvalidParameterValueError, match="reason"):
        await db.execute("SELECT mailer.reschedule($1, now(), ' ')", id)
    for typed in ([], [" "], ["soon"], ["2h ago"], ["2020-01-31 09:00"], ["9999-06-01"], ["1h", "2h"]):
        result = await mailer("reschedule", id, "--reason=why", *(f"--send-at={each}" for each in typed))
        assert (result.exit_code, "--send-at" in result.stderr) == (2, True)
    assert await times(db, id) == (TOMORROW, TOMORROW)


async def test_older_mail_in_a_copied_database_is_parked_even_if_it_was_moved(db, databases, relay, workers):
    before, during = await db.enqueue_each(addresses(2), send_at=TOMORROW)
    await db.disconnect()
    async with databases.copy_of(db) as copy:
        await copy.execute(NOW, before)
        await copy.execute("SELECT mailer.open_roll_call(0)")
        assert await copy.fetchval("SELECT state FROM mailer.last_roll_call") == "parking"
        await copy.execute(NOW, during)
        await copy.execute(NOW, await copy.enqueue(send_at=TOMORROW))

        worker = workers.start(relay, database_url=copy.url)

        await eventually(copy.counts, {"parked": 2, "sent": 1})
        await worker.stop()
    assert relay.copies == {"ann@example.com": 1}


async def test_every_copy_of_a_moved_message_has_the_same_date(db, relay, workers):
    relay.on("rcpt", "451 4.7.1 Greylisted", to="bob@example.com", times=1)
    id = await db.enqueue(to_addrs=["ann@example.com", "bob@example.com"])
    await db.execute("SELECT mailer.allow_update(1); UPDATE mailer.outbox SET created_at = '2020-01-01'")
    await workers.drain(relay, **SLOW_RETRIES)

    await db.execute("SELECT mailer.reschedule($1, $2, 'why')", id, TOMORROW)
    await db.execute("SELECT mailer.reschedule($1, now(), 'why')", id)
    await workers.drain(relay)

    first, second = relay.kept
    assert (second.recipients, second.message.get_all("Date")) == (
        ["bob@example.com"],
        [first.message["Date"]],
    )
