"""Two workers write again what they did to one message, and the order in which they come does not matter."""

import uuid
from datetime import UTC, datetime

import msgspec
import pytest

from mailer.policy.journal import Record
from tests.store.test_actions import outcome
from tests.support.ledger import addresses

CLAIM = (
    "UPDATE mailer.pending SET token = $1, relay = '-', claimed_at = now(), lease_until = now(), mark = $2"
)


@pytest.fixture
async def db(databases):
    async with databases.create() as database:
        yield database


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "reversed"])
@pytest.mark.parametrize("survived", ["nothing", "the first claim", "the first mark"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["sent", "queued"], [None, "sent"], ["sent", "sent"]),
        (["sent", "queued"], [None, "parked"], ["sent", "parked"]),
        (["queued", "queued"], ["parked", "failed"], ["parked", "failed"]),
        (["parked", "queued"], ["sent", "queued"], ["sent", "queued"]),
    ],
)
async def test_whoever_may_have_a_copy_is_not_queued(db, first, second, expected, survived, order):
    id = await db.enqueue(to_addrs=addresses(2))
    created_at, tokens = (await db.message(id))["created_at"], [uuid.uuid4(), uuid.uuid4()]
    records = []
    for token, statuses in zip(tokens, (first, second), strict=True):
        told = outcome(id, token, [status or "queued" for status in statuses])
        if statuses[0] is None:  # That recipient was not in this attempt.
            told.slots, told.statuses, told.replies = told.slots[1:], told.statuses[1:], told.replies[1:]
        told.outcome = "parked" if "parked" in statuses else "sent" if "sent" in statuses else "deferred"
        told.reached = told.reached or told.slots  # Refused at the dot.
        records.append(Record(told, False, "default", datetime.now(UTC), created_at))
    if survived != "nothing":
        mark = outcome(
            id, tokens[0], ["parked" if slot in records[0].outcome.reached else "queued" for slot in (1, 2)]
        )
        await db.execute(CLAIM, tokens[0], msgspec.json.encode(mark).decode() if "mark" in survived else None)

    for repeat in (False, True):
        for record in records[::order]:
            text = msgspec.json.encode([record]).decode()
            assert await db.fetchval("SELECT mailer.mend(gen_random_uuid(), $1)", text) == (not repeat)

    assert [status for _, status in sorted((await db.recipient_statuses(id)).items())] == expected
    assert await db.fetchval("SELECT count(*) FROM mailer.pending") == ("queued" in expected)
