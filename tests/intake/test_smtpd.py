"""What `mailer smtpd` makes of a message, judged by what the relay then gets."""

import asyncio
import smtplib

import pytest

from tests.support.intake import id_in, mail, submit
from tests.support.ledger import once_each

ID = "Message-ID: <1@shop.example>"


async def test_the_envelope_decides_who_gets_the_mail(smtpd, db, workers, relay):
    server = await smtpd()
    message = mail("Cc: Cy <CY@example.com>, outside@example.com, not an address")
    to = ["ann@example.com", "cy@example.com", "hidden@example.com"]
    id = id_in(await submit(server.port, message, to=to, sender="bounces@shop.example"))
    await workers.drain(relay)
    assert relay.copies == once_each(to)
    assert relay.kept[0].sender == "bounces@shop.example"
    assert relay.kept[0].data.endswith(message)
    row = await db.message(id)
    assert row["from_addr"] == "Shop <hi@shop.example>"
    assert [row["to_addrs"], row["cc_addrs"], row["bcc_addrs"]] == [[address] for address in to]
    assert "ann@example.com" in (await workers.command("list")).stdout


async def test_headers_set_columns_and_are_not_sent_on(serve, db, workers, relay):
    id = id_in(await submit(await serve(), mail("X-Mailer-Queue: shop", "X-Mailer-Priority: 3")))
    await workers.drain(relay)
    assert relay.kept[0].data.endswith(mail())
    row = await db.message(id)
    assert (row["queue"], row["priority"]) == ("shop", 3)


async def test_what_real_clients_send_arrives_unchanged(serve, workers, relay):
    port = await serve()
    body = "Grüße\r\n.\r\n..two\r\nEnds.\r\n".encode() + b"x" * 300_000 + b".\r\n.\r\n"
    id_in(await submit(port, mail(body=body), to=["jörg@example.com", '"a b"@example.com'], sender=""))
    await workers.drain(relay)
    [kept] = relay.kept
    assert kept.sender == ""
    assert sorted(kept.recipients) == ['"a b"@example.com', "jörg@example.com"]
    assert kept.data.endswith(mail(body=body))


async def test_smtplib_with_bare_line_feeds(serve, workers, relay):
    port = await serve()

    def send():
        with smtplib.SMTP("127.0.0.1", port, "test") as client:
            client.sendmail("hi@shop.example", "ann@example.com", b"Subject: Hi\n\n.one\n.\nlast")

    await asyncio.to_thread(send)
    await workers.drain(relay)
    assert relay.kept[0].data.endswith(b"\r\n\r\n.one\r\n.\r\nlast\r\n")


async def test_pipelined_messages_that_come_a_byte_at_a_time(serve, connect, workers, relay):
    client = await connect(await serve())
    one = b"MAIL FROM:<hi@shop.example> BODY=8BITMIME AUTH=<>\r\nRCPT TO: ann@example.com\r\nDATA\r\n"
    script = b"EHLO test\r\n" + (one + mail(body=b"..\r\n") + b".\r\n") * 2
    for pieces in ([script], [bytes([byte]) for byte in script]):
        for piece in pieces:
            client.writer.write(piece)
            await asyncio.sleep(0)
        assert [(await client.reply())[:3] for _ in range(9)] == ["250", *["250", "250", "354", "250"] * 2]
    await workers.drain(relay)
    assert [each.data.endswith(mail(body=b".\r\n")) for each in relay.kept] == [True] * 4


@pytest.mark.parametrize("end", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r"])
async def test_a_dot_beside_a_bare_line_end_is_text(serve, connect, workers, relay, end):
    client = await connect(await serve())
    await client.begin()
    second = b"MAIL FROM:<hi@shop.example>\r\nRCPT TO:<other@example.com>\r\nDATA\r\n" + mail()
    client.writer.write(mail(body=b"First") + end + second + b".\r\n")
    id_in(await client.reply())
    assert (await client.say("QUIT")).startswith("221")
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}
    assert relay.kept[0].data.endswith(b"First\r\n.\r\n" + second)


@pytest.mark.parametrize("path", ["/", "/" + "x" * 20_000], ids=["short", "long"])
async def test_an_http_request_gets_no_mail_in(smtpd, connect, db, path):
    client = await connect((await smtpd()).port)
    commands = b"EHLO test\r\nMAIL FROM:<hi@shop.example>\r\nRCPT TO:<ann@example.com>\r\nDATA\r\n"
    client.writer.write(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() + commands + mail() + b".\r\n"
    )
    replies = []
    while reply := await client.reply():
        replies.append(reply)
    assert replies[-1] == "554 5.5.1 This port speaks SMTP, not HTTP"
    assert await db.counts() == {}


@pytest.mark.parametrize(
    ("message", "envelope", "code", "cause"),
    [
        (b"", {}, "554", "does not start with a header"),
        (b"Hello there\r\n", {}, "554", "does not start with a header"),
        (mail("Bcc: hidden@example.com").replace(b"\n", b"\r\n"), {}, "554", "CR CR LF"),
        (mail(body=b"\0\r\n"), {}, "554", "NUL"),
        (mail("X-Mailer-Priority: hoch ü"), {}, "554", "X-Mailer-Priority"),
        (mail("X-Mailer-Tag: " + "x" * 201), {}, "554", "tag is over the limit"),
        (b"Subject: Hi\r\n", {"sender": ""}, "554", "no sender"),
        (mail(), {"sender": "root"}, "553", "no '@'"),
        (mail(), {"to": ["a@example.com,b@example.com"]}, "553", "more than one address"),
        (mail(), {"to": ["a b@example.com"]}, "553", "malformed"),
        (mail(), {"to": [""]}, "553", "empty"),
        (mail(), {"to": []}, "503", "No recipient"),
    ],
)
async def test_a_refusal_names_its_cause(serve, connect, db, message, envelope, code, cause):
    client = await connect(await serve())
    reply = await client.send(message, **envelope)
    assert (reply[:3], await db.counts()) == (code, {})
    assert cause in reply
    id_in(await client.send(mail()))


async def test_only_the_same_submission_is_the_same_mail(serve, db, workers, relay):
    port = await serve()
    both = ["ann@example.com", "bob@example.com"]
    first = id_in(await submit(port, mail(ID), to=both))
    assert id_in(await submit(port, mail(ID), to=both[::-1])) == first
    await submit(port, mail(ID), to=both[:1])
    await submit(port, mail(ID), to=both, sender="other@shop.example")
    await submit(port, mail(ID, body=b"Other\r\n"), to=both)
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 4, "bob@example.com": 3}
    assert "@" not in (await db.message(first))["idempotency_key"]


@pytest.mark.parametrize("headers", [[], ["Message-ID:"]])
async def test_mail_with_no_message_id_is_never_merged(serve, workers, relay, headers):
    port = await serve()
    await asyncio.gather(*(submit(port, mail(*headers)) for _ in range(3)))
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 3}


async def test_a_key_merges_mail_that_was_built_anew(serve, workers, relay):
    port, key = await serve(), "X-Mailer-Idempotency-Key: order-1"
    replies = await asyncio.gather(
        *(submit(port, mail(key, f"Message-ID: <{n}@shop.example>")) for n in range(5))
    )
    assert len(set(map(id_in, replies))) == 1
    assert "other recipients" in await submit(port, mail(key), to=["bob@example.com"])
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}
