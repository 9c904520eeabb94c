import asyncio
import getpass
import os
import pty
import signal
import sys

import asyncpg
import pytest

from tests.support.ledger import addresses
from tests.support.relay import STALL
from tests.support.waiting import eventually
from tests.support.workers import environment


async def test_each_action_by_id_is_done_and_recorded(db, relay, workers, mailer, troubled):
    resent = await mailer("resend-anyway", f"#{troubled.parked}", "--reason", " not in the log\n")
    assert (resent.exit_code, resent.stdout) == (0, "1 message queued again.\n")
    assert "may get it twice" in resent.stderr
    for action, id in (
        ("retry", troubled.failed),
        ("confirm", troubled.both),
        ("discard", troubled.both),
        ("cancel", troubled.later),
    ):
        assert (await mailer(action, id, id, "--reason", "checked", "--json")).json["ids"] == [id]

    await workers.drain(relay)

    assert await db.counts() == {"sent": 3, "partial": 1, "cancelled": 1}
    assert relay.copies == {"ann@example.com": 1, "gone@example.com": 1, "lost@example.com": 3}
    first, *others = await db.fetch("SELECT * FROM mailer.actions ORDER BY at")
    assert (first["action"], first["reason"], len(others)) == ("resend_anyway", "not in the log", 4)
    assert first["actor"].startswith(f"{getpass.getuser()} as ")


async def test_an_id_that_does_not_fit_is_refused_as_sql_would_and_the_rest_are_done(db, mailer, troubled):
    wrong = [troubled.sent, troubled.parked, 2**63 - 1]

    result = await mailer("retry", *wrong, troubled.failed, "--reason", "mended")

    assert (result.exit_code, await db.status(troubled.failed)) == (1, "queued")
    for id, line in zip(wrong, result.stderr.splitlines(), strict=True):
        with pytest.raises(asyncpg.PostgresError) as refused:
            await db.execute("SELECT mailer.retry($1, 'mended')", id)
        assert line == f"mailer: {refused.value.message}"


async def test_mail_past_its_mark_cannot_be_cancelled(db, relay, workers, mailer):
    stall = relay.on("kept", STALL)
    id = await db.enqueue()
    workers.start(relay)
    await stall.reached()

    for option in ("--dry-run", "--yes"):
        result = await mailer("cancel", id, "--reason", "oops", option)
        assert result.exit_code == 1
        assert f"message {id} is sending" in result.stderr
    stall.release()
    await db.wait_for(id, "sent")


async def test_a_bulk_retry_leaves_parked_mail_alone(db, mailer, troubled):
    assert (await mailer("retry", "--status", "parked", "--reason", "x", "--yes")).exit_code == 1
    assert (await mailer("retry", "--all", "--reason", "x", "--yes", "--json")).json["ids"] == [
        troubled.failed
    ]
    assert await db.counts() == {"sent": 1, "queued": 2, "parked": 2}


async def test_a_dry_run_and_a_missing_yes_change_nothing(db, mailer, troubled):
    dry = await mailer("discard", "--all", "--dry-run", "--reason", "x", "--yes")
    unasked = await mailer("discard", "--all", "--reason", "x", input=b"y\n")

    assert dry.exit_code == 0
    assert "3 messages would be discarded" in dry.stdout
    assert unasked.exit_code == 2
    assert "give --yes, and 3 messages will be discarded" in unasked.stderr
    assert await db.fetch("SELECT * FROM mailer.actions") == []


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "say which messages"),
        ([1, "--all"], "not both"),
        ([1, "--queue", "default"], "not both"),
        (["--queue", ""], "blank"),
        (["--all", "--tag", " "], "blank"),
        (["--all", "--until", ""], "blank"),
        (["--tag", "a", "--tag", "b"], "only once"),
        (["--tag", "\udcff"], "not UTF-8"),
        (["--status", "dead"], "not one of"),
        (["--since", "soon"], "not a time"),
        (["--since", "1h", "--until", "2h"], "earlier"),
        (["one"], "not a message id"),
        ([2**63], "too large"),
        (["9" * 5000], "too large"),
        ([1, "--reason", " "], "blank"),
        ([1, "--reason", "x" * 1001], "longer than"),
    ],
)
async def test_an_unclear_request_is_refused(db, mailer, arguments, error):
    await db.enqueue()

    result = await mailer("cancel", "--reason", "x", "--yes", *arguments)

    assert (result.exit_code, await db.counts()) == (2, {"queued": 1})
    assert error in result.stderr


