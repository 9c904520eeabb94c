"""Waiting mail in a dict, with the survey and the claim that the SQL functions make."""

import itertools
import uuid
from collections import defaultdict
from dataclasses import dataclass, field

from mailer.policy.lanes import Lane
from mailer.policy.lines import Line
from mailer.policy.outcome import Lease
from mailer.policy.scopes import Scope

QUEUE = "default"


@dataclass
class Message:
    id: int
    sender: str
    domain: str
    enqueued_at: float
    due_at: float
    lane: str = ""
    is_leased: bool = False
    failing_since: float | None = None
    counts: dict = field(
        default_factory=lambda: {"failures": 0, "waits": 0, "reconnects": 0, "mishaps": 0, "spared_for": None}
    )
    status: str = "queued"
    finished_at: float | None = None
    tries: int = 0
    moves: int = 0


class Store:
    def __init__(self):
        self.messages = {}
        self.waiting = {}
        self._ids = itertools.count(1)

    def enqueue(self, sender, domain, now):
        message = Message(next(self._ids), sender, domain, now, now)
        self.messages[message.id] = self.waiting[message.id] = message
        return message

    def survey(self, lanes, now):
        wanted = None if lanes is None else {"", *(lane.name for lane in lanes)}
        by_lane = defaultdict(list)
        for message in self.waiting.values():
            if not message.is_leased and (wanted is None or message.lane in wanted):
                by_lane[message.lane].append((message.due_at, message.id))
        return [
            Line(QUEUE, lane, 0, min(mail)[0] - now, max((m for m in mail if m[0] <= now), default=(0, 0))[1])
            for lane, mail in by_lane.items()
        ]

    def claim(self, order, now):
        """Returns the leases, and the lanes that mail was moved to."""
        leases, set_aside = [], set()
        for line in order.lines:
            mail = [
                message
                for message in self.waiting.values()
                if message.lane == line.lane and not message.is_leased and message.due_at <= now
                if not (order.unrefused_only and message.counts["waits"])
            ]
            mail.sort(key=lambda message: (message.due_at, message.id), reverse=order.newest_first)
            for message in mail:
                if lane := _lane_for(message, order.stopped):
                    message.lane = lane
                    message.moves += 1
                    set_aside.add(Lane(QUEUE, lane))
                elif len(leases) < order.most:
                    leases.append(self._lease(message, now))
        return leases, set_aside

    def give_back(self, lease):
        self.messages[lease.id].is_leased = False

    def record(self, outcome, now):
        message = self.messages[outcome.id]
        message.is_leased, message.status, message.lane = False, outcome.statuses[0], outcome.lane or ""
        message.tries += 1
        message.due_at = now + outcome.delay if outcome.delay else message.due_at
        message.counts["failures"] += outcome.failed
        for name in ("waits", "reconnects", "spared_for"):
            if getattr(outcome, name) is not None:
                message.counts[name] = getattr(outcome, name)
        if outcome.failing and message.failing_since is None:
            message.failing_since = now
        if message.status != "queued":
            message.finished_at = now
            del self.waiting[message.id]

    def _lease(self, message, now):
        message.is_leased = True
        return Lease(
            uuid.UUID(int=message.id),
            message.id,
            resend=False,
            failing_for=0 if message.failing_since is None else now - message.failing_since,
            batch_size=None,
            sender=message.sender,
            slots=[1],
            domains=[message.domain],
            **message.counts,
        )


def _lane_for(message, stopped):
    for scope in reversed(Scope(message.sender, message.domain).and_wider()[:-1]):
        if scope.lane in stopped:
            old = Scope.of_lane(message.lane)
            return Scope(old.sender or scope.sender, old.domain or scope.domain).lane
    return None
