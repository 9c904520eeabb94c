"""Short ways to tell a relay's health what happened. A message is written "sender>domain"."""

import itertools
import uuid

from mailer.policy.backoff import Backoff
from mailer.policy.health import RelayHealth
from mailer.policy.outcome import Answer, Fate, Lease
from mailer.policy.replies import Meaning, Stage

BACKOFF = Backoff("polynomial", 3, 3600, None, 4 * 86400)
ANSWERS = {
    "ok": Answer(Fate.ACCEPTED, "250"),
    "slow": Answer(Meaning.THROTTLE, "451", "too fast", stage=Stage.RCPT),
    "slow-at-mail": Answer(Meaning.THROTTLE, "451", "too fast", stage=Stage.MAIL),
    "slow-at-dot": Answer(Meaning.THROTTLE, "451", "too fast", stage=Stage.DOT),
    "no-relaying": Answer(Meaning.ACCOUNT, "554", "relaying denied", about_message=True, stage=Stage.RCPT),
    "quota": Answer(Meaning.ACCOUNT, "550", "quota", stage=Stage.RCPT),
    "denied": Answer(Meaning.ACCOUNT, "553", "not allowed", about_message=True, stage=Stage.MAIL),
    "rule": Answer(Meaning.HOLD, "550", "by a rule", stage=Stage.RCPT),
    "no-user": Answer(Meaning.FATAL, "550", "unknown user", stage=Stage.RCPT),
    "odd": Answer(Meaning.FATAL, "550", "refused", stage=Stage.RCPT, fingerprint="550 Nein"),
    "other-odd": Answer(Meaning.FATAL, "550", "refused", stage=Stage.RCPT, fingerprint="550 Non"),
}
_ids = itertools.count(1)


def lease(message, **fields):
    sender, *domains = message.split(">")
    slots = list(range(1, len(domains) + 1))
    fresh = {"resend": False, "failures": 0, "failing_for": 0, "waits": 0, "reconnects": 0, "mishaps": 0}
    fresh |= {"batch_size": None, "spared_for": None, "id": next(_ids)}
    return Lease(uuid.uuid4(), sender=sender, slots=slots, domains=domains, **fresh | fields)


def learn(health, claimed, what, at=0.0, started_at=None):
    """Returns the answer as it would be recorded."""
    started_at = at if started_at is None else started_at
    if what == "stall":
        return health.stalled(claimed, claimed.domains[0], Stage.RCPT, started_at, at)
    return health.learn(claimed, {1: ANSWERS[what]}, started_at, at, on_new_connection=False)[1]


def health_after(story):
    """Such as "a>x slow, b>x ok". Each step is another message, and all happen at the time 0."""
    health = RelayHealth(BACKOFF)
    for step in filter(None, story.split(", ")):
        message, what = step.split()
        learn(health, lease(message), what)
    return health


def times(count, step):
    return ", ".join(step.format(n=n) for n in range(count))
