"""Durations, times and commands, as people read and type them."""

import re
import shlex
from datetime import UTC, datetime, timedelta

_SHOWN = {"days": 86400, "h": 3600, "min": 60}
_TYPED = {
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86400,
    "w|weeks?": 7 * 86400,
}
_LONGEST_TIME = 64


def duration(seconds: float) -> str:
    """Such as `0.05 s`, `83 s`, `4.3 min`, `12 h` or `4 days`."""
    unit = next((unit for unit, size in _SHOWN.items() if seconds >= 2 * size), "s")
    amount = max(seconds, 0) / _SHOWN.get(unit, 1)
    return f"{round(amount, 3 if amount < 1 else 1 if amount < 10 else 0):,g} {unit}"


def age(seconds: float) -> str:
    """A duration in whole seconds or more, for how long something has waited."""
    return duration(round(seconds))


def counted(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def command(*words: object) -> str:
    """A command line that is safe to paste into a shell."""
    return shlex.join(["mailer", *map(str, words)])


def parse_time(text: str, now: datetime) -> datetime:
    """An ISO 8601 time, or a span before `now` such as `2h` or `3 days ago`. Raises ValueError.

    A time with no offset is in the zone of `now`. A naive `now` stands for the local zone.
    """
    text = text.strip()
    try:
        if len(text) <= _LONGEST_TIME:
            return _parse(text.lower(), now).astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{text[:_LONGEST_TIME]!r} is not a time: write 2027-01-31, 2027-01-31T14:30, "
        "or how long ago, such as 90m, 2h or 3d"
    )


def _parse(text: str, now: datetime) -> datetime:
    if text == "now":
        return now
    for unit, size in _TYPED.items():
        if found := re.fullmatch(rf"(\d+(?:\.\d+)?) *(?:{unit})(?: +ago)?", text):
            return now.astimezone(UTC) - timedelta(seconds=float(found[1]) * size)
    time = datetime.fromisoformat(re.sub(r" *utc$", "z", text).upper())
    return time if time.tzinfo else time.replace(tzinfo=now.tzinfo)
