"""A worker's part in finding out whether the database has forgotten commits."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec

from mailer.store.database import Database
from mailer.store.overview import Presence


class CheckedIn(NamedTuple):
    run: int
    beat: datetime | None  # The worker's last that the database has.
    must_vouch: bool
    seen: list[UUID]  # Workers.
    is_trusted: bool  # No roll call is open.


class Progress(NamedTuple):
    state: Literal["asking", "released", "parking", "parked"] | None
    changed: list[str]
    parked: int


async def check_in(
    database: Database, worker: UUID, beat: datetime | None, presence: Presence | None
) -> CheckedIn:
    """With a presence, it also writes a beat."""
    [row] = await database.fetch(
        "SELECT run, beat, must_vouch, seen, is_trusted FROM mailer.check_in($1, $2, $3)",
        *(worker, beat, presence and msgspec.json.encode(presence).decode()),
    )
    return CheckedIn(*row)


async def mend(database: Database, worker: UUID, records: str) -> int:
    """Returns how many of the records had to be written again."""
    return int(await database.value("SELECT mailer.mend($1, $2)", worker, records))


async def vouch(
    database: Database,
    worker: UUID,
    beat: datetime | None,
    run: int,
    presence: Presence,
    *,
    remembers_all: bool,
    seen: Collection[UUID],
) -> datetime | None:
    """Returns the new beat, or None if that run is over already."""
    new_beat: datetime | None = await database.value(
        "SELECT mailer.vouch($1, $2, $3, $4, $5, $6)",
        *(worker, beat, run, msgspec.json.encode(presence).decode(), remembers_all, list(seen)),
    )
    return new_beat


async def advance(database: Database, patience: float, most: int) -> Progress:
    query = "SELECT state, changed, parked FROM mailer.advance_roll_call($1, $2)"
    [row] = await database.fetch(query, patience, most)
    return Progress(*row)


async def check_out(database: Database, worker: UUID, beat: datetime | None) -> bool:
    return bool(await database.value("SELECT mailer.check_out($1, $2)", worker, beat))
