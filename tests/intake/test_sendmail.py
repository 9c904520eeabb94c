"""`mailer sendmail`: its options, local names and exit codes."""

import asyncio
import os
import sys

import pytest
from click.testing import CliRunner

from mailer.cli import sendmail as command
from tests.support.intake import SENDMAIL, mail, role_url, run
from tests.support.ledger import once_each

LOCAL = {"MAILER_SENDMAIL_FROM": "server@shop.example", "MAILER_SENDMAIL_LOCAL_TO": "ops@shop.example"}


@pytest.fixture
def sendmail(db):
    """Runs the command in a thread, which is much quicker than a process."""

    def call(*arguments, input=None, **variables):
        unset = {name: None for name in os.environ if name.startswith("MAILER_")}
        env = unset | {"MAILER_DATABASE_URL": db.url, "MAILER_CONFIG": os.devnull} | variables
        options = {"input": mail() if input is None else input, "env": env, "catch_exceptions": False}
        return asyncio.to_thread(CliRunner().invoke, command.sendmail, arguments, **options)

    return call


async def test_arguments_are_the_envelope_and_t_adds_the_headers(sendmail, workers, relay):
    message = mail("Bcc: hidden@example.com")
    result = await sendmail("a@example.com,b@example.com", "-fbounces@shop.example", input=message)
    assert (result.exit_code, result.output) == (0, "")
    await sendmail("-ti", "-oem", "-N", "never", "-bm", "--", "c@example.com", input=message)
    await workers.drain(relay, connections=1)
    assert relay.copies == once_each(f"{name}@example.com" for name in ("a", "b", "c", "ann", "hidden"))
    assert {each.sender for each in relay.kept} == {"bounces@shop.example", "hi@shop.example"}
    assert all(each.data.endswith(mail()) for each in relay.kept)


async def test_t_sends_a_resent_message_only_to_its_new_recipients(sendmail, workers, relay):
    message = mail("Cc: cy@example.com", "Resent-To: root", "Resent-Bcc: hidden@example.com")
    await sendmail("-t", input=message, **LOCAL)
    await workers.drain(relay)
    assert relay.copies == once_each(["ops@shop.example", "hidden@example.com"])
    assert b"hidden" not in relay.kept[0].data


@pytest.mark.parametrize(("flag", "kept"), [("-t", "One"), ("-ti", "One . Two"), ("-toi", "One . Two")])
async def test_a_lone_dot(sendmail, workers, relay, flag, kept):
    await sendmail(flag, input=mail(body=b"One\n.\nTwo\n"))
    await workers.drain(relay)
    assert relay.kept[0].message.get_content().split() == kept.split()


@pytest.mark.parametrize(
    ("arguments", "text", "sender", "author"),
    [
        ([], "Done\n", "server@shop.example", "server@shop.example"),
        ([], "Subject: Hi\r\rDone\r", "server@shop.example", "server@shop.example"),
        ([], "\nDone", "server@shop.example", "server@shop.example"),
        (["-F", "Jörg"], "Subject: Hi\nDone\n", "server@shop.example", "Jörg <server@shop.example>"),
        (["-f", "a@shop.example"], "From: www-data\n\nDone\n", "a@shop.example", "a@shop.example"),
        (
            [],
            "From: Backup <root@localhost>\n\nDone\n",
            "server@shop.example",
            "Backup <server@shop.example>",
        ),
        (["-f", "root"], "From: a@shop.example\n\nDone\n", "a@shop.example", "a@shop.example"),
        (["-f", "<>"], "From root Fri Jan  8 2027\nFrom: a@shop.example\n\nDone\n", "", "a@shop.example"),
    ],
)
async def test_unfinished_mail_is_completed(sendmail, workers, relay, arguments, text, sender, author):
    await sendmail(*arguments, "root", "ann@example.com", input=text, **LOCAL)
    await workers.drain(relay)
    assert relay.copies == once_each(["ops@shop.example", "ann@example.com"])
    [kept] = relay.kept
    assert (kept.sender, kept.message.get_all("From")) == (sender, [author])
    assert kept.message.get_content() == "Done\r\n"


async def test_repeats_follow_the_rule_of_smtpd(sendmail, workers, relay):
    ids = [(await sendmail("-tv", input=mail("Message-ID: <1@shop.example>"))).stdout for _ in range(2)]
    assert ids[0] == ids[1] != ""
    for _ in range(2):
        await sendmail("bob@example.com")
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1, "bob@example.com": 2}


