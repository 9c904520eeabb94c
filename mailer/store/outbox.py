"""Enqueueing a message and following it, with an application's rights: the public SQL only."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from mailer.errors import NoSchema
from mailer.store.database import COMMIT_DURABLY, LOCK_NOT_AVAILABLE, Database, DatabaseError

_JSON_COLUMNS = ("headers", "attachments", "metadata", "vars")
# A lock was not free, a deadlock, and a cancelled query, as which a lock's timeout is now and then reported.
_NOT_NOW = (LOCK_NOT_AVAILABLE, "40P01", "57014")
_PROMPT_AND_DURABLE = f"set_config('lock_timeout', '50ms', true), ({COMMIT_DURABLY})"


class Recipient(msgspec.Struct):
    address: str
    status: str
    reply: str | None


class Progress(msgspec.Struct):
    id: int
    status: str
    scheduled_for: datetime | None  # `send_at`, while that is in the future.
    next_attempt_at: datetime | None
    last_reply: str | None
    recipients: list[Recipient]

    @property
    def under_way(self) -> bool:
        return any(recipient.status in ("queued", "sending") for recipient in self.recipients)


async def enqueue(database: Database, columns: Mapping[str, object]) -> int:
    """The keys are names of columns, and never a user's text."""
    values: list[object] = []
    [id] = await _row(database, f"SELECT {_call(columns, values)}", values)
    return int(id)


async def enqueue_together(database: Database, messages: Sequence[Mapping[str, object]]) -> list[int] | None:
    """In one commit. None, with nothing enqueued, if one is refused or would keep the rest waiting.

    `database` may have `autocommit`: this is durable anyway, and cannot wait for a lock and commit late.
    """
    values: list[object] = []
    calls = ", ".join(_call(columns, values) for columns in messages)
    try:
        row = await _row(database, f"SELECT {_PROMPT_AND_DURABLE}, {calls}", values)
    except DatabaseError as error:
        # After any other error the commit may have happened, and a second try could double the mail.
        if error.is_about_the_data or error.is_denied or error.sqlstate in _NOT_NOW:
            return None
        raise
    return row[-len(messages) :]


async def require_enqueue(database: Database) -> None:
    """Raises what `enqueue` would if the database is away or has no schema, and enqueues nothing."""
    await _row(database, "SELECT 'mailer.enqueue'::regproc::oid")


def denial_of_message(error: DatabaseError) -> str | None:
    """The cause, if the role may enqueue, but not from this sender or to this queue."""
    if error.is_denied and error.problem.startswith("mailer."):
        return error.problem
    if error.is_denied and "row-level security" in error.problem:
        return "mailer.outbox: this role was not granted the queue: see `mailer grant ROLE --queue NAME`"
    return None


def _call(columns: Mapping[str, object], values: list[object]) -> str:
    """Adds its parameters to `values`."""
    arguments = []
    for name, value in columns.items():
        values.append(json.dumps(value, ensure_ascii=False) if name in _JSON_COLUMNS else value)
        arguments.append(f"{name} => ${len(values)}")
    return f"mailer.enqueue({', '.join(arguments)})"


async def _row(database: Database, query: str, values: Sequence[object] = ()) -> list[Any]:
    try:
        [row] = await database.fetch(query, *values, exact=True)
    except DatabaseError as error:
        if error.sqlstate in ("3F000", "42883"):  # No such schema, or function.
            raise NoSchema("the database has no current mailer schema: run `mailer migrate`") from None
        raise
    return list(row)


async def progress(database: Database, id: int) -> Progress | None:
    """None if the message was deleted."""
    rows = await database.fetch(
        """
        SELECT m.status, CASE WHEN m.send_at > now() THEN m.send_at END, m.next_attempt_at, m.last_reply,
            r.address, r.status, r.reply
        FROM mailer.messages m, mailer.recipients r
        WHERE m.id = $1 AND r.outbox_id = $1 ORDER BY r.address
        """,
        id,
    )
    if not rows:
        return None
    status, scheduled_for, next_attempt_at, last_reply = rows[0][:4]
    recipients = [Recipient(*row[4:]) for row in rows]
    return Progress(id, status, scheduled_for, next_attempt_at, last_reply, recipients)
