"""The attempts that a Message-ID in a relay's log may stand for."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from mailer.store.database import Database

MOST = 1000  # For one Message-ID. One more than this means that the list is not complete.


class Candidate(NamedTuple):
    message: int
    token: UUID
    state: Literal["accepted", "in doubt", "refused"]
    reply: str | None
    started_at: datetime
    finished_at: datetime  # Now, if it is still open.
    recipients: list[str]  # Those that its dot was for.
    unique: bool  # No attempt but those on record can have carried this Message-ID.
    is_stand_in: bool = False  # It stands for any attempt to its one recipient that a restore forgot.


async def by_message_id(database: Database, message_ids: Collection[str]) -> dict[str, list[Candidate]]:
    """Attempts whose dot may have left, by Message-ID without its angle brackets."""
    found = defaultdict(list)
    if message_ids:
        query = """SELECT message_id, message, token, state, reply, started_at, finished_at,
                       recipients, is_unique, is_stand_in
                   FROM mailer.attempts_carrying($1, $2)"""
        for message_id, *fields in await database.fetch(query, list(message_ids), MOST + 1):
            found[message_id].append(Candidate(*fields))
    return found