@pytest.mark.parametrize(
    ("arguments", "input", "variables", "code", "cause"),
    [
        ([], None, {}, 64, "no recipient"),
        (["-bs"], None, {}, 64, "-bs"),
        (["-t", "-Z"], None, {}, 64, "-Z"),
        (["-t", "-f"], None, {}, 64, "-f"),
        (["-t"], b"", {}, 65, "no message"),
        (["-t"], b"From: a@shop.example\n\nHi", {}, 65, "no recipient"),
        (["-t"], mail("Cc: a b@example.com"), {}, 65, "the Cc header"),
        (["-t"], mail("Oops", "Bcc: hidden@example.com"), {}, 65, "Bcc"),
        (["-t"], b"To: root\r\r\nBcc: hidden@example.com\r\r\n\r\r\nHi", LOCAL, 65, "CR CR LF"),
        (["-t"], mail("X-Mailer-Tag: " + "x" * 201), {}, 65, "tag is over"),
        (["-t"], mail("Cc: Doe, Jane <jane@example.com>"), LOCAL, 65, "needs quotes"),
        (["-t"], b"From: a@shop.example\nTo: j\xf6rg@example.com\n\nHi", {}, 65, "not ASCII or UTF-8"),
        (["-t", "-f", "a@@b"], None, {}, 65, "-f"),
        (["root"], None, {}, 67, "MAILER_SENDMAIL_LOCAL_TO"),
        (["ann@example.com"], b"From: root\n\nHi", {}, 78, "MAILER_SENDMAIL_FROM"),
        (["-t"], None, {"MAILER_SENDMAIL_FROM": "root"}, 78, "MAILER_SENDMAIL_FROM"),
        (["-t"], None, {"MAILER_DATABASE_URL": None}, 78, "database_url"),
        (["-t", "-C", "missing.toml"], None, {}, 78, "missing.toml"),
    ],
)
async def test_a_failure_has_its_code_and_cause(sendmail, db, arguments, input, variables, code, cause):
    result = await sendmail(*arguments, input=input, **variables)
    assert (result.exit_code, await db.counts()) == (code, {})
    assert cause in result.stderr


@pytest.mark.parametrize("flag", ["-t", "-ti"])
async def test_too_large(sendmail, flag):
    result = await sendmail(flag, input=mail(body=(b"x" * 999 + b"\n") * 42_000))
    assert result.exit_code == 65
    assert "42 MB" in result.stderr


async def test_the_databases_troubles(sendmail, db, empty_db, link, workers):
    await link.stop()
    assert (await sendmail("-t", MAILER_DATABASE_URL=link.url)).exit_code == 75
    assert (await sendmail("-t", MAILER_DATABASE_URL=empty_db.url)).exit_code == 75
    assert (await sendmail("-t", "--no-tempfail", MAILER_DATABASE_URL=link.url)).exit_code == 69
    confined = await role_url(db, workers, "--queue", "shop")
    assert (await sendmail("-t", MAILER_DATABASE_URL=confined)).exit_code == 0
    denied = await sendmail("-t", input=mail("X-Mailer-Queue: news"), MAILER_DATABASE_URL=confined)
    assert denied.exit_code == 77


async def test_with_no_environment_it_reads_the_usual_file(sendmail, db, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "DEFAULT_CONFIG", str(tmp_path / "sendmail.toml"))
    bare = {"MAILER_DATABASE_URL": None, "MAILER_CONFIG": None}
    assert "sendmail.toml" in (await sendmail("-t", **bare)).stderr
    (tmp_path / "sendmail.toml").write_text(f'database_url = "{db.url}"')
    assert (await sendmail("-t", **bare)).exit_code == 0


@pytest.mark.parametrize("program", [[SENDMAIL], [sys.executable, "-m", "mailer", "sendmail"]])
async def test_it_starts_without_the_worker(db, program):
    result = await run(*program, "-t", input=mail(), MAILER_DATABASE_URL=db.url, PYTHONPROFILEIMPORTTIME="1")
    assert (result.returncode, await db.counts()) == (0, {"queued": 1})
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "asyncpg" in loaded
    assert loaded.isdisjoint(
        {"mailer.worker", "mailer.smtp", "aiohttp", "aiosmtpd", "structlog", "sentry_sdk"}
    )
