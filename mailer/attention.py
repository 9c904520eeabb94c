"""What needs a person, worked out from the overview with no I/O.

`mailer status`, the review page and the workers' reminders all show this one list. For a new kind of concern,
write a function like those below, and name it in `concerns`.
"""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from mailer.config.values import OVERDUE_SECONDS
from mailer.store.overview import Failures, Overview, PauseKind, Undecided
from mailer.wording import age, counted

# Causes that lie in the recipient's address or wishes, where no retry and no setting of ours can help.
# They come from `policy/reply_rules.py`, but for "bad address", which is found before sending.
UNMENDABLE = frozenset(
    {"unknown user", "bad recipient address or domain", "recipient does not take this mail", "bad address"}
)

_MOST_HOLDS = 5
_MOST_QUEUES = 10  # One held relay makes every queue overdue.
_RESTART_SECONDS = 10.0


class Reminder(Struct):
    """An alert that repeats while its concern lasts. Unlike a concern's text, it holds nothing private."""

    key: str  # The alert's tag, then whatever else sets it apart, joined by "/".
    title: str
    command: str
    extra: dict[str, int] = {}
    waiting_since: datetime | None = None  # If set, people get MAILER_REMIND_SECONDS from then to act.
    grace: float = 0.0  # How long it must last before it counts, in seconds.


class Concern(Struct):
    kind: str
    text: str
    command: str  # What to run next.
    stops_mail: bool = False
    reminders: list[Reminder] = []


def concerns(state: Overview, overdue_seconds: float | None = None) -> list[Concern]:
    """What stops mail comes first, then what awaits a decision.

    Without `overdue_seconds`, mail is overdue as soon as any running worker would say so.
    """
    theirs = [worker.overdue_seconds for worker in state.workers if worker.overdue_seconds]
    return [
        *_no_worker(state),
        *pauses(state),
        *_holds(state),
        *_unserved(state),
        *_overdue(state, overdue_seconds or min(theirs, default=OVERDUE_SECONDS)),
        *_undecided(state),
        *_expired(state),
    ]


def mendable(state: Overview) -> list[Failures]:
    """Failed mail with a recipient for whom something can still be done."""
    return [group for group in state.failures if not UNMENDABLE.issuperset(group.causes)]


def command(*words: object) -> str:
    """A command line that is safe to paste into a shell."""
    return shlex.join(["mailer", *map(str, words)])


def resume_command(kind: PauseKind, name: str) -> str:
    return command("resume", *(() if kind == "all" else (f"--{kind}", name)))


def pause_subject(kind: PauseKind, name: str) -> str:
    return "All sending" if kind == "all" else f"{kind.capitalize()} {name}"


def _no_worker(state: Overview) -> Iterator[Concern]:
    waiting = sum(queue.due + queue.sending for queue in state.queues)
    if waiting and not state.workers:
        text = f"No worker is running, with {counted(waiting)} due."
        yield Concern("no_worker", text, command("run"), stops_mail=True)


def pauses(state: Overview) -> Iterator[Concern]:
    for pause in state.pauses:
        why = f": {pause.reason}" if pause.reason else "."
        when = f"{age(state.age(pause.at))} ago by {pause.actor}"
        text = f"{pause_subject(pause.kind, pause.name)} was paused {when}{why}"
        yield Concern("paused", text, resume_command(pause.kind, pause.name))


def _holds(state: Overview) -> Iterator[Concern]:
    holds = sorted(state.holds(), key=lambda hold: (bool(hold.sender or hold.domain), hold.state != "held"))
    queued = command("list", "--status", "queued")
    for hold in holds[:_MOST_HOLDS]:
        why = f"{hold.cause}: {hold.reply}"
        if hold.is_quota:
            yield Concern("held", f"Mail waits for relay {hold.relay}: {why}.", queued)
        else:
            yield Concern(
                "held",
                f"{hold.subject} has been {hold.state} for {age(state.age(hold.since))}: {why}",
                queued if hold.sender or hold.domain else command("check"),
                stops_mail=hold.state == "held",
            )
    if more := holds[_MOST_HOLDS:]:
        yield Concern("held", f"And {counted(len(more), 'more hold')}.", command("status", "--json"))


def _unserved(state: Overview) -> Iterator[Concern]:
    if not (names := state.unserved()):
        return
    yield Concern(
        "unserved",
        f"No running worker serves queue {names[0]}, where mail waits{_others(names)}.",
        command("run", "--queue", names[0]),
        stops_mail=True,
        reminders=[
            Reminder(
                f"unserved/{name}",
                f"No worker serves queue {name}",
                command("status"),
                grace=_RESTART_SECONDS,
            )
            for name in names[:_MOST_QUEUES]
        ],
    )


def _overdue(state: Overview, seconds: float) -> Iterator[Concern]:
    late = sorted((q for q in state.queues if state.waited(q) >= seconds), key=state.waited, reverse=True)
    if not late:
        return
    yield Concern(
        "overdue",
        f"Due mail has waited {age(state.waited(late[0]))} in queue {late[0].queue}{_others(late)}.",
        command("list", "--status", "queued", "--queue", late[0].queue),
        stops_mail=True,
        reminders=[
            Reminder(
                f"overdue/{queue.queue}",
                f"Mail is overdue in queue {queue.queue}",
                command("status"),
                {"due": queue.due, "oldest_seconds": round(state.waited(queue))},
            )
            for queue in late[:_MOST_QUEUES]
        ],
    )


def _undecided(state: Overview) -> Iterator[Concern]:
    groups: dict[str, Sequence[Undecided | Failures]] = {
        "parked": [group for group in state.undecided if group.status == "parked"],
        "failed": mendable(state),
    }
    counts = {status: sum(group.count for group in groups[status]) for status in groups}
    for status, meaning in (("parked", "may or may not have arrived"), ("failed", "may be worth a retry")):
        if count := counts[status]:
            listing, since = command("list", "--status", status), min(g.since for g in groups[status])
            yield Concern(
                status,
                f"{counted(count, f'{status} message')} {meaning}.",
                command("show", groups[status][0].example) if count == 1 else listing,
                reminders=[Reminder("undecided", "Mail awaits a decision", listing, counts, since)],
            )


def _expired(state: Overview) -> Iterator[Concern]:
    if count := state.count_dropped("expired"):
        text = f"{counted(count)} expired unsent in the last day."
        yield Concern("expired", text, command("list", "--cause", "expired"))


def _others(queues: Sequence[object]) -> str:
    return f", and {counted(len(queues) - 1, 'other queue')} too" if queues[1:] else ""
