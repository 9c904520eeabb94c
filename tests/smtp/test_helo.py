"""A relay that does not accept EHLO."""

import pytest

from mailer import config
from mailer.smtp.connecting import Connector, NotConnected
from tests.support.relay import HANG_UP, Relay

NO_EHLO = "503 5.5.1 Bad sequence of commands"


def connect(relay, **settings):
    return Connector("default", config.Relay(url=relay.url, **settings)).open()


def verbs(relay):
    return [command.split()[0] for session in relay.sessions for command in session.commands]


@pytest.mark.parametrize("code", [500, 501, 502, 503, 504, 550])
async def test_helo_is_used(relay, code):
    relay.on("ehlo", f"{code} No")
    (await connect(relay)).wire.abort()
    assert verbs(relay) == ["EHLO", "HELO"]


async def test_mail_goes_after_helo(db, relay, workers):
    relay.pipelining = False
    relay.on("ehlo", NO_EHLO)
    await db.enqueue()
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}


async def test_helo_is_used_once_starttls_is_done(certificate, ca_file):
    async with Relay(starttls=certificate()) as relay:
        relay.on("ehlo", NO_EHLO, when=lambda session: session.encrypted)
        (await connect(relay, ca_file=str(ca_file))).wire.abort()
    assert verbs(relay) == ["EHLO", "STARTTLS", "EHLO", "HELO"]


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        (NO_EHLO, {"tls": "starttls"}),
        (NO_EHLO, {"username": "shop", "password": "secret"}),
        ("451 4.3.0 Try later", {}),
        ("554 5.7.1 Go away", {}),
    ],
)
async def test_helo_is_not_tried_where_it_cannot_help(relay, reply, settings):
    relay.on("ehlo", reply)
    with pytest.raises(NotConnected) as failure:
        await connect(relay, **settings)
    assert (failure.value.cause, str(failure.value.reply)) == ("greeting refused", reply)
    assert verbs(relay) == ["EHLO"]


@pytest.mark.parametrize("answer", ["502 5.5.2 Unknown command", HANG_UP], ids=["502", "hang-up"])
async def test_the_reply_to_ehlo_is_reported_when_helo_fails_too(relay, answer):
    relay.on("ehlo", "550 5.7.1 That name is not yours")
    relay.on("helo", answer)
    with pytest.raises(NotConnected) as failure:
        await connect(relay)
    assert str(failure.value.reply) == "550 5.7.1 That name is not yours"
    assert verbs(relay) == ["EHLO", "HELO"]
