"""`mailer status`"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import click
import msgspec

from mailer import attention, config
from mailer.cli import inputs, layout
from mailer.cli.output import json_option, print_json
from mailer.cli.session import with_database
from mailer.errors import MailerError
from mailer.mailings import columns, outlook
from mailer.store.database import Database
from mailer.store.mailings import Mailing, mailing, mailings
from mailer.store.overview import MOST_COUNTED, Overview, overview
from mailer.wording import age, command, counted

_MOST_ROWS = 15


@click.command()
@inputs.option_once("--tag", type=inputs.text, metavar="TAG", help="Show only this mailing's progress.")
@json_option
def status(tag: str | None, as_json: bool) -> None:
    """Show what needs attention, what awaits a decision, the mailings, the queues and the workers."""
    if tag:
        _one_mailing(tag, as_json)
        return
    state, under_way = with_database(_load)
    concerns = attention.concerns(state, config.overdue_seconds())
    if as_json:
        listed = [{"kind": c.kind, "text": c.text, "command": c.command} for c in concerns]
        totals = {status: state.count(status) for status in ("parked", "failed")}
        totals |= {cause: state.count_dropped(cause) for cause in ("expired", "suppressed")}
        derived = {"holds": state.holds(), "unserved": state.unserved(), "settings": state.settings.shown()}
        print_json(
            {"attention": listed, **totals, **msgspec.structs.asdict(state), **derived, "mailings": under_way}
        )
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
    if under_way:
        layout.heading("Mailings")
        _mailings(under_way)
    _queues(state)
    _workers(state)
    _readers(state)
    _settings(state)
    if (stale := state.age(min([state.counted_at, *(each.counted_at for each in under_way)]))) >= 1:
        click.secho(f"\nThe counts are {age(stale)} old: large ones are not taken anew each time.", dim=True)


async def _load(database: Database) -> tuple[Overview, list[Mailing]]:
    return await overview(database), await mailings(database)


def _one_mailing(tag: str, as_json: bool) -> None:
    if (found := with_database(lambda database: mailing(database, tag))) is None:
        raise MailerError(f"no message has the tag {tag}")
    if as_json:
        print_json(found)
    else:
        _mailings([found])


def _mailings(found: list[Mailing]) -> None:
    names = columns(found)
    counts = [name.upper() for name in names]
    rows = [(m.tag, *(f"{getattr(m, name):,}" for name in names), outlook(m, _minute)) for m in found]
    layout.table(("TAG", *counts, "PROGRESS"), rows, shrink=("TAG", "PROGRESS"), right=counts)
    for each in found:
        if each.since:
            layout.paragraph(f"For {each.tag}, finished mail from before {_minute(each.since)} is left out.")


def _minute(time: datetime) -> str:
    return layout.moment(time, "%Y-%m-%d %H:%M %z")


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
