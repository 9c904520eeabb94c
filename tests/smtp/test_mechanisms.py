"""A relay that offers a login mechanism which does not work, and the price of a wrong password."""

import asyncio

import pytest

from mailer import config
from mailer.smtp.connecting import Connector, NotConnected
from tests.support.relay import HANG_UP

UNSUPPORTED = "504 5.5.4 Unrecognized authentication type"
WRONG = "535 5.7.8 Authentication failed"
BUSY = "454 4.7.0 Try later"


@pytest.fixture
def connector(relay):
    relay.users = {"shop": "secret"}
    return Connector("default", config.Relay(url=relay.url, username="shop", password="secret"))


def refuse(relay, mechanism, reply, **options):
    return relay.on(
        "auth", reply, when=lambda session: session.commands[-1].split()[1] == mechanism, **options
    )


async def opening(relay, connector):
    """The mechanisms that one opening tries, and its failure."""
    logins, sessions, failure = len(relay.logins), len(relay.sessions), None
    try:
        (await connector.open()).wire.abort()
    except NotConnected as error:
        failure = error.detail
    tried = [login.mechanism for login in relay.logins[logins:]]
    assert len(relay.sessions) - sessions == len(tried)  # Each on a new connection.
    return " ".join(tried), failure


@pytest.mark.parametrize("reply", ["502 5.5.1 Not implemented", UNSUPPORTED, WRONG])
async def test_the_mechanism_that_works_is_found_and_remembered(relay, connector, reply):
    refuse(relay, "PLAIN", reply)
    assert await opening(relay, connector) == ("PLAIN LOGIN", None)
    assert await opening(relay, connector) == ("LOGIN", None)


async def test_connections_that_open_together_all_log_in(relay, connector):
    refuse(relay, "PLAIN", WRONG)
    for conversation in await asyncio.gather(*(connector.open() for _ in range(5))):
        conversation.wire.abort()
    assert [session.user for session in relay.sessions if session.user] == ["shop"] * 5


async def test_a_wrong_password_costs_one_login_for_each_later_opening(relay, connector):
    relay.users = {"shop": "another"}
    tries = [await opening(relay, connector) for _ in range(4)]
    assert tries == [("PLAIN LOGIN", WRONG), ("PLAIN", WRONG), ("LOGIN", WRONG), ("PLAIN", WRONG)]

    relay.users = {"shop": "secret"}
    assert [await opening(relay, connector) for _ in range(2)] == [("LOGIN", None)] * 2


@pytest.mark.parametrize("broken", ["PLAIN", "LOGIN"])
async def test_the_refusal_of_the_password_is_the_one_reported(relay, connector, broken):
    relay.users = {"shop": "another"}
    refuse(relay, broken, UNSUPPORTED)
    assert [(await opening(relay, connector))[1] for _ in range(3)] == [WRONG] * 3


async def test_a_mechanism_that_has_worked_is_kept_through_a_wrong_password(relay, connector):
    await opening(relay, connector)
    relay.users = {"shop": "another"}
    assert [await opening(relay, connector) for _ in range(3)] == [("PLAIN", WRONG)] * 3


async def test_a_mechanism_that_is_no_longer_supported_is_left(relay, connector):
    refuse(relay, "PLAIN", UNSUPPORTED, times=1)
    await opening(relay, connector)
    refuse(relay, "LOGIN", UNSUPPORTED)
    assert await opening(relay, connector) == ("LOGIN PLAIN", None)
    assert await opening(relay, connector) == ("PLAIN", None)


async def test_a_mechanism_that_is_no_longer_offered_is_left(relay, connector):
    await opening(relay, connector)
    relay.mechanisms = ["LOGIN"]
    assert await opening(relay, connector) == ("LOGIN", None)


@pytest.mark.parametrize("trouble", [BUSY, HANG_UP], ids=["454", "hang-up"])
async def test_only_a_5xx_leads_to_another_try(relay, connector, trouble):
    relay.on("auth", trouble)
    tried, failure = await opening(relay, connector)
    assert tried == "PLAIN"
    assert failure


async def test_a_mechanism_that_never_judges_does_not_keep_its_turn(relay, connector):
    refuse(relay, "PLAIN", WRONG, times=2)
    refuse(relay, "LOGIN", BUSY)
    tries = [await opening(relay, connector) for _ in range(4)]
    assert tries == [("PLAIN LOGIN", WRONG), ("PLAIN", WRONG), ("LOGIN", BUSY), ("PLAIN", None)]


async def test_mail_goes_at_the_first_run(db, relay, workers):
    relay.users = {"shop": "secret"}
    refuse(relay, "PLAIN", WRONG)
    await db.enqueue()
    await workers.drain(relay, smtp_username="shop", smtp_password="secret")
    assert relay.copies == {"ann@example.com": 1}
