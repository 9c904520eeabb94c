"""The actions, in the words of the commands and the review page. `mailer.choices` says when each applies."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from mailer.parsing.times import parse_time
from mailer.wording import counted

TWICE = "An earlier attempt may have arrived, so they may get it twice."


class Decision(NamedTuple):
    label: str
    done: str  # Completes "3 messages …".
    effect: str
    risky: bool = False


DECISIONS = {
    "confirm": Decision("Confirm", "recorded as sent", "It did arrive. Parked recipients become sent."),
    "retry": Decision("Retry", "queued again", "Queue recipients again who failed, or whom a rule stopped."),
    "resend_anyway": Decision(
        "Resend anyway",
        "queued again",
        "Queue parked recipients again. They may get it twice.",
        risky=True,
    ),
    "discard": Decision(
        "Discard", "discarded", "Give up on failed and parked recipients, for good.", risky=True
    ),
    "reschedule": Decision("Reschedule", "rescheduled", "Send queued mail at another time."),
    "cancel": Decision("Cancel", "cancelled", "Stop mail that has not yet left, for good.", risky=True),
    "park": Decision("Park", "parked", "Set unfinished mail aside for review, scheduled mail included."),
}
RESENDS = ("retry", "resend_anyway")
# Parking is for a restore, and is not suggested for ordinary mail.
OFFERED = [action for action in DECISIONS if action != "park"]


def parse_send_at(typed: str, now: datetime) -> datetime:
    """The time for `reschedule`. One that has passed is likely a slip, and sending cannot be undone."""
    if (send_at := parse_time(typed, now, "future")).year >= 9999:
        raise ValueError("it must be before the year 9999")
    if send_at < now.astimezone() - timedelta(minutes=1):
        raise ValueError("that time has passed: write now to send at once")
    return send_at


def done(action: str, send_at: datetime | None, moment: Callable[[datetime], str]) -> str:
    """The words that follow "3 messages" in a report."""
    if send_at is None:
        return DECISIONS[action].done
    return f"{DECISIONS[action].done} to {moment(send_at) if send_at > datetime.now(UTC) else 'go now'}"


@dataclass
class Leftovers:
    """Messages with a recipient whom an action does not change, counted by the reason."""

    whole: Counter[str] = field(default_factory=Counter)
    part: Counter[str] = field(default_factory=Counter)  # It does change their other recipients.

    def count(self, why: str, messages: int = 1, *, in_part: bool = False) -> None:
        (self.part if in_part else self.whole).update(+Counter({why: messages}))

    def sentences(self) -> list[str]:
        return [
            *(f"{counted(n)} left alone, {'each ' * (n > 1)}because {why}." for why, n in self.whole.items()),
            *(f"In {counted(n)}, a recipient is left alone, because {why}." for why, n in self.part.items()),
        ]
