"""Ids, names, amounts, times and filters, as people type them."""

import getpass
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from mailer.cli import layout
from mailer.decisions import parse_send_at
from mailer.parsing.amounts import parse_count, parse_duration
from mailer.parsing.times import EmptyPeriod, parse_end, parse_time
from mailer.store.filters import STATUSES, Filter

_LARGEST_ID = 2**63 - 1
_LONGEST_TEXT = 1000


def message_id(typed: str) -> int:
    found = re.fullmatch(r"#?([0-9]+),?", typed.strip())
    if not found:
        raise ValueError(f"{typed[:40]!r} is not a message id: write a number, as `mailer list` shows it")
    digits = found[1].lstrip("0") or "0"
    if len(digits) > len(str(_LARGEST_ID)) or int(digits) > _LARGEST_ID:
        raise ValueError(f"that is too large for a message id, which is at most {_LARGEST_ID}")
    return int(digits)


def text(typed: str) -> str:
    """Never blank: an unset variable in a script must not turn a filter into "everything"."""
    typed = typed.strip()
    if not typed:
        raise ValueError("it is blank")
    if len(typed) > _LONGEST_TEXT:
        raise ValueError(f"it is longer than {_LONGEST_TEXT:,} characters")
    if re.search("[\0\ud800-\udfff]", typed):
        raise ValueError("it is not UTF-8 text")
    return typed


def _status(typed: str) -> str:
    status = text(typed).lower().replace("canceled", "cancelled")
    if status not in STATUSES:
        raise ValueError(f"{typed[:40]!r} is not one of {', '.join(STATUSES)}")
    return status


def past_time(typed: str) -> datetime:
    return parse_time(text(typed), datetime.now(), "past")


def _bound(typed: str) -> str:
    """Checked, but kept as typed: what a day means in --until depends on --since."""
    past_time(typed)
    return typed


def future_time(typed: str) -> datetime:
    return parse_time(text(typed), datetime.now(), "future")


def send_at(typed: str) -> datetime:
    return parse_send_at(text(typed), datetime.now())


def seconds(typed: str) -> float:
    return parse_duration(typed)


def count(least: int, most: int) -> Callable[[object], int]:
    return lambda typed: parse_count(str(typed), least, most)  # Click passes the default through too.


_FILTERS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "status": (_status, "STATUS", f"{', '.join(STATUSES)}."),
    "queue": (text, "NAME", "In this queue."),
    "tag": (text, "TAG", "With this tag."),
    "recipient": (text, "ADDRESS", "To this whole address, in any letter case."),
    "reply": (text, "TEXT", "A recipient's last reply contains this."),
    "cause": (text, "TEXT", "A cause, as `mailer status` shows it."),
    "since": (_bound, "TIME", "Enqueued at or after: 2027-01-31 14:30, or 2h, 3d ago."),
    "until": (_bound, "TIME", "Enqueued before. The same day as --since means that whole day."),
}


def option_once[T: Callable[..., Any]](name: str, **settings: Any) -> Callable[[T], T]:
    """An option that is refused if repeated. Click would keep the last value, and drop the rest."""
    return click.option(name, multiple=True, callback=_at_most_once, **settings)


def queue_option[T: Callable[..., Any]](help: str) -> Callable[[T], T]:
    return option_once("--queue", type=text, metavar="NAME", help=help)


def _at_most_once(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    if len(values) > 1:
        raise click.BadParameter("give it only once")
    return values[0] if values else None


def filter_options[T: Callable[..., Any]](command: T) -> T:
    """Adds an option for each field of `Filter`."""
    for name, (kind, metavar, help) in reversed(_FILTERS.items()):
        command = option_once(f"--{name}", type=kind, metavar=metavar, help=help)(command)
    return command


def as_filter(options: dict[str, Any]) -> Filter:
    now = datetime.now()
    since = options["since"] and parse_time(options["since"], now, "past")
    until = options["until"] and _end(options["until"], since, now)
    fields: dict[str, Any] = options | {"since": since, "until": until}
    return Filter(**fields)


def _end(typed: str, since: datetime | None, now: datetime) -> datetime:
    """Says so if it leaves out a day that was named, which people may expect to be included."""
    try:
        until = parse_end(typed, since, now, includes_last_day=False)
        leaves_out_day = until < parse_time(typed, now, "past", day_ends=True)
    except EmptyPeriod:
        raise click.UsageError("--since must be earlier than --until") from None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--until") from None
    if leaves_out_day:
        start = f"from {layout.moment(since)} and " if since else ""
        period = f"This means mail enqueued {start}before {layout.moment(until)}."
        click.echo(f"{period} To include that day, give --until the next one.", err=True)
    return until


def person() -> str | None:
    try:
        return getpass.getuser()
    except OSError:  # A container's uid may have no name.
        return None
