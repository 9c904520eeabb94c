"""Replies out of step, unlucky moments, and doubt that outlives its attempt."""

import asyncio
import base64
import socket

import asyncpg
import pytest

from mailer import config
from mailer.message import Payload
from mailer.smtp.connecting import Connector, NotConnected
from mailer.smtp.conversation import Transaction
from tests.support.relay import HANG_UP, Relay
from tests.support.workers import SLOW_RETRIES

ANN, BOB, EVE = "ann@example.com", "bob@example.com", "eve@example.com"
DOUBT = "an earlier attempt may have arrived"


@pytest.mark.parametrize("withholds", [False, True])
@pytest.mark.parametrize("extra", [b"250 2.0.0 Ok\r\n", b"550 5.0.0 No\r\n"])
async def test_an_extra_reply_does_not_fail_a_good_recipient(db, relay, workers, extra, withholds):
    relay.withholds_replies = withholds
    relay.on("mail", lambda session: session.writer.write(extra), times=1)
    relay.on("rcpt", "550 5.1.1 No such user", to=EVE)
    id = await db.enqueue(to_addrs=[BOB, EVE])
    workers.start(relay)
    await db.wait_for(id, "partial")
    assert await db.recipient_statuses(id) == {BOB: "sent", EVE: "failed"}
    assert relay.copies == {BOB: 1}


async def test_a_goodbye_is_not_an_acceptance(db, relay, workers):
    relay.on("kept", "221 2.0.0 Closing")
    id = await db.enqueue()
    await workers.drain(relay, **SLOW_RETRIES)
    assert await db.status(id) == "parked"


async def test_a_refusal_after_a_resend_tells_of_the_doubt(db, relay, workers):
    relay.on("kept", HANG_UP, times=1)
    relay.on("rcpt", "450 4.2.0 Later", to=BOB, times=1)
    relay.on("dot", "554 5.6.0 Duplicate", when=lambda _: relay.kept)
    id = await db.enqueue(to_addrs=[ANN, BOB], if_unsure="resend")
    workers.start(relay)
    await db.wait_for(id, "failed")
    recipients = await db.recipients(id)
    assert relay.copies == {ANN: 1}
    assert recipients[ANN]["reply"] == f"554 5.6.0 Duplicate; {DOUBT}"
    assert recipients[BOB]["reply"] == "554 5.6.0 Duplicate"


@pytest.mark.parametrize("end", ["expired", "cancelled"])
async def test_a_resend_that_never_goes_tells_of_the_doubt(db, relay, workers, end):
    relay.on("kept", HANG_UP)
    id = await db.enqueue(if_unsure="resend")
    await workers.drain(relay, **SLOW_RETRIES)
    if end == "expired":
        await db.execute("UPDATE mailer.pending SET expires_at = now()")
        await db.execute("SELECT mailer.expire(10)")
    else:
        await db.execute("SELECT mailer.cancel($1, 'too late')", id)
    message = await db.message(id)
    assert message["status"] == end
    assert message["last_reply"].endswith(DOUBT)


@pytest.mark.parametrize(
    ("host", "said"),
    [
        ("3f2a9c1b", "[127.0.0.1]"),
        ("localhost.localdomain", "[127.0.0.1]"),
        ("my_box.example", "[127.0.0.1]"),
        ("mail.shop.example", "mail.shop.example"),
    ],
)
async def test_a_host_without_a_full_name_greets_with_its_address(relay, monkeypatch, host, said):
    monkeypatch.setattr(socket, "getfqdn", lambda: host)
    conversation = await Connector("default", config.Relay(url=relay.url)).open()
    conversation.wire.abort()
    assert relay.sessions[0].commands == [f"EHLO {said}"]


async def test_a_login_that_is_quoted_in_part_stays_hidden():
    password = "correct horse battery staple"
    async with Relay(users={"ann": password}) as relay:
        relay.on("auth", lambda session: f'500 5.5.1 Unrecognized: "{session.commands[-1][:40]}..."')
        with pytest.raises(NotConnected) as failure:
            await Connector("default", config.Relay(url=relay.url, username="ann", password=password)).open()
    assert base64.b64encode(f"\0ann\0{password}".encode()).decode()[8:20] not in failure.value.detail
    assert "Unrecognized" in failure.value.detail


async def test_a_reply_that_was_read_outlasts_a_cancellation(relay):
    conversation = await Connector("default", config.Relay(url=relay.url)).open()
    transaction = Transaction(ANN, [BOB], Payload([b"Subject: Hi\r\n\r\nHi\r\n"], 19, False, False))
    assert await conversation.begin(transaction)
    await conversation.send_body(transaction)
    finishing = asyncio.create_task(conversation.finish(transaction, None))
    receive = conversation.wire.data_received
    conversation.wire.data_received = lambda data: (receive(data), finishing.cancel())
    await asyncio.wait([finishing])
    conversation.wire.abort()
    assert finishing.cancelled()
    assert transaction.reply.code == 250


async def test_a_delete_from_an_old_snapshot_leaves_nothing_half_erased(db, relay, workers):
    id = await db.enqueue()
    async with db.connect() as application:
        await application.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM mailer.outbox")
        await workers.drain(relay)
        with pytest.raises(asyncpg.SerializationError):
            await application.execute("DELETE FROM mailer.outbox")
    assert await db.outcomes(id) == ["sent"]


@pytest.mark.parametrize(
    ("call", "before", "within"),
    [("mailer.exchange('[]', '[]', '{}', 1, NULL, NULL)", "off", "on"), ("mailer.survey(true)", "on", "off")],
)
async def test_a_functions_durability_lasts_to_its_commit_and_no_longer(db, call, before, within):
    await db.enqueue()
    async with db.connect() as session:
        await session.execute(f"SET synchronous_commit = {before}")
        async with session.transaction():
            await session.execute(f"SELECT {call}")
            assert await session.fetchval("SHOW synchronous_commit") == within
        assert await session.fetchval("SHOW synchronous_commit") == before


async def test_mail_parked_after_a_restore_keeps_its_doubt_when_a_resend_fails(db, relay, workers):
    id = await db.enqueue()
    await db.execute("SELECT mailer.park($1, 'restored'), mailer.resend_anyway($1, 'not in the log')", id)
    relay.on("rcpt", "550 5.1.1 No such user")
    await workers.drain(relay)

    message = await db.message(id)
    assert (message["status"], message["last_reply"]) == ("failed", f"550 5.1.1 No such user; {DOUBT}")
