"""From what each recipient was told to what becomes of the message."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from mailer.policy.backoff import Backoff
from mailer.policy.replies import Meaning, Stage
from mailer.policy.trouble import Kind, Turn

# A relay that ends every connection early is not merely recycling them.
_FREE_RECONNECTS = 3
# A message fails once this many tries in a row have ended with its worker dead, or unable to load it.
MOST_MISHAPS = 5


class Fate(StrEnum):
    """What can befall a recipient besides a refusal."""

    ACCEPTED = "accepted"
    IN_DOUBT = "in doubt"  # The dot may have left, and no answer came.
    NOT_SENT = "not sent"  # We stopped, through no fault of the message or the relay.
    DROPPED = "dropped"  # The relay had stalled before the mark, and other mail needed the connection.
    NOT_LOADED = "not loaded"  # The database could not give us its content.
    WITHHELD = "withheld"  # The staging guard kept the recipient out of the envelope.


class Answer(NamedTuple):
    kind: Fate | Meaning
    reply: str  # The relay's words, or ours. It may hold an address: for the database only.
    cause: str | None = None  # Fixed words of ours, fit for logs and alerts.
    about_message: bool = False
    stage: Stage | None = None  # What the relay was answering.
    fingerprint: str | None = None  # Set for a 5xx that the table does not know.
    spared_for: str | None = None  # Set once such a 5xx is taken to be about more than this message.
    lane: str | None = None  # Where the message is to wait.

    @property
    def is_a_reply(self) -> bool:
        """The relay gave it. Our own words never start with a code."""
        return self.reply[:3].isdigit()


class Lease(Struct):
    """A claimed message, as far as decisions need it."""

    token: UUID
    id: int
    resend: bool
    failures: int
    failing_for: float
    waits: int
    reconnects: int
    batch_size: int | None
    mishaps: int
    spared_for: str | None
    sender: str
    slots: list[int]  # Its queued recipients, the least tried first.
    domains: list[str]  # The domain of each.
    turn: Turn | None = None  # Set if it was claimed on the turn of a scope in trouble.
    stopped_slots: frozenset[int] = frozenset()  # Recipients whose domain is in trouble.

    @property
    def is_likely_to_stall(self) -> bool:
        return bool(self.turn and self.turn.trouble.kind is Kind.STALL)


class Outcome(Struct, omit_defaults=True):
    """The SQL type `mailer.outcome`. With only an id and a token, it gives a claim back."""

    id: int
    token: UUID
    stage: str | None = None
    outcome: str | None = None
    reply: str | None = None
    slots: list[int] = []
    statuses: list[str] = []
    replies: list[str] = []
    causes: list[str | None] = []
    reached: list[int] = []
    counted: bool = False
    failed: bool = False
    failing: bool = False
    delay: float = 0.0
    waits: int | None = None
    reconnects: int | None = None
    batch_size: int | None = None
    mishaps: int = 0
    spared_for: str | None = None
    lane: str | None = None


_FINAL = {Fate.ACCEPTED: "sent", Fate.IN_DOUBT: "parked", Meaning.FATAL: "failed", Fate.WITHHELD: "cancelled"}
_RELAYS_TROUBLE = {Meaning.THROTTLE, Meaning.ACCOUNT, Meaning.HOLD, Fate.DROPPED}


def decide(
    lease: Lease, answers: Mapping[int, Answer], reached: list[int], stage: str, backoff: Backoff
) -> Outcome:
    """`answers` is by slot, for the recipients that were tried. `reached` are those that a dot was for."""
    outcome = Outcome(lease.id, lease.token, stage, slots=list(answers), reached=reached)
    kinds = {answer.kind for answer in answers.values()}
    retried: set[Fate | Meaning] = {Meaning.RETRY, Fate.IN_DOUBT} if lease.resend else {Meaning.RETRY}
    progress = not kinds.isdisjoint(_FINAL.keys() - retried)
    left_over = len(answers) < len(lease.slots)

    if Meaning.TOO_MANY_RECIPIENTS in kinds:
        # There can be more answers than RCPTs: two spellings of one address share one.
        offered = min(len(answers), lease.batch_size or len(answers))
        taken = _taken(answers, reached)
        outcome.batch_size = min(taken, offered) or max(offered // 2, 1)
        left_over = True
        if offered == 1:
            retried.add(Meaning.TOO_MANY_RECIPIENTS)
        elif not taken:
            progress = True  # Halving comes to an end.
    elif Meaning.SPENT in kinds:
        # Bad recipients use up a relay's cap on errors. Tries that each settle some come to an end.
        outcome.reconnects = 1 if progress else lease.reconnects + 1
        if outcome.reconnects > _FREE_RECONNECTS:
            retried.add(Meaning.SPENT)
    if lease.reconnects and Meaning.SPENT not in kinds:
        outcome.reconnects = 0
    if Fate.NOT_LOADED in kinds:
        outcome.mishaps = lease.mishaps + 1
        retried.add(Fate.NOT_LOADED)

    # Recipients that have not had their turn do not wait behind one that is deferred.
    outcome.failed = not kinds.isdisjoint(retried) and not (left_over and progress)
    outcome.failing = outcome.failed or any(answer.about_message for answer in answers.values())
    outcome.counted = outcome.failed or not kinds.isdisjoint(_FINAL)
    if not kinds.isdisjoint(_RELAYS_TROUBLE):
        outcome.waits = lease.waits + 1
        for answer in answers.values():
            outcome.lane = outcome.lane or answer.lane
            outcome.spared_for = outcome.spared_for or answer.spared_for
        # A spared message keeps its place at the head, where even a worker that starts later meets it first.
        outcome.delay = 0 if outcome.spared_for else backoff.after_free_try(outcome.waits)
    elif lease.waits and outcome.counted:
        outcome.waits = 0
    if outcome.failed:
        outcome.delay = backoff.after_failure(lease.failures + 1)

    exhausted = outcome.failed and backoff.gives_up(lease.failures + 1, lease.failing_for)
    exhausted = exhausted or outcome.mishaps >= MOST_MISHAPS
    too_old = lease.failing_for >= backoff.give_up_seconds
    for answer in answers.values():
        status, reply = _FINAL.get(answer.kind, "queued"), answer.reply
        if answer.kind in retried and not exhausted:
            status = "queued"
        elif status == "queued" and (answer.kind in retried or (answer.about_message and too_old)):
            status, reply = "failed", f"gave up after: {reply}"
        outcome.statuses.append(status)
        outcome.replies.append(reply)
        outcome.causes.append(answer.cause)

    outcome.outcome = _name(outcome, kinds)
    outcome.reply = answers[reached[0]].reply if reached else outcome.replies[-1]
    return outcome


def _taken(answers: Mapping[int, Answer], reached: list[int]) -> int:
    """How many recipients came before the relay's cap, or 0 if the transaction did not show it."""
    if not reached or answers[reached[0]].kind is Meaning.TOO_MANY_RECIPIENTS:
        return 0
    return [answer.kind for answer in answers.values()].index(Meaning.TOO_MANY_RECIPIENTS)


def _name(outcome: Outcome, kinds: set[Fate | Meaning]) -> str:
    statuses = set(outcome.statuses)
    if Fate.IN_DOUBT in kinds:
        return "parked" if "parked" in statuses else "unsure"
    if "sent" in statuses:
        return "sent" if len(statuses) == 1 else "partial"
    if statuses <= {"failed", "cancelled"}:
        return "failed" if "failed" in statuses else "cancelled"
    return "deferred" if outcome.counted else "not_sent"
