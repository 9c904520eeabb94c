"""Everything on record about one message."""

from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct

from mailer.decisions import RESENDS
from mailer.store.database import Database

# What can have become of a recipient, with what most needs a person first.
_BY_TROUBLE = (
    *("parked", "failed", "bounced", "complained", "expired", "cancelled", "discarded"),
    *("queued", "sending", "sent"),
)


class Recipient(Struct):
    address: str
    field: str | None  # To, Cc or Bcc, if that is known.
    status: str
    cause: str | None
    reply: str | None
    delivery_token: UUID | None  # The attempt that gave it its status.
    delivery: str | None  # What became of it after the relay, if anybody reported that.
    delivery_at: datetime | None
    delivery_detail: str | None

    @property
    def verdict(self) -> str:
        """Its status, unless that is `sent` and bad news came afterwards."""
        if self.status == "sent" and self.delivery in ("bounced", "complained"):
            return self.delivery
        return self.status


class PastAttempt(Struct):
    delivery_token: UUID
    relay: str
    stage: str
    outcome: str | None  # None while it is open.
    reply: str | None
    started_at: datetime
    finished_at: datetime | None


class Action(Struct):
    action: str
    actor: str
    reason: str
    at: datetime
    recipients: int


class Report(Struct):
    """A delivery, a bounce or a complaint."""

    address: str
    kind: str
    source: str
    detail: str | None
    at: datetime


class Suppression(Struct):
    address: str
    queue: str  # "" for all
    reason: str
    created_at: datetime


class History(Struct):
    id: int
    queue: str
    status: str
    from_addr: str
    sender: str  # The address in `from_addr`, as a hold spells it.
    reply_to: str | None
    subject: str | None
    template: str | None
    template_version: int | None
    is_erased: bool  # Its content is gone.
    tag: str | None
    metadata: Any
    priority: int
    idempotency_key: str | None
    message_id_header: str
    created_at: datetime
    send_at: datetime | None
    expires_at: str | None  # As text: it may be infinite.
    next_attempt_at: datetime | None
    finished_at: datetime | None
    recipients: list[Recipient]
    queued_domains: list[str]  # Of the recipients who still wait.
    attempts: list[PastAttempt]  # Without the stand-ins for those that a restore forgot.
    actions: list[Action]
    events: list[Report]
    suppressions: list[Suppression]  # Those that its bounces and complaints caused, until they are lifted.
    seen_at: datetime

    @property
    def verdict(self) -> str:
        """Its status, unless that is `sent` and bad news came about any recipient."""
        return next(iter(self.by_verdict()), "sent") if self.status == "sent" else self.status

    @property
    def made_from(self) -> str | None:
        """Its template, for people."""
        return f"{self.template}, version {self.template_version}" if self.template_version else self.template

    @property
    def deadline(self) -> datetime | None:
        """`expires_at`, unless it is unset, infinite or outside Python's calendar."""
        try:
            return datetime.fromisoformat(self.expires_at or "")
        except ValueError:
            return None

    def last_resent(self) -> Action | None:
        return next((a for a in reversed(self.actions) if a.action in RESENDS), None)

    def by_verdict(self) -> dict[str, list[Recipient]]:
        """The recipients, with those in trouble first."""
        in_order = sorted(self.recipients, key=lambda r: ("To", "Cc", "Bcc", None).index(r.field))
        groups = {verdict: [r for r in in_order if r.verdict == verdict] for verdict in _BY_TROUBLE}
        return {verdict: group for verdict, group in groups.items() if group}

    def attempts_in_doubt(self) -> list[PastAttempt]:
        """What to look for in the relay's log. Mail that was parked after a restore has none on record."""
        tokens = {recipient.delivery_token for recipient in self.recipients if recipient.status == "parked"}
        return [a for a in self.attempts if a.delivery_token in tokens and a.outcome in ("parked", "unsure")]


async def history(database: Database, message: int) -> History | None:
    found = await database.value(
        """SELECT to_jsonb(m) || jsonb_build_object(
               'seen_at', now(),
               'send_at', CASE WHEN m.send_at > '1970-01-01' THEN m.send_at END,  -- Not -infinity.
               -- As text, if Python could not hold it. Rows from before the limit on depth may be deeper.
               'metadata', CASE WHEN m.metadata @? 'strict $.**{101}'
                                    OR m.metadata @? 'strict $.** ? (@ > 1e308 || @ < -1e308)'
                                THEN to_jsonb(m.metadata::text) ELSE m.metadata END,
               'sender', (mailer.read_element(m.from_addr, false)).normal,
               'reply_to', addressing.reply_to,
               'is_erased', addressing.is_erased,
               'recipients', ARRAY(SELECT to_jsonb(r) || jsonb_build_object('field', fields->address)
                                   FROM mailer.recipients r WHERE outbox_id = $1 ORDER BY address),
               'queued_domains', ARRAY(
                   SELECT DISTINCT substring(coalesce(normal, lower(address)) FROM '[^@]*$')
                   FROM mailer.visible_recipient WHERE outbox_id = $1 AND status = 'queued'),
               'events', ARRAY(SELECT to_jsonb(e) FROM mailer.events e WHERE outbox_id = $1 ORDER BY at),
               'suppressions', ARRAY(
                   SELECT to_jsonb(s) FROM mailer.suppressions s
                   WHERE reason LIKE '%(message ' || $1::bigint || ')' AND address = ANY(ARRAY(
                       SELECT mailer.normal_address(address) FROM mailer.events
                       WHERE outbox_id = $1 AND kind <> 'delivered'))
                   ORDER BY created_at),
               'attempts', ARRAY(SELECT to_jsonb(a) FROM mailer.attempts a
                                 WHERE outbox_id = $1 AND relay <> '' ORDER BY started_at),
               'actions', ARRAY(SELECT to_jsonb(a) FROM mailer.actions a WHERE outbox_id = $1 ORDER BY at))
           FROM mailer.messages m, mailer.addressing($1) WHERE id = $1""",
        message,
    )
    return msgspec.json.decode(found, type=History) if found else None
