"""Durations, counts and commands, as people read them."""

import shlex

GUARD_CAUSE = "not in MAILER_ONLY_TO"  # `mailer.is_revivable` knows it by these words.

_SHOWN = {"days": 86400, "h": 3600, "min": 60}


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
