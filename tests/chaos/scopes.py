"""Troubles of one recipient domain or one sender. Each lasts until plenty of other mail has passed it."""

import asyncio

from tests.chaos.application import TROUBLED_DOMAIN, TROUBLED_SENDER
from tests.chaos.relay import MADE_UP, Session

_HITS = 8
_OTHER_MAIL = 100


def _to_the_domain(session):
    return session.address.endswith(TROUBLED_DOMAIN)


def _from_the_sender(session):
    return session.sender == TROUBLED_SENDER


async def _trouble(relay, stage, when, act):
    with relay.rule(stage, when, act) as rule:
        while rule.hits < _HITS:
            await asyncio.sleep(0.02)
        enough = relay.dots + _OTHER_MAIL
        while relay.dots < enough:
            await asyncio.sleep(0.02)


async def throttled_domain(relay, _):
    await _trouble(
        relay, "RCPT", _to_the_domain, lambda _: b"451 4.7.1 Rate limit exceeded for this domain\r\n"
    )


async def stalled_domain(relay, random):
    def never_answer(session):
        session.keep()
        session.leave_unanswered()
        return session.stall()

    stage, act = random.choice([("RCPT", Session.hang_up_late), ("DOT", never_answer)])
    await _trouble(relay, stage, _to_the_domain, act)


async def sender_over_quota(relay, random):
    stage = random.choice(["MAIL", "RCPT", "DATA", "DOT"])
    await _trouble(relay, stage, _from_the_sender, lambda _: b"550 5.4.5 Daily sending quota exceeded\r\n")


async def sender_refused_in_made_up_words(relay, random):
    await _trouble(relay, random.choice(["RCPT", "DOT"]), _from_the_sender, lambda _: MADE_UP)


TROUBLES = [throttled_domain, stalled_domain, sender_over_quota, sender_refused_in_made_up_words]
