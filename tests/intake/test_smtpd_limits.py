"""No client can take more of `mailer smtpd` than its share."""

import asyncio
import re
from pathlib import Path

import pytest

from mailer.intake.smtpd.access import Access
from tests.support.intake import PASSWORD, commits_held, id_in, mail, submit
from tests.support.ledger import addresses
from tests.support.waiting import eventually


async def test_size(serve, connect, db):
    client = await connect(await serve(message_bytes=len(mail())))
    await client.say("EHLO test")
    assert f"250-SIZE {len(mail())}" in client.lines
    assert (await client.say("MAIL FROM:<hi@shop.example> SIZE=1000")).startswith("552")
    assert (await client.send(mail(body=b"Hello!!\r\n"))).startswith("552")
    id_in(await client.send(mail()))
    assert await db.counts() == {"queued": 1}


async def test_an_endless_message_is_not_kept_in_memory(smtpd, connect):
    server = await smtpd()
    client = await connect(server.port)
    await client.begin()
    for _ in range(400):
        client.writer.write(b"x" * 1_000_000)
        await client.writer.drain()
    assert (await client.finish(b"\r\n")).startswith("552")
    if (status := Path(f"/proc/{server.pid}/status")).exists():
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status.read_text())[1]) < 200_000


async def test_large_messages_take_turns_and_small_ones_pass(serve, connect, db):
    port = await serve(large_bytes=1000, large_messages=1)
    large = mail(body=b"A line.\r\n" * 1000)
    first, second = await connect(port), await connect(port)
    await first.begin()
    first.writer.write(large)
    await second.begin()
    waiting = asyncio.create_task(second.finish(large))
    id_in(await submit(port, mail()))
    assert not waiting.done()
    first.close()
    id_in(await waiting)
    assert await db.counts() == {"queued": 2}


async def test_recipients(serve, connect, db):
    client = await connect(await serve())
    assert (await client.begin(to=addresses(1001))).startswith("452")
    await client.say("DATA")
    assert len(await db.recipients(id_in(await client.finish(mail())))) == 1000


async def test_a_connection_counts_until_its_commit_ends(serve, connect, db):
    port = await serve(connections=1)
    async with commits_held(db) as stuck:
        client = await connect(port)
        await client.begin()
        client.writer.write(mail() + b".\r\n")
        await stuck(1)
        client.close()
        assert (await connect(port)).greeting.startswith("421")

    async def is_served():
        return (await connect(port)).greeting.startswith("220")

    await eventually(is_served)
    assert await db.counts() == {"queued": 1}


@pytest.mark.parametrize(("in_data", "drip"), [(False, b"N"), (False, b"NOOP\r\n"), (True, b"line\r\n")])
async def test_a_dripping_client_is_cut_off(serve, connect, db, in_data, drip):
    client = await connect(await serve(seconds=1))
    if in_data:
        await client.begin()

    async def keep_dripping():
        while not client.writer.is_closing():
            client.writer.write(drip)
            await asyncio.sleep(0.05)

    dripping = asyncio.create_task(keep_dripping())
    while (reply := await client.reply()).startswith("250"):
        pass
    dripping.cancel()
    assert reply in ("421 4.4.2 Timed out", "")  # A drip that crosses the hang-up can reset the connection.
    assert await db.counts() == {}


async def test_a_client_that_never_reads_gives_up_its_place(serve, connect):
    port = await serve(seconds=1, connections=1)
    (await connect(port)).writer.write(b"EHLO test\r\n" * 200_000)

    async def is_served():
        return (await connect(port)).greeting.startswith("220")

    await eventually(is_served)


async def test_a_stranger_has_little_time_and_few_tries(serve, connect):
    idle = await connect(await serve(Access(PASSWORD), login_seconds=0.1))
    assert (await idle.reply()).startswith("421")

    guesser = await connect(await serve(Access(PASSWORD)))
    await guesser.say("EHLO test")
    assert [(await guesser.say("AUTH PLAIN AGEAYg=="))[:3] for _ in range(4)] == ["535", "535", "535", "421"]


async def test_a_stalled_tls_handshake_gives_up_its_place(serve, connect, certificate):
    port = await serve(Access(PASSWORD, certificate()), login_seconds=0.5, connections=1)
    assert (await (await connect(port)).say("STARTTLS")).startswith("220")

    async def is_served():
        return (await connect(port)).greeting.startswith("220")

    await eventually(is_served)
