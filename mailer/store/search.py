"""Finding messages, newest first."""

import asyncio
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mailer.store.database import Database
from mailer.wording import GUARD_CAUSE

STATUSES = ("queued", "sending", "sent", "partial", "failed", "parked", "expired", "cancelled", "discarded")

# A confined role can read no table. For any other, the planner reduces this to outbox, summary and pending.
_SOURCE = """mailer.searchable o,
    LATERAL (SELECT o.id, o.status, o.parked, o.failed, o.mixed, o.reply, o.cause, o.failure) s,
    LATERAL (SELECT o.pending_id AS id, o.open_token AS token) p"""
# The bounds on o.id change no result: they let an index skip the history, or a backlog.
_BY_STATUS = {
    "failed": "s.failed",
    "parked": "s.parked",
    # Not IS NULL, which the planner takes to be rare until a sudden backlog has been analyzed.
    "queued": "p.id IS NOT NULL AND num_nulls(p.token) <> 0 AND o.id >= o.first_pending",
    "sending": "o.id = ANY(ARRAY(SELECT id FROM mailer.searchable WHERE open_token IS NOT NULL))",
    "sent": "s.status = 'sent' AND o.id <= o.last_sent",
}
# Given a join, the planner walks back through all the mail, in the hope of filling its page early.
_BY_RECIPIENT = """o.id = ANY(ARRAY(
    SELECT outbox_id FROM mailer.visible_recipient
    WHERE lower(address) = (mailer.read_element({}, true)).normal
        OR normal = (mailer.read_element({}, true)).normal))"""
# OFFSET keeps it a test of each candidate, and not a walk through every recipient.
_BY_REPLY = """(strpos(lower(s.reply), lower({})) > 0 OR s.mixed AND EXISTS (
    SELECT FROM mailer.visible_recipient
    WHERE outbox_id = o.id AND strpos(lower(reply), lower({})) > 0 OFFSET 0))"""
# These are also found behind the cause of another recipient.
_DROPPED = ("expired", "suppressed", GUARD_CAUSE)
_BY_ANY_CAUSE = """s.status <> 'sent' AND (s.cause = {} OR s.mixed AND EXISTS (
    SELECT FROM mailer.visible_recipient WHERE outbox_id = o.id AND cause = {} OFFSET 0))"""
_BY_TIME = "o.created_at DESC, o.id DESC"
# Only the index on the id serves a confined role. For any other, the planner drops this from the order.
_CONFINED_BY_ID = "CASE WHEN o.confined THEN o.id END DESC"
# The previous page's last message may have been deleted since.
_EARLIER = """CASE WHEN o.confined THEN o.id < {} ELSE (o.created_at, o.id) < (
    coalesce((SELECT created_at FROM mailer.searchable WHERE id >= {} ORDER BY id LIMIT 1), 'infinity'), {})
    END"""

# A page is a short walk along an index, whatever the statistics say. Which index depends on the values.
_PLAN_FOR_A_PAGE = """SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off"""
_TIMEOUT = 60.0


class Filter(Struct, kw_only=True):
    status: str | None = None  # `failed` and `parked` find any message with such a recipient.
    queue: str | None = None
    tag: str | None = None
    recipient: str | None = None  # A whole address, in any spelling.
    reply: str | None = None  # Part of a reply. Sent mail is searched only if `status` asks for it.
    cause: str | None = None
    since: datetime | None = None  # By created_at.
    until: datetime | None = None


class Message(Struct):
    id: int
    queue: str
    status: str
    from_addr: str
    recipient: str  # The first.
    recipients: int
    subject: str | None
    tag: str | None
    attempts: int
    last_reply: str | None
    cause: str | None
    created_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None


class Query:
    """The FROM and WHERE for a filter, over `o` (outbox), `s` (summary) and `p` (pending)."""

    def __init__(self, wanted: Filter) -> None:
        self.args: list[Any] = []
        self._conditions = ["true"]
        if wanted.status in _BY_STATUS:
            self.where(_BY_STATUS[wanted.status])
        elif wanted.status:
            self.where("s.status = {}", wanted.status)
        if wanted.status not in ("sent", "failed", "parked") and (wanted.reply or wanted.cause):
            self.where("s.status <> 'sent'")
        for value, condition in (
            # Not `=`, after which the planner would drop the column from ORDER BY: see `_order`.
            (wanted.queue, "o.queue = ANY(ARRAY[{}])"),
            (wanted.tag, "o.tag = ANY(ARRAY[{}])"),
            (wanted.since, "o.created_at >= {}"),
            (wanted.until, "o.created_at < {}"),
            (wanted.cause, "s.failure = {}" if wanted.status == "failed" else "s.cause = {}"),
            (wanted.recipient, _BY_RECIPIENT),
            (wanted.reply, _BY_REPLY),
        ):
            if value:
                self.where(condition, value)

    def where(self, condition: str, *values: object) -> None:
        """Each {} in the condition stands for its one value."""
        self.args += values
        self._conditions.append(condition.replace("{}", f"${len(self.args)}"))

    def __str__(self) -> str:
        return f"FROM {_SOURCE} WHERE {' AND '.join(self._conditions)}"


async def find(database: Database, wanted: Filter, *, limit: int, before: int | None = None) -> list[Message]:
    """`before` is the last id of the previous page."""
    any_recipient = wanted.cause in _DROPPED
    query, order = Query(replace(wanted, cause=None) if any_recipient else wanted), _order(wanted)
    if any_recipient:
        query.where(_BY_ANY_CAUSE, wanted.cause)
    if before is not None:
        query.where(_EARLIER if order.endswith(_BY_TIME) else "o.id < {}", before)
    async with database.connection() as connection, asyncio.timeout(_TIMEOUT):
        await connection.execute(f"BEGIN; {_PLAN_FOR_A_PAGE}")
        rows = await connection.fetch(
            f"""SELECT m.id, m.queue, m.status, mailer.start_of(m.from_addr, 400), r.first, r.count,
                    mailer.start_of(m.subject, 400), m.tag, m.attempts, m.last_reply, m.cause,
                    m.created_at, m.next_attempt_at, m.finished_at
                FROM unnest(ARRAY(SELECT o.id {query}
                                  ORDER BY {_CONFINED_BY_ID}, {order} LIMIT {limit:d}))
                        WITH ORDINALITY page(id, place),
                    LATERAL (SELECT * FROM mailer.messages WHERE id = page.id LIMIT 1) m,
                    LATERAL (SELECT (array_agg(address ORDER BY slot))[1] AS first, count(*)
                             FROM mailer.visible_recipient WHERE outbox_id = page.id) r
                ORDER BY page.place""",
            *query.args,
        )
        await connection.execute("COMMIT")
    return [Message(*row) for row in rows]


def _order(wanted: Filter) -> str:
    """Newest first, spelt so that only the filter's own index gives that order.

    Asked for `id` alone, the planner takes matches to be evenly spread, and walks back through all the mail
    to reach last month's campaign.
    """
    few = wanted.status not in (None, "", "sent", "queued")
    if few or wanted.recipient or wanted.cause or wanted.reply:
        return "o.id DESC"
    if wanted.tag:
        return f"o.tag DESC, {_BY_TIME}"
    if wanted.queue:
        return f"o.queue DESC, {_BY_TIME}"
    return _BY_TIME if wanted.since or wanted.until else "o.id DESC"
