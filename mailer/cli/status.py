"""`mailer status`"""

from collections.abc import Iterator, Sequence

import click
import msgspec

from mailer.cli import layout
from mailer.cli.layout import command
from mailer.cli.output import json_option, print_json
from mailer.cli.pause import describe, resume_command
from mailer.cli.session import with_database
from mailer.store.overview import Overview, overview
from mailer.wording import age, counted

_OVERDUE_SECONDS = 900  # As for the alert, by default.
_MOST_ROWS = 15
_MOST_HOLDS = 5


class Concern(msgspec.Struct):
    text: str
    command: str


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what needs attention, what awaits a decision, the queues and the workers."""
    state = with_database(overview)
    concerns = list(_concerns(state))
    if as_json:
        totals = {"parked": state.count("parked"), "failed": state.count("failed")}
        derived = {"holds": state.holds(), "unserved": state.unserved(), "settings": state.settings.shown()}
        print_json({"attention": concerns, **totals, **msgspec.structs.asdict(state), **derived})
        return
    if concerns:
        click.secho("Needs attention", bold=True)
    else:
        click.secho("Nothing needs attention.", fg="green", bold=True)
    for concern in concerns:
        layout.paragraph(concern.text, label="  !", indent=4, colour="yellow")
        layout.suggest(concern.command)
    _undecided(state)
    _queues(state)
    _workers(state)
    _settings(state)
    if (stale := state.age(state.counted_at)) >= 1:
        click.secho(f"\nThe counts are {age(stale)} old: large ones are not taken anew each time.", dim=True)


def _concerns(state: Overview) -> Iterator[Concern]:
    """What stops mail comes first, then what awaits a decision."""
    waiting = sum(queue.due + queue.sending for queue in state.queues)
    if waiting and not state.workers:
        yield Concern(f"No worker is running, with {counted(waiting)} due.", command("run"))
    for pause in state.pauses:
        yield Concern(describe(pause, state), resume_command(pause))
    holds = sorted(state.holds(), key=lambda hold: (bool(hold.sender or hold.domain), hold.state != "held"))
    for hold in holds[:_MOST_HOLDS]:
        why = f"{hold.cause}: {hold.reply}"
        if hold.is_quota:
            yield Concern(f"Mail waits for relay {hold.relay}: {why}.", command("list", "--status", "queued"))
            continue
        yield Concern(
            f"{hold.subject} has been {hold.state} for {age(state.age(hold.since))}: {why}",
            command("list", "--status", "queued") if hold.sender or hold.domain else command("check"),
        )
    if holds[_MOST_HOLDS:]:
        yield Concern(f"And {counted(len(holds) - _MOST_HOLDS, 'more hold')}.", command("status", "--json"))
    if unserved := state.unserved():
        yield Concern(
            f"No running worker serves queue {unserved[0]}, where mail waits{_others(unserved)}.",
            command("run", "--queue", unserved[0]),
        )
    late = [queue for queue in state.queues if state.waited(queue) >= _OVERDUE_SECONDS]
    if late and state.workers:
        worst = max(late, key=state.waited)
        yield Concern(
            f"Due mail has waited {age(state.waited(worst))} in queue {worst.queue}{_others(late)}.",
            command("list", "--status", "queued", "--queue", worst.queue),
        )
    for status, meaning in (("parked", "may or may not have arrived"), ("failed", "did not reach everyone")):
        if count := state.count(status):
            only = next(group.example for group in state.undecided if group.status == status)
            yield Concern(
                f"{counted(count, f'{status} message')} {meaning}.",
                command("show", only) if count == 1 else command("list", "--status", status),
            )


def _others(queues: Sequence[object]) -> str:
    return f", and {counted(len(queues) - 1, 'other queue')} too" if queues[1:] else ""


def _undecided(state: Overview) -> None:
    if state.undecided:
        layout.heading("Awaiting a decision")
        rows = [
            (g.status, f"{g.count:,}", age(state.age(g.since)), g.example, g.queue, g.cause)
            for g in state.undecided
        ]
        _table(("STATUS", "COUNT", "OLDEST", "EXAMPLE", "QUEUE", "CAUSE"), rows)


def _queues(state: Overview) -> None:
    layout.heading("Queues")
    if not state.queues:
        layout.paragraph("No mail is waiting.")
        return
    rows = [
        (q.queue, f"{q.due:,}", f"{q.later:,}", f"{q.sending:,}", age(state.waited(q)) if q.due else "-")
        for q in sorted(state.queues, key=lambda queue: -queue.due)
    ]
    _table(("QUEUE", "DUE", "LATER", "SENDING", "OLDEST DUE"), rows)


def _workers(state: Overview) -> None:
    layout.heading("Workers")
    if not state.workers:
        layout.paragraph("None is running.")
        return
    rows = [
        (
            w.host,
            w.pid,
            w.version,
            age(state.age(w.started_at)),
            age(state.age(w.seen_at)),
            ", ".join(w.relays),
        )
        for w in state.workers
    ]
    _table(("HOST", "PID", "VERSION", "UP", "LAST SEEN", "RELAYS"), rows)


def _settings(state: Overview) -> None:
    layout.heading("Stored for all workers")
    _table(("SETTING", "VALUE"), list(state.settings.shown().items()))


def _table(titles: tuple[str, ...], rows: Sequence[Sequence[object]]) -> None:
    words = ("QUEUE", "CAUSE", "HOST", "RELAYS", "SETTING")
    layout.table(
        titles, rows[:_MOST_ROWS], shrink=words, right=set(titles) - {*words, "STATUS", "VERSION", "VALUE"}
    )
    if rows[_MOST_ROWS:]:
        layout.paragraph(f"… and {len(rows) - _MOST_ROWS:,} more, which --json shows.")
