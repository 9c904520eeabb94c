import uuid

import pytest

from mailer.policy.backoff import Backoff
from mailer.policy.outcome import Answer, Fate, Lease, decide
from mailer.policy.replies import Meaning

DAY = 86400
BACKOFF = Backoff("polynomial", 3, 3600, 5, 4 * DAY)
OK, DOUBT = Answer(Fate.ACCEPTED, "250"), Answer(Fate.IN_DOUBT, "no reply")
FATAL, RETRY = Answer(Meaning.FATAL, "550"), Answer(Meaning.RETRY, "451")
SPENT, MANY = Answer(Meaning.SPENT, "421"), Answer(Meaning.TOO_MANY_RECIPIENTS, "452")
QUOTA, THROTTLE = Answer(Meaning.ACCOUNT, "550"), Answer(Meaning.THROTTLE, "454")
DENIED = Answer(Meaning.ACCOUNT, "554", about_message=True)


def outcome_of(*answers, untried=0, reached=(), **history):
    slots = list(range(1, len(answers) + untried + 1))
    fresh = dict(resend=False, failures=0, failing_for=0, waits=0, reconnects=0, mishaps=0, batch_size=None)  # noqa: C408
    past = Lease(
        uuid.uuid4(),
        1,
        slots=slots,
        domains=["example.com"] * len(slots),
        sender="hi@shop.example",
        spared_for=None,
        **fresh | history,
    )
    return decide(past, dict(enumerate(answers, 1)), list(reached), "dot", BACKOFF)


@pytest.mark.parametrize(
    ("answers", "history", "name", "statuses", "counted", "waits"),
    [
        ([OK], {}, "sent", "sent", True, False),
        ([OK, FATAL, RETRY], {}, "partial", "sent failed queued", True, True),
        ([DOUBT, FATAL, RETRY], {}, "parked", "parked failed queued", True, True),
        ([DOUBT], {"resend": True}, "unsure", "queued", True, True),
        ([DOUBT], {"resend": True, "failures": 4}, "parked", "parked", True, True),
        ([RETRY], {"failures": 3}, "deferred", "queued", True, True),
        ([RETRY], {"failures": 4}, "failed", "failed", True, True),
        ([RETRY], {"failing_for": 4 * DAY}, "failed", "failed", True, True),
        ([RETRY, QUOTA], {"failures": 4}, "deferred", "failed queued", True, True),
        ([QUOTA], {"failures": 99, "failing_for": 99 * DAY}, "not_sent", "queued", False, True),
        ([THROTTLE], {"failures": 99, "failing_for": 99 * DAY}, "not_sent", "queued", False, True),
        ([DENIED], {"failures": 99}, "not_sent", "queued", False, True),
        ([DENIED], {"failing_for": 4 * DAY}, "failed", "failed", False, True),
        ([SPENT], {"reconnects": 2}, "not_sent", "queued", False, False),
        ([SPENT], {"reconnects": 3}, "deferred", "queued", True, True),
        ([FATAL, SPENT], {"reconnects": 3, "failures": 99}, "deferred", "failed queued", True, False),
        ([OK, MANY], {}, "partial", "sent queued", True, False),
        ([OK, RETRY, MANY], {"failures": 4, "reached": [1]}, "partial", "sent queued queued", True, False),
        ([MANY, MANY], {}, "not_sent", "queued queued", False, False),
        ([RETRY, MANY], {"failures": 4}, "not_sent", "queued queued", False, False),
        ([MANY, MANY], {"batch_size": 1}, "deferred", "queued queued", True, True),
        ([MANY], {}, "deferred", "queued", True, True),
        ([RETRY], {"untried": 1}, "deferred", "queued", True, True),
    ],
)
def test_what_follows(answers, history, name, statuses, counted, waits):
    outcome = outcome_of(*answers, **history)
    assert (outcome.outcome, " ".join(outcome.statuses)) == (name, statuses)
    assert (outcome.counted, outcome.delay > 0) == (counted, waits)


def test_the_batch_shrinks_to_what_the_relay_took_or_else_by_half():
    assert outcome_of(OK, OK, OK, MANY, MANY, reached=[1, 2, 3]).batch_size == 3
    assert outcome_of(FATAL, RETRY, OK, MANY, reached=[3]).batch_size == 3
    assert outcome_of(RETRY, *[MANY] * 7, reached=range(2, 9)).batch_size == 4
    assert outcome_of(SPENT, MANY, *[SPENT] * 6).batch_size == 4
    assert outcome_of(*[MANY] * 9).batch_size == 4
    assert outcome_of(OK, RETRY).batch_size is None


def test_the_curves():
    assert [BACKOFF.planned(n) for n in (1, 2, 3, 4, 8)] == [3, 18, 83, 258, 3600]
    exponential = BACKOFF._replace(curve="exponential")
    assert [exponential.planned(n) for n in (1, 2, 3, 5000)] == [3, 6, 12, 3600]


def test_jitter_spreads_waits_within_the_limits():
    waits = [BACKOFF.after_failure(n) for n in (1, 20) for _ in range(100)]
    assert min(waits) >= 3 and max(waits) <= 3600 and len(set(waits)) > 150
    assert BACKOFF.after_free_try(5000) <= 60
    assert BACKOFF._replace(least=10, most=2).after_failure(1) == 2
