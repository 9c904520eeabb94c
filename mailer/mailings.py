"""A mailing's progress in words, with no I/O. `mailer status` and the review page both say it."""

from collections.abc import Callable, Sequence
from datetime import datetime

from mailer.store.mailings import Mailing
from mailer.wording import age

_ALWAYS = ("waiting", "sent", "failed", "bounced")
_IF_ANY = ("parked", "partial", "expired", "cancelled", "discarded")


def columns(mailings: Sequence[Mailing]) -> list[str]:
    """The counts to show, so that each row adds up."""
    return [*_ALWAYS, *(name for name in _IF_ANY if any(getattr(mailing, name) for mailing in mailings))]


def outlook(mailing: Mailing, moment: Callable[[datetime], str]) -> str:
    if not mailing.waiting:
        return "finished"
    if mailing.next_at and mailing.later == mailing.waiting:
        return f"next at {moment(mailing.next_at)}"
    if mailing.seconds_left is None:
        return "no estimate"
    left = f"about {age(max(mailing.seconds_left, 1))} left"
    return f"{left}, and {mailing.later:,} for later" if mailing.later else left
