"""All of one relay's troubles: which scope each has, whose mail it stops, and when it ends.

A trouble begins in the narrowest scope that fits. A wider scope is blamed only when the relay has refused
several of its parts in a row, and it is cleared as soon as the relay accepts anything inside it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mailer.policy.backoff import Backoff
from mailer.policy.outcome import Lease
from mailer.policy.scopes import RELAY, Scope
from mailer.policy.trouble import Kind, Setback, State, Trouble, Turn

# One refusal may be about its message, and two senders or domains may be a coincidence.
_MESSAGES_TO_COVER = 2
_PARTS_TO_WIDEN = 3
# Several domains can have one mail host, and so be in trouble together.
_DOMAINS_TO_WIDEN = 20
# Probes that are refused, over all senders and domains: this many at once, then one for each shortest wait.
_PROBE_BURST = 10
# A claim is told of this many stopped scopes, and of any more whose mail was met within `_LATELY` seconds.
_STOPPED_PER_CLAIM = 50
_LATELY = 1.0
# For this long after new mail has met trouble, claims take from both ends of a line.
_ROUGH_SECONDS = 3.0


class Change(NamedTuple):
    scope: Scope
    state: State
    latest: Setback
    has_ended: bool = False


@dataclass
class _Streak:
    """The setbacks in a scope since the relay last accepted mail in it."""

    started_at: float
    heard_at: float = 0.0
    messages: set[int] = field(default_factory=set)
    senders: set[str] = field(default_factory=set)
    domains: set[str] = field(default_factory=set)


class Troubles:
    def __init__(self, backoff: Backoff) -> None:
        self._backoff = backoff
        self._troubles: dict[Scope, Trouble] = {}
        self._streaks: dict[Scope, _Streak] = {}
        self._met_at: dict[Scope, float] = {}  # When each trouble's mail was last seen, the latest last.
        self._stalls: dict[int, Scope] = {}  # By message, while it waits for its reply.
        self._senders_to_hold_all = _PARTS_TO_WIDEN
        self._probes_paid_until = self._rough_until = float("-inf")
        self._changes: list[Change] = []
        self._covered: list[Scope] = []

    # Questions.

    def __bool__(self) -> bool:
        return bool(self._troubles or self._streaks)

    def get(self, scope: Scope) -> Trouble | None:
        return self._troubles.get(scope)

    def shown(self) -> Iterator[Trouble]:
        """The relay's own first, then the most recent. One that a wider trouble accounts for is left out."""
        if RELAY in self._troubles:
            yield self._troubles[RELAY]
        others = (self._troubles[scope] for scope in reversed(self._met_at))
        yield from (trouble for trouble in others if not self._is_part_of_wider(trouble))

    def governing(self, lane: str) -> Trouble | None:
        """The trouble whose turns a lane's mail must wait for."""
        if not self._troubles:
            return None
        scope = Scope.of_lane(lane)
        found = [trouble for trouble in self._around(scope) if trouble.covers or trouble.scope == scope]
        return max(found, key=lambda trouble: trouble.rank, default=None)

    def next_turn(self, trouble: Trouble, newest: int, now: float) -> Turn:
        is_stalling = trouble.kind is Kind.STALL and any(map(trouble.scope.contains, self._stalls.values()))
        turn = trouble.next_turn(newest, now, is_stalling=is_stalling)
        if not self.is_rationed(trouble):
            return turn
        allowed_at = self._probes_paid_until - (_PROBE_BURST - 1) * self._backoff.first_free_wait
        return turn._replace(at=max(turn.at, allowed_at))

    def is_rationed(self, trouble: Trouble) -> bool:
        """Whether its probes count against the rate that all senders and domains share."""
        return trouble.turns_mail_away and trouble.scope != RELAY and not trouble.was_resumed

    def is_rough(self, now: float) -> bool:
        return now < self._rough_until

    def stops(self, trouble: Trouble, turn: Turn | None) -> bool:
        """Whether mail in this trouble is left out of a claim, made on that turn or on none."""
        if turn is None:
            return trouble.covers
        if turn.trouble.scope == trouble.scope:
            return False
        if turn.explores and turn.trouble.scope.contains(trouble.scope):
            return True
        return trouble.covers and trouble.rank > turn.trouble.rank

    def stopped_lanes(self, turn: Turn | None, now: float) -> list[str]:
        """For a claim to set mail aside. One that is left out is listed once a claim has met its mail."""
        lanes = []
        for count, (scope, met_at) in enumerate(reversed(self._met_at.items())):
            if count >= _STOPPED_PER_CLAIM and met_at < now - _LATELY:
                break
            if self.stops(self._troubles[scope], turn):
                lanes.append(scope.lane)
        return lanes

    def stopping(self, lease: Lease) -> dict[str, Scope]:
        """Those of a message's domains that it must not go to, each with the scope that stops it."""
        return {
            domain: trouble.scope
            for domain in set(lease.domains)
            for trouble in self._around(Scope(lease.sender, domain))
            if self.stops(trouble, lease.turn)
        }

    def streak_of(self, scope: Scope) -> Collection[int]:
        return self._streaks[scope].messages if scope in self._streaks else ()

    # Events.

    def set_back(self, setback: Setback, now: float, *, cover: Scope | None = None) -> None:
        """`cover` is a scope that is known to be in trouble as a whole."""
        scopes = setback.scope.and_wider()
        # What a known trouble already explains is no evidence against a wider scope.
        known = next((t.scope for t in self._around(setback.scope) if t.covers or setback.is_repeat), RELAY)
        if self._troubles and not setback.is_repeat:
            self._rough_until = now + _ROUGH_SECONDS
        if setback.kind is Kind.STALL:
            self._stalls[setback.message] = setback.scope
        for scope in scopes:
            is_explained = scope != known and scope.contains(known)
            is_evidence = not is_explained and bool(scope.sender or not setback.blames_sender)
            is_blamed = (is_evidence and self._extend(scope, setback, now)) or scope == cover
            trouble = self._troubles.get(scope)
            if not trouble and (is_blamed or (scope == setback.scope and setback.kind is not Kind.STALL)):
                trouble = self._troubles[scope] = Trouble(scope, setback, self._backoff, now)
            if trouble and (is_evidence or is_blamed or trouble.kind is not Kind.THROTTLE):
                trouble.set_back(setback, now)
                if is_blamed and not trouble.covers:
                    trouble.cover(now)
                    self._covered.append(scope)
                self._note_met(scope, now)
        for trouble in self._around(setback.scope):
            if trouble.state is not trouble.announced and not self._is_part_of_wider(trouble):
                trouble.announced = trouble.state
                self._changes.append(Change(trouble.scope, trouble.state, trouble.latest))

    def accepted(self, lease: Lease, domains: Collection[str], started_at: float, now: float) -> set[int]:
        """Returns the refused messages that this one has overtaken."""
        overtaken: set[int] = set()
        for scope in {scope for domain in domains for scope in Scope(lease.sender, domain).and_wider()}:
            streak, trouble = self._streaks.get(scope), self._troubles.get(scope)
            # A message that was on its way before the trouble began does not show that it is over.
            is_news = not streak or started_at >= streak.started_at
            if streak and is_news:
                del self._streaks[scope]
                overtaken |= streak.messages if trouble else set()
            if not trouble or not is_news or (trouble.latest.is_unknown and started_at < trouble.since):
                continue
            if trouble.turns_mail_away:
                self._probes_paid_until = float("-inf")
            if trouble.kind is not Kind.THROTTLE and scope == RELAY and not lease.waits:
                self._senders_to_hold_all *= 4  # It was only those senders, and there may be many more.
            if trouble.kind is not Kind.THROTTLE or not trouble.covers or trouble.speed_up(now):
                self._end(trouble)
        return overtaken - {lease.id}

    def failed_by_itself(self, lease: Lease, now: float) -> None:
        for domain in set(lease.domains):
            for trouble in self._around(Scope(lease.sender, domain)):
                if trouble.failed_by_itself(lease.id, now) and self.is_rationed(trouble):
                    self._probes_paid_until -= self._backoff.first_free_wait
                if not trouble.covers and set(self.streak_of(trouble.scope)) == {lease.id}:
                    self._end(trouble)

    def disproved(self, scope: Scope) -> None:
        """The unknown reply for which a scope is held has turned out to be about its messages."""
        if (trouble := self._troubles.get(scope)) and trouble.latest.is_unknown:
            self._end(trouble)

    def stall_ended(self, message: int) -> None:
        self._stalls.pop(message, None)

    def answered(self, message: int) -> None:
        """A stall ends with any reply. Relays are often slow on purpose to refuse an unknown user."""
        for trouble in self._around(self._stalls[message]) if message in self._stalls else ():
            if trouble.kind is Kind.STALL:
                self._end(trouble)

    def met(self, scope: Scope, now: float) -> None:
        """A claim came upon this scope's mail."""
        self._rough_until = now + _ROUGH_SECONDS
        if scope in self._troubles:
            self._note_met(scope, now)

    def took(self, turn: Turn, messages: list[int], *, set_mail_aside: bool, now: float) -> None:
        if messages and self.is_rationed(turn.trouble):
            self._probes_paid_until = max(self._probes_paid_until, now) + self._backoff.first_free_wait
        turn.trouble.took(turn, messages, set_mail_aside=set_mail_aside, now=now)

    def resume(self, now: float) -> None:
        for trouble in self._troubles.values():
            trouble.resume(now)

    def forget(self, lanes: Collection[str], now: float) -> None:
        """Ends what no mail is left to test. `lanes` are all those in which mail is waiting."""
        scopes = [*map(Scope.of_lane, lanes), *self._stalls.values()]
        in_use = {wider for scope in scopes for wider in scope.and_wider()}
        long_ago = now - max(5 * self._backoff.free_cap, 10.0)
        for trouble in list(self._troubles.values()):
            quiet_since = now - 2 * trouble.gap - _LATELY if trouble.is_recovering else long_ago
            if trouble.scope not in in_use and (trouble.heard_at < quiet_since or trouble.was_resumed):
                self._end(trouble)
        self._streaks = {
            scope: streak
            for scope, streak in self._streaks.items()
            if scope in self._troubles or streak.heard_at >= long_ago
        }
        if not self:
            self._senders_to_hold_all = _PARTS_TO_WIDEN

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def take_covered(self) -> list[Scope]:
        """The scopes whose other mail has just come to be stopped."""
        covered, self._covered = self._covered, []
        return covered

    def _around(self, scope: Scope) -> list[Trouble]:
        return [self._troubles[wider] for wider in scope.and_wider() if wider in self._troubles]

    def _is_part_of_wider(self, trouble: Trouble) -> bool:
        return any(
            wider is not trouble and wider.covers and wider.rank[:2] >= trouble.rank[:2]
            for wider in self._around(trouble.scope)
        )

    def _extend(self, scope: Scope, setback: Setback, now: float) -> bool:
        """Returns whether the scope's streak now shows that all of it is in trouble."""
        streak = self._streaks.setdefault(scope, _Streak(setback.started_at))
        streak.heard_at = now
        senders = _PARTS_TO_WIDEN
        if scope == RELAY and setback.kind is not Kind.THROTTLE:
            senders = self._senders_to_hold_all
        elif scope.domain and setback.kind is Kind.STALL:
            senders = 1  # To try each sender apart would tie up as many connections again.
        if len(streak.messages) < _PARTS_TO_WIDEN:
            streak.messages.add(setback.message)
        if len(streak.senders) < senders:
            streak.senders.add(setback.scope.sender)
        domains = _DOMAINS_TO_WIDEN if setback.suggests_domain else _PARTS_TO_WIDEN
        if len(streak.domains) < domains:
            streak.domains.add(setback.scope.domain)
        return (
            len(streak.messages) >= _MESSAGES_TO_COVER
            and (bool(scope.sender) or len(streak.senders) >= senders)
            and (scope.domain == setback.scope.domain or len(streak.domains) >= domains)
        )

    def _note_met(self, scope: Scope, now: float) -> None:
        if scope != RELAY:
            self._met_at.pop(scope, None)
            self._met_at[scope] = now

    def _end(self, trouble: Trouble) -> None:
        del self._troubles[trouble.scope]
        self._met_at.pop(trouble.scope, None)
        self._streaks.pop(trouble.scope, None)
        if trouble.announced:
            self._changes.append(Change(trouble.scope, trouble.announced, trouble.latest, has_ended=True))