async def test_a_reason_is_required(db, mailer):
    result = await mailer("cancel", await db.enqueue())
    assert (result.exit_code, await db.counts()) == (2, {"queued": 1})
    assert "--reason" in result.stderr


async def test_a_long_run_shows_progress_apart_from_its_json(db, mailer):
    await db.execute(
        """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
           SELECT 'a@shop.example', ARRAY['b@example.com'], 'Hi' FROM generate_series(1, 1001)"""
    )

    result = await mailer("cancel", "--all", "--reason", "wrong list", "--yes", "--json")

    assert (result.json["changed"], await db.counts()) == (1001, {"cancelled": 1001})
    assert " of 1,001 (" in result.stderr


async def test_park_holds_back_only_what_a_restore_could_have_revived(db, relay, workers, mailer):
    old, new = addresses(2)
    revived = await db.enqueue(to_addrs=[old])
    restored_at = await db.fetchval("SELECT now()")
    await db.enqueue(to_addrs=[new])

    await mailer("park", "--all", "--until", restored_at, "--reason", "restore", "--yes")
    await workers.drain(relay)

    assert (await db.status(revived), relay.copies) == ("parked", {new: 1})
    assert "none is on record" in (await mailer("show", revived)).stdout


async def answer_on_a_terminal(db, arguments, answer, meanwhile):
    """Returns the question, the exit code and the output."""
    keyboard, terminal = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "mailer", *arguments),
        env=environment({"database_url": db.url}),
        stdin=terminal,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        question = await process.stderr.readuntil(b"[y/N]")
        await meanwhile()
        os.write(keyboard, answer)
        output, _ = await process.communicate()
    finally:
        os.close(keyboard)
        os.close(terminal)
    return question.decode(), process.returncode, output.decode()


@pytest.mark.parametrize(("answer", "exit_code", "cancelled"), [(b"y\n", 0, 2), (b"\n", 1, 0)])
async def test_the_question_gives_the_count_and_covers_no_more(db, answer, exit_code, cancelled):
    await db.enqueue_each(addresses(2))

    question, code, _ = await answer_on_a_terminal(
        db, ["cancel", "--all", "--reason", "x"], answer, db.enqueue
    )

    assert "2 messages will be cancelled" in question
    assert (code, (await db.counts())["queued"]) == (exit_code, 3 - cancelled)


async def test_what_a_colleague_resent_during_the_question_is_not_resent_again(db, troubled):
    async def resend_and_park_again():
        await db.execute("SELECT mailer.resend_anyway($1, 'mine')", troubled.parked)
        await db.execute("SELECT mailer.park($1, 'again')", troubled.parked)

    arguments = ["resend-anyway", "--all", "--reason", "x"]
    _, _, output = await answer_on_a_terminal(db, arguments, b"y\n", resend_and_park_again)

    assert await db.status(troubled.parked) == "parked"
    assert "1 message left alone" in output


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    ("command", "lock"),
    [
        ("resend-anyway --all --reason x --yes", "SELECT FROM mailer.outbox FOR UPDATE"),
        ("send --from a@b.example --to c@d.example --text Hi", "LOCK mailer.outbox"),
        ("pause", "LOCK mailer.pause"),
    ],
)
async def test_what_a_command_had_not_committed_at_its_exit_never_commits(db, workers, command, lock, how):
    await db.execute("SELECT mailer.park(unnest($1::bigint[]), 'why')", await db.enqueue_each(addresses(5)))
    sessions = """SELECT count(*) FROM pg_stat_activity
                  WHERE datname = current_database() AND application_name = 'mailer' AND {}"""
    async with db.connect() as other, other.transaction():
        await other.execute(lock)
        process = workers.spawn(*command.split())
        await eventually(lambda: db.fetchval(sessions.format("wait_event_type = 'Lock'")))

        process.signal(how)

        assert await process.wait() != 0
    await eventually(lambda: db.fetchval(sessions.format("true")), 0)
    assert (await db.counts(), await db.fetch("SELECT FROM mailer.pause")) == ({"parked": 5}, [])
    if how == signal.SIGINT and "resend" in command:
        assert "mailer: interrupted: at least 0 of 5 messages queued again" in process.stderr
