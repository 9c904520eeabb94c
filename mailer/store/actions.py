"""Deciding on messages, one or many. The rules themselves are in SQL: `mailer.choices` and `mailer.act`."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from mailer.decisions import Leftovers
from mailer.store.access import may_decide
from mailer.store.database import Database

type Whom = tuple[str | None, ...]  # The arguments of `mailer.whom_for`.

ANYBODY: Whom = (None, None, None, None)

_BATCH = 200  # A batch holds its messages locked for a few hundredths of a second.
_MOVED_ON = "it had changed or left since you looked"


class Option(Struct):
    """What an action would do to one message."""

    recipients: int
    obstacle: str | None  # Why it would not change the others.
    may_have_arrived: bool


class Standing(Struct):
    """A message in brief, and whether an action fits it. Only `id` and `refusal` if there is none."""

    id: int
    status: str | None
    recipient: str | None  # The first that is meant.
    subject: str | None
    refusal: str | None
    may_have_arrived: bool
    seen_at: datetime


class Earlier(Struct):
    """The last of some decisions, and how many messages they were about."""

    actor: str
    at: datetime
    messages: int


class Batch(NamedTuple):
    covered: int
    changed: list[int]


async def by_status(database: Database) -> dict[str, list[str]]:
    """The actions for recipients with each status."""
    rows = await database.fetch(
        "SELECT status, array_agg(action) FROM mailer.transitions, unnest(from_statuses) status GROUP BY 1"
    )
    return {row[0]: row[1] for row in rows}


async def options(database: Database, message: int) -> dict[str, Option]:
    """The actions that are for any of its recipients. There are none for a role that may not decide."""
    if not await may_decide(database):
        return {}
    rows = await database.fetch(
        """SELECT action, recipients, obstacle, may_have_arrived
           FROM mailer.transitions, mailer.weigh(action, ARRAY[$1::bigint])""",
        message,
    )
    return {action: Option(*rest) for action, *rest in rows}


async def standings(
    database: Database, action: str, ids: Sequence[int], whom: Whom = ANYBODY, send_at: datetime | None = None
) -> list[Standing]:
    rows = await database.fetch(
        """SELECT given.id, m.status,
               (SELECT address FROM mailer.visible_recipient WHERE outbox_id = given.id
                ORDER BY NOT mailer.is_meant(whom, status, cause, reply, address, normal), slot LIMIT 1),
               mailer.start_of(m.subject, 400), mailer.refusal($1, given.id, $7),
               (SELECT may_have_arrived FROM mailer.weigh($1, ARRAY[given.id])) IS TRUE, now()
           FROM mailer.whom_for($3, $4, $5, $6) whom, unnest($2::bigint[]) given(id)
               LEFT JOIN LATERAL (SELECT * FROM mailer.messages WHERE id = given.id LIMIT 1) m ON true
           ORDER BY given.id""",
        action,
        list(ids),
        *whom,
        send_at,
    )
    return [Standing(*row) for row in rows]


async def earlier(
    database: Database, actions: Sequence[str], ids: Sequence[int], *, after: datetime | None = None
) -> Earlier | None:
    rows = await database.fetch(
        """SELECT actor, at, count(*) OVER () FROM unnest($2::bigint[]) id, LATERAL (
               SELECT actor, at FROM mailer.actions WHERE outbox_id = id AND action = ANY($1)
                   AND (at > $3) IS NOT FALSE ORDER BY at DESC LIMIT 1) a
           ORDER BY at DESC LIMIT 1""",
        actions,
        list(ids),
        after,
    )
    return Earlier(*rows[0]) if rows else None


async def apply(
    database: Database,
    action: str,
    ids: Sequence[int],
    *,
    reason: str,
    person: str | None,
    seen_at: datetime | None,
    left: Leftovers,
    whom: Whom = ANYBODY,
    send_at: datetime | None = None,
) -> AsyncIterator[Batch]:
    """Works in batches, each its own commit. It changes only the recipients that `whom` means.

    A message that the action does not fit, or that has changed since `seen_at`, is left alone.
    Whatever it leaves is added to `left`, whose counts of partly changed messages it takes anew.
    """
    left.part.clear()
    for start in range(0, len(ids), _BATCH):
        batch = list(ids[start : start + _BATCH])
        rows = await database.fetch(
            """WITH acted AS (
                   SELECT * FROM mailer.act($1, $2, $3, $4, $5, mailer.whom_for($6, $7, $8, $9), $10))
               SELECT id, message IS NOT NULL, CASE WHEN message IS NOT NULL THEN obstacle ELSE (
                   SELECT obstacle FROM mailer.weigh($1, ARRAY[id], mailer.whom_for($6, $7, $8, $9), $10)) END
               FROM unnest($2::bigint[]) id LEFT JOIN acted ON message = id ORDER BY id""",
            *(action, batch, reason, person, seen_at, *whom, send_at),
        )
        for _, is_changed, obstacle in rows:
            if obstacle or not is_changed:
                left.count(obstacle or _MOVED_ON, in_part=is_changed)
        yield Batch(len(batch), [id for id, is_changed, _ in rows if is_changed])
    await database.fetch("SELECT mailer.forget_census()")


async def forget(database: Database, address: str, *, as_sender: bool) -> int:
    """Returns how many messages it changed. It reads all the mail, which can take minutes."""
    [(count,)] = await database.fetch(
        "SELECT mailer.forget($1, $2)", address, as_sender, timeout=86400, exact=True
    )
    return int(count)
