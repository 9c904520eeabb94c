"""Judging a 5xx that the table does not know, by how much mail it refuses.

It fails its message, until it has refused five in a row from one sender, or from several. From then on its
messages are spared, and that scope is held. If the relay then accepts other mail in the scope, and still
refuses those messages, the refusal was their own after all.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from mailer.policy.outcome import Lease
from mailer.policy.scopes import RELAY, Scope

_MESSAGES_TO_HOLD = 5
# Nothing here is forgotten with time, or a trickle of mail would all fail. These bound the memory instead.
_MOST_MESSAGES = 100
_MOST_REPLIES = 20
_MOST_SCOPES = 10_000


@dataclass
class _Series:
    """The messages in one scope that got one reply, with no later message accepted."""

    started_at: dict[int, float] = field(default_factory=dict)  # Of each one's first such attempt.
    senders: set[str] = field(default_factory=set)
    is_held: bool = False
    overtaken: set[int] = field(default_factory=set)  # They were spared, and then other mail was accepted.
    overtaken_by: int = 0
    is_own: bool = False  # One of those was refused again. So mail that is older than `overtaken_by` fails.


class Finding(NamedTuple):
    held: Scope | None = None  # The scope to hold. With None, the message fails.
    cleared: Scope | None = None  # A scope that is not to be held for this reply any more.


def label(scope: Scope, fingerprint: str) -> str:
    """What the database keeps with a spared message."""
    return f"{scope.kind} {fingerprint}"


class UnknownReplies:
    def __init__(self) -> None:
        self._series: dict[Scope, dict[str, _Series]] = {}

    def __bool__(self) -> bool:
        return bool(self._series)

    def claimed(self, lease: Lease, now: float) -> None:
        """A message that another worker spared brings its evidence along, so that no more must fail."""
        if lease.spared_for:
            kind, _, fingerprint = lease.spared_for.partition(" ")
            series = self._of(RELAY if kind == RELAY.kind else Scope(lease.sender), fingerprint)
            if not self._is_own(series, lease):
                series.started_at.setdefault(lease.id, now)
                series.is_held = True

    def refused(self, lease: Lease, fingerprint: str, started_at: float) -> Finding:
        held = None
        for scope in (Scope(lease.sender), RELAY):
            series = self._of(scope, fingerprint)
            if self._is_own(series, lease):
                series.is_own = True
                self._take_out(series, [other for other in series.started_at if other < series.overtaken_by])
                return Finding(held, None if series.is_held else scope)
            if len(series.started_at) < _MOST_MESSAGES:
                series.started_at.setdefault(lease.id, started_at)
            if len(series.senders) < 2:
                series.senders.add(lease.sender)
            if len(series.started_at) >= _MESSAGES_TO_HOLD and (scope != RELAY or len(series.senders) > 1):
                series.is_held = True
            held = scope if series.is_held else held
        return Finding(held)

    def accepted(self, lease: Lease, started_at: float) -> None:
        for scope in (Scope(lease.sender), RELAY):
            replies = self._series.get(scope, {})
            if lease.spared_for:  # So that refusal was never its own.
                replies.pop(lease.spared_for.partition(" ")[2], None)
            for fingerprint, series in list(replies.items()):
                # "In a row" goes by when attempts began. A refusal at MAIL can overtake an earlier 250.
                earlier = [other for other, began in series.started_at.items() if began <= started_at]
                if earlier and series.is_held:
                    kept = series.overtaken if len(series.overtaken) < _MOST_MESSAGES else set()
                    series.overtaken, series.overtaken_by = kept.union(earlier), lease.id
                    series.is_own = False
                self._take_out(series, earlier)
                if not series.started_at and not series.overtaken:
                    del replies[fingerprint]
            if not replies:
                self._series.pop(scope, None)

    def _take_out(self, series: _Series, messages: list[int]) -> None:
        for message in messages:
            del series.started_at[message]
        if not series.started_at:
            series.is_held = False
            series.senders.clear()

    def _is_own(self, series: _Series, lease: Lease) -> bool:
        was_overtaken = bool(lease.spared_for) and lease.id in series.overtaken
        return was_overtaken or (series.is_own and lease.id < series.overtaken_by)

    def _of(self, scope: Scope, fingerprint: str) -> _Series:
        # Put back at the end, so that the one which was used longest ago is first.
        replies = self._series[scope] = self._series.pop(scope, {})
        series = replies[fingerprint] = replies.pop(fingerprint, _Series())
        if len(replies) > _MOST_REPLIES:
            del replies[next(iter(replies))]
        if len(self._series) > _MOST_SCOPES:
            del self._series[next(iter(self._series))]
        return series
