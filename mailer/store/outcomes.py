"""Recording what became of claimed mail."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from mailer.policy.outcome import MOST_MISHAPS, Outcome
from mailer.store.database import Database

_encode = msgspec.json.Encoder().encode


class Receipt(NamedTuple):
    busy: set[UUID]  # Locked by somebody else, or the worker has yet to check in: try again.
    lost: set[UUID]  # Marks and renewals that were refused.
    must_check_in: bool


class Reaped(NamedTuple):
    id: int
    queue: str
    outcome: str


async def exchange(
    database: Database,
    outcomes: Sequence[Outcome],
    marks: Sequence[Outcome],
    renewals: Sequence[UUID],
    lease: float,
    worker: UUID,
    beat: datetime | None,
) -> Receipt:
    """One durable commit, safe to repeat."""
    [(busy, lost, must_check_in)] = await database.fetch(
        "SELECT busy, lost, must_check_in FROM mailer.exchange($1, $2, $3, $4, $5, $6)",
        *(_encode(outcomes).decode(), _encode(marks).decode(), renewals, lease, worker, beat),
    )
    return Receipt(set(busy), set(lost), must_check_in)


async def reap(database: Database, delays: list[float], give_up_seconds: float) -> list[Reaped]:
    rows = await database.fetch(
        "SELECT id, queue, outcome FROM mailer.reap($1, $2, $3)", delays, give_up_seconds, MOST_MISHAPS
    )
    return [Reaped(*row) for row in rows]


async def expire(database: Database, most: int) -> list[tuple[int, str]]:
    """Returns the id and queue of each."""
    return [
        (row["id"], row["queue"]) for row in await database.fetch("SELECT * FROM mailer.expire($1)", most)
    ]
