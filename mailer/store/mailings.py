"""The progress of mailings. A mailing is all the mail with one tag."""

from datetime import datetime

import msgspec
from msgspec import Struct

from mailer.store.database import Database


class Mailing(Struct, kw_only=True):
    """Each message counts once, so the counts from `waiting` to `discarded` add up to `total`."""

    tag: str
    total: int
    waiting: int
    sent: int
    failed: int = 0
    bounced: int = 0
    parked: int = 0
    partial: int = 0
    expired: int = 0
    cancelled: int = 0
    discarded: int = 0
    later: int = 0  # Of the waiting: scheduled, or waiting for a retry.
    next_at: datetime | None  # When the first of those is due.
    per_second: float | None  # None if it does not move.
    seconds_left: float | None = None  # For the mail that is due, at that rate.
    since: datetime | None  # Set if finished mail that was enqueued earlier is left out.
    counted_at: datetime

    def __post_init__(self) -> None:
        if self.per_second:
            self.seconds_left = (self.waiting - self.later) / self.per_second


async def mailings(database: Database) -> list[Mailing]:
    """Those under way, and then those that have lately finished. Large counts are some seconds old."""
    return msgspec.json.decode(await database.value("SELECT mailer.mailings()"), type=list[Mailing])


async def mailing(database: Database, tag: str, *, most: int | None = None) -> Mailing | None:
    """With `most`, it counts a longer history only from the hour in which that many newest messages begin."""
    found = await database.value("SELECT mailer.mailing($1, $2)", tag, most)
    return msgspec.json.decode(found, type=Mailing) if found else None
