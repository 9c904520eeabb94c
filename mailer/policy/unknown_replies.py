"""Judging a 5xx that the table does not know, by how much mail it refuses.

It fails its message, until it has refused five in a row from one sender, or from several. From then on its
messages are spared, and that scope is held. If the relay then accepts other mail in the scope, and still
refuses those messages, the refusal was their own after all. If it accepts them, the reply is not to be
believed so readily the next time: it may be a rate limit.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from mailer.policy.outcome import Lease
from mailer.policy.scopes import RELAY, Scope

_MESSAGES_TO_HOLD = 5
# A run of bad recipients is usually longer than the part of it that was spared. Once the refusal has proved
# to be that part's own, this many more may fail. The bound is what a wrong proof can cost.
_REST_OF_A_RUN = 100
_DOUBTED_FOR = 600.0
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
    run_ends: int = 0  # The lowest id that has been accepted since then.
    may_fail: int | None = None  # How many more of the run. None until an overtaken one is refused again.
    was_a_run: bool = False  # Enough were refused between two acceptances.

    def is_own(self, lease: Lease) -> bool:
        was_overtaken = bool(lease.spared_for) and lease.id in self.overtaken
        return was_overtaken or ((self.may_fail or 0) > 0 and lease.id < self.run_ends)

    def overtake(self, accepted: int, started_at: float, enough: int) -> bool:
        """Returns whether the acceptance shows that the series was never long enough for its hold.

        "In a row" goes by when attempts began. Refusals are quick, so they come ahead of the acceptances
        that lay between them.
        """
        earlier = [other for other, began in self.started_at.items() if began <= started_at]
        self.run_ends = min(self.run_ends, accepted)
        was_scattered = False
        if earlier and self.is_held:
            self.was_a_run = self.was_a_run or len(earlier) >= enough
            was_scattered = not self.was_a_run and len(self.started_at) - len(earlier) < enough
            kept = self.overtaken if len(self.overtaken) < _MOST_MESSAGES else set()
            self.overtaken = kept.union(self.started_at if was_scattered else earlier)
            self.run_ends, self.may_fail = accepted, 0 if was_scattered else None
            self.is_held = not was_scattered
        self.take_out(earlier)
        return was_scattered

    def take_out(self, messages: list[int]) -> None:
        for message in messages:
            del self.started_at[message]
        if not self.started_at:
            self.is_held = self.was_a_run = False
            self.senders.clear()


class _Doubt(NamedTuple):
    """A reply refused mail that was accepted later."""

    until: float
    messages_to_hold: int


class Finding(NamedTuple):
    held: Scope | None = None  # The scope to hold. With None, the message fails.
    cleared: Scope | None = None  # A scope that is not to be held for this reply any more.


def label(scope: Scope, fingerprint: str) -> str:
    """What the database keeps with a spared message."""
    return f"{scope.kind} {fingerprint}"


class UnknownReplies:
    def __init__(self) -> None:
        self._series: dict[Scope, dict[str, _Series]] = {}
        self._doubts: dict[str, _Doubt] = {}

    def __bool__(self) -> bool:
        return bool(self._series)

    def claimed(self, lease: Lease, now: float) -> None:
        """A message that another worker spared brings its evidence along, so that no more must fail."""
        if lease.spared_for:
            kind, _, fingerprint = lease.spared_for.partition(" ")
            series = self._of(RELAY if kind == RELAY.kind else Scope(lease.sender), fingerprint)
            if not series.is_own(lease):
                series.started_at.setdefault(lease.id, now)
                series.is_held = True

    def refused(self, lease: Lease, fingerprint: str, started_at: float) -> Finding:
        held = None
        enough = self._messages_to_hold(fingerprint, started_at)
        is_doubted = enough < _MESSAGES_TO_HOLD
        for scope in (Scope(lease.sender), RELAY):
            series = self._of(scope, fingerprint)
            if series.is_own(lease):
                if series.may_fail is None:
                    series.may_fail = 0 if is_doubted else _REST_OF_A_RUN
                    series.take_out([other for other in series.started_at if other < series.run_ends])
                series.may_fail -= lease.id not in series.overtaken
                return Finding(held, None if series.is_held else scope)
            if len(series.started_at) < _MOST_MESSAGES:
                series.started_at.setdefault(lease.id, started_at)
            if len(series.senders) < 2:
                series.senders.add(lease.sender)
            if len(series.started_at) >= enough and (scope != RELAY or len(series.senders) > 1):
                series.is_held = True
            held = scope if series.is_held else held
        if is_doubted and held is not None:  # It comes and goes. From now on it fails nothing at once.
            self._doubts[fingerprint] = self._doubts[fingerprint]._replace(messages_to_hold=1)
        return Finding(held)

    def accepted(self, lease: Lease, started_at: float) -> list[Scope]:
        """Returns the scopes that were held by mistake."""
        disproved = lease.spared_for and lease.spared_for.partition(" ")[2]
        if disproved:
            enough = min(self._messages_to_hold(disproved, started_at), 2)
            self._doubts = {words: each for words, each in self._doubts.items() if each.until > started_at}
            self._doubts[disproved] = _Doubt(started_at + _DOUBTED_FOR, enough)
        mistaken = []
        for scope in (Scope(lease.sender), RELAY):
            replies = self._series.get(scope, {})
            for fingerprint, series in list(replies.items()):
                enough = self._messages_to_hold(fingerprint, started_at)
                if series.overtake(lease.id, started_at, enough):
                    mistaken.append(scope)
                if fingerprint == disproved or not (series.started_at or series.overtaken):
                    del replies[fingerprint]
            if not replies:
                self._series.pop(scope, None)
        return mistaken

    def _messages_to_hold(self, fingerprint: str, now: float) -> int:
        doubt = self._doubts.get(fingerprint)
        return doubt.messages_to_hold if doubt and now < doubt.until else _MESSAGES_TO_HOLD

    def _of(self, scope: Scope, fingerprint: str) -> _Series:
        # Put back at the end, so that the one which was used longest ago is first.
        replies = self._series[scope] = self._series.pop(scope, {})
        series = replies[fingerprint] = replies.pop(fingerprint, _Series())
        if len(replies) > _MOST_REPLIES:
            del replies[next(iter(replies))]
        if len(self._series) > _MOST_SCOPES:
            del self._series[next(iter(self._series))]
        return series
