"""One message's story in plain words, with no I/O. The review page and `mailer show` both tell it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from mailer.store.history import Action, History, PastAttempt, Report
from mailer.wording import counted

OUTCOMES = {
    None: "A worker began to send it, and is still at it",
    "sent": "The relay accepted it",
    "partial": "The relay accepted it for some of the recipients",
    "failed": "It failed, and was given up",
    "deferred": "The relay did not take it this time",
    "not_sent": "It was not sent, through no fault of its own, so this try does not count",
    "parked": "No answer to it was recorded, so it may have arrived. It was parked",
    "unsure": "No answer to it was recorded, so it may have arrived. It was queued again, as if_unsure asks",
    "abandoned": "Its worker went away before sending it",
    "cancelled": "It was stopped before the relay could take it",
}
ACTIONS = {
    "cancel": "Cancelled by {actor}",
    "reschedule": "Rescheduled by {actor}",
    "retry": "Queued again by {actor}",
    "resend_anyway": "Queued again, at the risk of a second copy, by {actor}",
    "confirm": "Confirmed as sent by {actor}",
    "discard": "Discarded by {actor}",
    "park": "Parked by {actor}",
    "record_acceptance": "Evidence that the relay had accepted it was recorded by {actor}",
    "key_reused": "Its idempotency key was given to a later message by {actor}",
    "forget": "A person in it was forgotten by {actor}",
    "open": "Its content was opened by {actor}",
}
_REPORTS = {"delivered": "Delivered to", "bounced": "Bounced for", "complained": "Reported as spam by"}
_BY_EVIDENCE = "accepted, according to "  # How `mailer.record_acceptance` starts a reply.
_MOST_LISTED = 5  # More of one kind become one step. Each recipient's own line still has its details.


class Step(Struct):
    at: datetime | None  # None if the time is not on record.
    kind: str  # An outcome, an action or an event, or else enqueued, suppressed or expired.
    text: str
    detail: str | None = None  # The words of a relay, a provider or a person.
    relay: str | None = None
    until: datetime | None = None  # Set if the step stands for many, of which `at` is the first.


def timeline(message: History) -> list[Step]:
    """Oldest first, and then the steps whose time is not known."""
    steps = [
        *map(_attempt, message.attempts),
        *map(_action, message.actions),
        *_reports(message.events),
        *_suppressions_made(message),
        *_stopped_by_suppression(message),
        *_expiry(message),
    ]
    timed = sorted(((_place(step, step.at), n) for n, step in enumerate(steps) if step.at))
    return [
        Step(message.created_at, "enqueued", f"Enqueued in queue {message.queue}"),
        *(steps[n] for _, n in timed),
        *(step for step in steps if not step.at),
    ]


def _place(step: Step, at: datetime) -> datetime:
    """Most reports give whole seconds, which would put a quick delivery before its acceptance."""
    return at.replace(microsecond=999_999) if step.kind in _REPORTS and not at.microsecond else at


def _attempt(attempt: PastAttempt) -> Step:
    kind, reply = attempt.outcome or "sending", attempt.reply or ""
    text = OUTCOMES.get(attempt.outcome, kind)
    if reply.startswith(_BY_EVIDENCE):  # The attempt's end is then not the time of the acceptance.
        text, reply = "No answer to it was recorded, but the relay turned out to have accepted it", ""
    elif kind == "failed" and reply.startswith("5"):
        text = "The relay refused it for good"
    return Step(attempt.finished_at or attempt.started_at, kind, text, reply or None, attempt.relay)


def _action(action: Action) -> Step:
    text = ACTIONS.get(action.action, f"{action.action} by {{actor}}").format(actor=action.actor)
    if action.recipients:
        text += f", for {counted(action.recipients, 'recipient')}"
    has_own_reason = action.action not in ("open", "forget")
    return Step(action.at, action.action, text, action.reason if has_own_reason else None)


def _reports(events: list[Report]) -> Iterator[Step]:
    groups: dict[tuple[str, str], list[Report]] = {}
    for event in events:
        groups.setdefault((event.kind, event.source), []).append(event)
    for (kind, source), group in groups.items():
        steps = [
            Step(e.at, kind, f"{_REPORTS[kind]} {e.address}, according to {source}", e.detail) for e in group
        ]
        whom = _whom([event.address for event in group])
        yield from _folded(steps, f"{_REPORTS[kind]} {whom}, according to {source}")


def _suppressions_made(message: History) -> list[Step]:
    steps = []
    for row in message.suppressions:
        where = f"queue {row.queue}" if row.queue else "all queues"
        steps.append(
            Step(row.created_at, "suppressed", f"{row.address} was suppressed in {where}", row.reason)
        )
    return _folded(steps, f"{len(steps):,} suppressions were added")


def _folded(steps: list[Step], summary: str) -> list[Step]:
    if len(steps) <= _MOST_LISTED:
        return steps
    return [Step(steps[0].at, steps[0].kind, summary, until=steps[-1].at)]


def _stopped_by_suppression(message: History) -> Iterator[Step]:
    stopped = [r.address for r in message.recipients if (r.status, r.cause) == ("cancelled", "suppressed")]
    if stopped:
        yield Step(_ended_at(message), "suppressed", f"A suppression stopped it for {_whom(stopped)}")


def _expiry(message: History) -> Iterator[Step]:
    if not (expired := [r.address for r in message.recipients if r.status == "expired"]):
        return
    resent, deadline = message.last_resent(), message.deadline
    queued_at = resent.at if resent else message.created_at
    # Mail that was queued after its deadline expired only when a worker next met it.
    at = deadline if deadline and deadline > queued_at else _ended_at(message)
    yield Step(at, "expired", f"It expired while it waited to go to {_whom(expired)}")


def _ended_at(message: History) -> datetime | None:
    """A recipient's own time is not stored, but an only recipient's end is the message's."""
    return message.finished_at if len(message.recipients) == 1 else None


def _whom(addresses: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(addresses))
    return ", ".join(distinct) if len(distinct) <= _MOST_LISTED else counted(len(distinct), "recipient")
