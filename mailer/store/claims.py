"""Finding and leasing mail."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from mailer.policy.lanes import Lane
from mailer.policy.lines import Line
from mailer.policy.outcome import Lease
from mailer.store import schema
from mailer.store.content import Row
from mailer.store.database import Database

# A larger message is loaded only when a connection is ready for it, and is composed in a thread.
INLINE_SIZE = 256 * 1024
_CLAIM_BYTES = 8 * 1024 * 1024

CHANNEL = "mailer"  # For NOTIFY.

# The first thirteen columns are the fields of a Lease.
_CLAIM = """
SELECT (lease).token, (step).message, (lease).resend, (lease).failures, (lease).failing_for, (lease).waits,
    (lease).reconnects, (step).batch_size, (lease).mishaps, (lease).spared_for, (lease).sender, (lease).slots,
    (lease).domains, (step).queue, (lease).size, (lease).created_at, (lease).addresses, (step).kind,
    (step).seconds, (step).lane, (step).own_size, (content).*
FROM mailer.claim($1)"""
_SURVEY = """
SELECT queue, lane, priority, due_in, newest, notifies, stirred, paused, resumes
FROM mailer.survey($1, $2, $3, $4)"""


class Claim(Lease, kw_only=True):
    queue: str
    size: int
    own_size: int  # Of a large message, this leaves out its template's attachments.
    created_at: datetime
    addresses: list[str | None]  # For each of `slots`, the address on which suppressions were judged.
    row: Row | None  # Of `mailer.content`, unless `own_size` is large.
    is_alone: bool = False


class Request(msgspec.Struct, kw_only=True):
    """The SQL type `mailer.claim_request`, which explains each field."""

    version: int = schema.VERSION
    worker: UUID
    beat: datetime | None
    relay: str
    lease_seconds: float
    lines: list[Line]
    most: int
    most_per_queue: int
    stopped: dict[str, None] = {}
    newest_first: bool = False
    unrefused_only: bool = False
    small_only: bool = False
    inline_size: int = INLINE_SIZE
    most_bytes: int = _CLAIM_BYTES


class Wait(NamedTuple):
    """A rate limit, an upgrade of the schema or a roll call stopped a claim."""

    queue: str | None  # None: it stops all of the relay's mail.
    wait: float


class Suppressed(NamedTuple):
    """A message that lost a recipient to a suppression."""

    id: int
    queue: str
    is_list_mail: bool


class Claimed(NamedTuple):
    claims: list[Claim]
    waits: list[Wait]
    set_aside: list[Lane]  # Those that mail was moved to.
    expired: list[tuple[int, str]]  # The id and queue of each that was met on the way.
    suppressed: list[Suppressed]


class Survey(NamedTuple):
    lines: list[Line]
    notifies: bool  # Whether INSERTs on this server ever NOTIFY.
    stirred: bool  # An INSERT that will not NOTIFY may be about to commit.
    paused: list[str]
    resumes: int  # It changes with each `mailer resume`.


async def survey(database: Database, lanes: list[Lane] | None, *, sleepy: bool, with_newest: bool) -> Survey:
    """It looks at ordinary mail, and at these lanes. None stands for all."""
    queues, names = (None, None) if lanes is None else ([x.queue for x in lanes], [x.name for x in lanes])
    rows = await database.fetch(_SURVEY, sleepy, queues, names, with_newest)
    lines = [Line(*row[:5]) for row in rows if row["queue"] is not None]
    return Survey(lines, *rows[0][5:])


async def claim(database: Database, request: Request) -> Claimed:
    rows = await database.fetch(_CLAIM, msgspec.json.encode(request).decode())
    claimed = Claimed([], [], [], [], [])
    for row in rows:
        match row["kind"]:
            case "leased":
                content = None if row["id"] is None else row
                claimed.claims.append(
                    Claim(
                        *row[:13],
                        queue=row[13],
                        size=row[14],
                        own_size=row["own_size"],
                        created_at=row[15],
                        addresses=row[16],
                        row=content,
                    )
                )
            case "set_aside":
                claimed.set_aside.append(Lane(row["queue"], row["lane"]))
            case "wait":
                claimed.waits.append(Wait(row["queue"], row["seconds"]))
            case "expired":
                claimed.expired.append((row["message"], row["queue"]))
            case "suppressed" | "unlisted":
                claimed.suppressed.append(Suppressed(row["message"], row["queue"], row["kind"] == "unlisted"))
    return claimed
