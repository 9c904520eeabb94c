"""What `mailer send` refuses, because the mail would fail or go to the wrong people."""

import sys

import pytest

from tests.support.intake import mail, run

TEXT = ["--from", "hi@shop.example", "--to", "ann@example.com", "--text", "Hi"]


@pytest.fixture
def send(db):
    return lambda *arguments: run(
        sys.executable, "-m", "mailer", "send", *arguments, input=mail(), MAILER_DATABASE_URL=db.url
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--to", ";"], "no recipient"),  # As from "$A;$B". The message's own To must not get it.
        ([*TEXT, "--envelope-from", "bounces"], "--envelope-from"),
        ([*TEXT, "--reply-to", "help@shop.example, sales"], "--reply-to"),
    ],
)
async def test_an_option_with_no_address(send, db, arguments, cause):
    result = await send(*arguments)
    assert (result.returncode, await db.counts()) == (2, {})
    assert cause in result.stderr


@pytest.mark.parametrize(("sender", "reply_to"), [("<>", "a@shop.example, B <b@shop.example>"), ("", "")])
async def test_a_null_sender_and_blank_options_are_taken(send, workers, relay, sender, reply_to):
    await send(*TEXT, "--cc", "nobody:;", "--envelope-from", sender, "--reply-to", reply_to)
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}
