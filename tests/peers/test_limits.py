"""Postfix and Exim with their limits turned low. None of them may cost a message an attempt, or a copy."""

from collections import Counter

import pytest

from tests.relays.backlog import UNFORGIVING
from tests.support.exim import Exim
from tests.support.ledger import addresses, once_each
from tests.support.postfix import Postfix
from tests.support.waiting import eventually


def postfix(**settings):
    return Postfix(
        {
            "smtpd_recipient_restrictions": "check_recipient_access inline:{{unknown.example=550 5.1.1 No}}",
            "smtpd_error_sleep_time": "0",
            "smtpd_client_event_limit_exceptions": "",
        }
        | settings
    )


def exim(**settings):
    return Exim(settings)


def mixed_mail():
    """Each message's recipients: good ones, bad ones, both, and more than a relay takes at once."""
    shapes = [(1, 0), (1, 0), (0, 1), (2, 1), (1, 0), (0, 2), (9, 0), (0, 1), (1, 5), (7, 2)] * 2
    return [
        sorted(addresses(good, f"m{n}-") + [f"m{n}-{k}@unknown.example" for k in range(bad)])
        for n, (good, bad) in enumerate(shapes)
    ]


async def assert_each_good_recipient_has_one_copy(db, peer, mail):
    await eventually(lambda: db.fetchval("SELECT bool_and(finished_at IS NOT NULL) FROM mailer.messages"))
    everyone = [address for to in mail for address in to]
    good = [address for address in everyone if address.endswith("@example.com")]
    rows = await db.fetch("SELECT address, status::text, left(reply, 40) AS reply FROM mailer.recipients")
    assert len(rows) == len(everyone)
    for address, status, reply in rows:
        assert (status, reply[:3]) == (("sent", "250") if address in good else ("failed", "550")), reply

    kept = peer.messages()
    assert Counter(address for held in kept for address in held.recipients) == once_each(good)
    accepted = await db.fetch("SELECT * FROM mailer.attempts WHERE outcome IN ('sent', 'partial')")
    assert sorted(held.message["X-Mailer-Token"] for held in kept) == sorted(
        str(attempt["delivery_token"]) for attempt in accepted
    )
    # Only a try that finds a bad recipient may count without delivering anything.
    assert not await db.fetch(
        """SELECT stage, reply FROM mailer.attempts JOIN mailer.messages m ON m.id = outbox_id
           WHERE outcome = 'deferred' AND m.status = 'sent'"""
    )


async def what_was_said(db, peer):
    replies = await db.fetchval("SELECT string_agg(reply, ' ') FROM mailer.attempts")
    return f"{peer.log()} {replies}".lower()


# The peer, its settings, and the words that show that the limit was met.
LIMITS = {
    "postfix-recipients": (postfix, {"smtpd_recipient_limit": 3}, None),
    "postfix-errors": (postfix, {"smtpd_hard_error_limit": 3}, "too many errors"),
    "postfix-overshoot": (
        postfix,
        {"smtpd_recipient_limit": 3, "smtpd_recipient_overshoot_limit": 1, "smtpd_hard_error_limit": 2},
        "too many errors",
    ),
    "postfix-resets": (
        postfix,
        {"smtpd_junk_command_limit": 1, "smtpd_hard_error_limit": 1},
        "too many errors",
    ),
    "postfix-connections": (postfix, {"smtpd_client_connection_count_limit": 1}, "limit exceeded"),
    "exim-messages": (exim, {"smtp_accept_max_per_connection": 2}, "too many messages"),
    "exim-recipients": (exim, {"recipients_max": 3}, None),
    "exim-recipients-552": (exim, {"recipients_max": 3, "recipients_max_reject": "true"}, "too many recip"),
    "exim-errors": (
        exim,
        {"smtp_max_synprot_errors": 1, "smtp_accept_max_nonmail": 1, "smtp_accept_max_per_connection": 3},
        "too many",
    ),
    "exim-connections": (exim, {"smtp_accept_max": 1}, "too many connections"),
}


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_cap_costs_nothing(db, workers, limit):
    make, settings, words = LIMITS[limit]
    mail = mixed_mail()
    for to in mail:
        await db.enqueue(to_addrs=to)

    with make(**settings) as peer:
        workers.start(peer, **UNFORGIVING)

        await assert_each_good_recipient_has_one_copy(db, peer, mail)
        if words:
            assert words in await what_was_said(db, peer)
        else:
            assert max(len(held.recipients) for held in peer.messages()) == 3


@pytest.mark.parametrize(
    ("make", "setting"), [(postfix, "smtpd_timeout"), (exim, "smtp_receive_timeout")], ids=["postfix", "exim"]
)
async def test_an_idle_timeout_costs_nothing(db, workers, make, setting):
    mail = [["ann@example.com"], ["bob@example.com", "bob@unknown.example"]]
    with make(**{setting: "2s"}) as peer:
        workers.start(peer, idle_seconds=600, **UNFORGIVING)
        await db.wait_for(await db.enqueue(to_addrs=mail[0]), "sent")
        await eventually(lambda: "timeout" in peer.log())

        await db.enqueue(to_addrs=mail[1])

        await assert_each_good_recipient_has_one_copy(db, peer, mail)
