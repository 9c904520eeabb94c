"""Finding and leasing mail."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias
from uuid import UUID

import asyncpg
import msgspec

from mailer.message import Attachment, Content
from mailer.policy.outcome import History
from mailer.policy.turns import Line
from mailer.store import schema
from mailer.store.database import Database

# A larger message is loaded only when a connection is ready for it, and is composed in a thread.
INLINE_SIZE = 256 * 1024
_CLAIM_BYTES = 8 * 1024 * 1024

# The first twelve columns are the fields of a Claim.
_CLAIM = """
SELECT (lease).token, (step).message, (lease).resend, (lease).failures, (lease).failing_for, (lease).waits,
    (lease).reconnects, (step).batch_size, (lease).slots, (step).queue, (lease).sender, (lease).size,
    (step).kind, (step).seconds, (content).*
FROM mailer.claim($1)"""

Row: TypeAlias = asyncpg.Record  # Of `mailer.content`.


class Mail(NamedTuple):
    content: Content
    envelope_from: str | None
    addresses: list[str | None]  # To, Cc and Bcc as they were typed: slot 1 is the first.


class Claim(History):
    queue: str
    sender: str
    size: int
    row: Row | None  # The content of a small message.


class Request(msgspec.Struct, kw_only=True):
    """The SQL type `mailer.claim_request`, which explains each field."""

    version: int = schema.VERSION
    relay: str
    lease_seconds: float
    lines: list[Line]
    most: int
    most_per_queue: int
    held_senders: list[str] = []
    unrefused_only: bool = False
    small_only: bool = False
    inline_size: int = INLINE_SIZE
    most_bytes: int = _CLAIM_BYTES


class Refusal(NamedTuple):
    """A rate limit, or an upgrade of the schema, stopped a claim."""

    queue: str | None  # None: it stops all of the relay's mail.
    wait: float


class Claimed(NamedTuple):
    claims: list[Claim]
    refusals: list[Refusal]
    expired: list[tuple[int, str]]  # The id and queue of each that was met on the way.
    suppressed: list[tuple[int, str]]  # Likewise, of each that lost a recipient to a suppression.


class Survey(NamedTuple):
    lines: list[Line]
    notifies: bool  # Whether INSERTs on this server ever NOTIFY.
    stirred: bool  # An INSERT that will not NOTIFY may be about to commit.
    paused: list[str]

    def is_paused(self, relay: str, queue: str) -> bool:
        return any(key in self.paused for key in ("all:", f"relay:{relay}", f"queue:{queue}"))


async def listen(database: Database, heard: Callable[[], None], check_every: float) -> None:
    await database.listen("mailer", heard, check_every)


async def survey(database: Database, *, sleepy: bool) -> Survey:
    rows = await database.fetch(
        "SELECT queue, lane, priority, head, due_in, notifies, stirred, paused FROM mailer.survey($1)", sleepy
    )
    lines = [Line(*row[:5]) for row in rows if row["queue"] is not None]
    return Survey(lines, *rows[0][5:])


async def claim(database: Database, request: Request) -> Claimed:
    rows = await database.fetch(_CLAIM, msgspec.json.encode(request).decode())
    claimed = Claimed([], [], [], [])
    for row in rows:
        match row["kind"]:
            case "leased":
                content = None if row["id"] is None else row
                claimed.claims.append(Claim(*row[:12], row=content))  # type: ignore[misc]
            case "wait":
                claimed.refusals.append(Refusal(row["queue"], row["seconds"]))
            case "expired":
                claimed.expired.append((row["message"], row["queue"]))
            case "suppressed":
                claimed.suppressed.append((row["message"], row["queue"]))
    return claimed


async def load(database: Database, token: UUID) -> Row | None:
    """A large message's content, unless the attempt is over."""
    rows = await database.fetch("SELECT * FROM mailer.load($1)", token)
    return rows[0] if rows else None


def mail_of(row: Row) -> Mail:
    to, cc, bcc = row["to_addrs"] or [], row["cc_addrs"] or [], row["bcc_addrs"] or []
    files = map(msgspec.json.decode, row["files"] or ())
    content = Content(
        from_addr=row["from_addr"],
        reply_to=row["reply_to"],
        to_addrs=[element for element in to if element],
        cc_addrs=[element for element in cc if element],
        subject=row["subject"],
        text_body=row["text_body"],
        html_body=row["html_body"],
        headers=msgspec.json.decode(row["headers"]) if row["headers"] else {},
        attachments=[
            Attachment(
                file["filename"], data, file.get("content_type") or None, file.get("content_id") or None
            )
            for file, data in zip(files, row["file_contents"] or (), strict=True)
        ],
        raw=row["raw"],
        message_id=row["message_id_header"],
        date=row["date"],
    )
    return Mail(content, row["envelope_from"], to + cc + bcc)
