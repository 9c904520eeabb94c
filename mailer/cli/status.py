"""`mailer status`"""

from collections import Counter
from collections.abc import Sequence

import click
import msgspec

from mailer import attention, config
from mailer.cli import layout
from mailer.cli.output import json_option, print_json
from mailer.cli.session import with_database
from mailer.store.overview import MOST_COUNTED, Overview, overview
from mailer.wording import age, command, counted

_MOST_ROWS = 15


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what needs attention, what awaits a decision, the queues and the workers."""
    state = with_database(overview)
    concerns = attention.concerns(state, config.overdue_seconds())
    if as_json:
        listed = [{"kind": c.kind, "text": c.text, "command": c.command} for c in concerns]
        totals = {status: state.count(status) for status in ("parked", "failed")}
        totals |= {cause: state.count_dropped(cause) for cause in ("expired", "suppressed")}
        derived = {"holds": state.holds(), "unserved": state.unserved(), "settings": state.settings.shown()}
        print_json({"attention": listed, **totals, **msgspec.structs.asdict(state), **derived})
        return
    if concerns:
        click.secho("Needs attention", bold=True)
    else:
        click.secho("Nothing needs attention.", fg="green", bold=True)
    for concern in concerns:
        layout.paragraph(concern.text, label="  !", indent=4, colour="yellow")
        layout.suggest(concern.command)
    _undecided(state)
    _dropped(state)
    _queues(state)
    _workers(state)
    _readers(state)
    _settings(state)
    if (stale := state.age(state.counted_at)) >= 1:
        click.secho(f"\nThe counts are {age(stale)} old: large ones are not taken anew each time.", dim=True)


def _dropped(state: Overview) -> None:
    if state.dropped:
        layout.heading("Dropped in the last day")
        _table(
            ("COUNT", "CAUSE", "QUEUE"),
            [(f"{g.count:,}", g.cause + ", list mail" * g.is_routine, g.queue) for g in state.dropped],
        )
    for cause in dict.fromkeys(group.cause for group in state.dropped):
        layout.suggest(command("list", "--cause", cause), indent=2)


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
    for guard, count in Counter(worker.guard for worker in state.workers if worker.guard).items():
        layout.paragraph(f"On {count} of {counted(len(rows), 'worker')}, {guard}.", colour="yellow")


def _readers(state: Overview) -> None:
    if state.readers:
        layout.heading("Readers of outcomes")
        rows = [
            (
                r.name,
                f"{r.waiting:,}" + "+" * (r.waiting >= MOST_COUNTED),
                age(state.age(r.waiting_since)) if r.waiting else "-",
                f"{r.lost:,}",
            )
            for r in state.readers
        ]
        _table(("READER", "WAITING", "OLDEST", "LOST"), rows)


def _settings(state: Overview) -> None:
    layout.heading("Stored for all workers")
    _table(("SETTING", "VALUE"), list(state.settings.shown().items()))


def _table(titles: tuple[str, ...], rows: Sequence[Sequence[object]]) -> None:
    words = ("QUEUE", "CAUSE", "HOST", "RELAYS", "READER", "SETTING")
    layout.table(
        titles, rows[:_MOST_ROWS], shrink=words, right=set(titles) - {*words, "STATUS", "VERSION", "VALUE"}
    )
    if rows[_MOST_ROWS:]:
        layout.paragraph(f"… and {len(rows) - _MOST_ROWS:,} more, which --json shows.")
