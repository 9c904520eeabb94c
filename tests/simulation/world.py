"""A worker's decisions, with no sockets and a made-up clock. The policy is real; its surroundings are not."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mailer.policy.backoff import Backoff
from mailer.policy.connections import ConnectionLimit
from mailer.policy.health import RelayHealth
from mailer.policy.lanes import Lane, LaneWatch
from mailer.policy.lines import QueueOrder
from mailer.policy.outcome import Answer, Fate, decide
from mailer.policy.plan import RelayState, make_plan
from mailer.policy.replies import Meaning, Reply, Stage, fingerprint, judge
from mailer.policy.reply_rules import UNKNOWN
from mailer.policy.routing import Routes
from tests.simulation.store import QUEUE, Store

BACKOFF = Backoff("polynomial", 3, 3600, None, 4 * 86400)
ROUND_TRIP = 0.02
QUERY = 0.001
POLL = 1.0
TIMEOUT = 60.0


@dataclass
class Fault:
    """While it lasts, the relay gives the mail that it `hits` this reply. With no reply, it stalls."""

    hits: Callable
    stage: Stage
    reply: str | None
    begins: float = 0.0
    ends: float = math.inf


class Try(NamedTuple):
    at: float
    message: int
    fault: Fault | None
    connections: int
    stalled: int


class Relay:
    def __init__(self, name, faults=(), connections=None):
        self.name = name
        self.faults = faults
        self.health = RelayHealth(BACKOFF)
        self.limit = ConnectionLimit(connections, "relay.test", BACKOFF)
        self.limit.opened(1, 0)
        self.queue_order = QueueOrder()
        self.claims_made = 0
        self.busy, self.stalled = set(), set()
        self.tries = []

    def state(self, now):
        room = max(self.limit.allowed(len(self.stalled), now) - len(self.busy), 0)
        return RelayState(self.name, self.health, self.queue_order, room, claims_made=self.claims_made)


class World:
    def __init__(self, *relays):
        self.store = Store()
        self.now = 0.0
        self.passes = self.lines_seen = 0
        self._relays = {relay.name: relay for relay in relays}
        self._routes = Routes({}, list(self._relays))
        self._lanes = LaneWatch()
        self._events = []
        self._numbers = itertools.count()

    def at(self, time, event):
        heapq.heappush(self._events, (time, next(self._numbers), event))

    def enqueue(self, time, sender, domain, count=1):
        self.at(time, lambda: [self.store.enqueue(sender, domain, self.now) for _ in range(count)])

    def run(self, until):
        while self.now < until:
            while self._events and self._events[0][0] <= self.now:
                heapq.heappop(self._events)[2]()
            pause = self._once()
            next_event = self._events[0][0] if self._events else math.inf
            self.now = max(min(self.now + pause, next_event), self.now + QUERY)

    def _once(self):
        now, lanes = self.now, self._lanes.to_survey(self.now)
        lines = self.store.survey(lanes, now)
        self.passes += 1
        self.lines_seen += len(lines)
        for relay in self._relays.values() if lanes is None else ():
            relay.health.troubles.forget({line.lane for line in lines}, now)
        plan = make_plan(lines, [], self._routes, [relay.state(now) for relay in self._relays.values()], now)
        self._lanes.surveyed(lanes, len(lines), plan.open_lanes, plan.held_lanes, now)
        changed = [self._claim(self._relays[order.relay], order) for order in plan.orders]
        return 0 if any(changed) else min(plan.sleep, 0.05 if self._lanes.has_more else POLL)

    def _claim(self, relay, order):
        leases, set_aside = self.store.claim(order, self.now)
        relay.claims_made += 1
        for lane in set_aside:
            self._lanes.look_at(lane, self.now)
        admitted, stopped = relay.health.claimed(leases, order.turn, [x.name for x in set_aside], self.now)
        for lease in stopped:
            self.store.give_back(lease)
        for lease in admitted:
            self._send(relay, lease)
        return bool(leases or set_aside or order.turn)

    def _send(self, relay, lease):
        message, began = self.store.messages[lease.id], self.now
        fault = next((f for f in relay.faults if f.begins <= began < f.ends and f.hits(message)), None)
        relay.busy.add(lease.id)
        relay.tries.append(Try(began, lease.id, fault, len(relay.busy), len(relay.stalled)))
        seconds, answer = 2 * ROUND_TRIP, Answer(Fate.ACCEPTED, "250 Ok")
        if fault and fault.reply:
            reply = Reply(int(fault.reply[:3]), fault.reply[4:])
            verdict = judge(fault.stage, reply)
            words = fingerprint(reply) if verdict is UNKNOWN else None
            answer = Answer(
                verdict.meaning, fault.reply, verdict.cause, verdict.about_message, fault.stage, words
            )
            seconds = 2 * ROUND_TRIP if fault.stage is Stage.DOT else ROUND_TRIP
        elif fault:
            seconds, answer = TIMEOUT, Answer(Meaning.RETRY, "timed out", "timed out")
            self.at(began + relay.health.stall_seconds, lambda: self._stall(relay, lease, fault, began))
        self.at(began + seconds, lambda: self._finish(relay, lease, answer, began))

    def _stall(self, relay, lease, fault, began):
        relay.stalled.add(lease.id)
        relay.health.stalled(lease, lease.domains[0], fault.stage, began, self.now)

    def _finish(self, relay, lease, answer, began):
        if answer.kind is Fate.ACCEPTED:
            relay.limit.accepted(len(relay.busy), self.now)
        relay.busy.remove(lease.id)
        relay.stalled.discard(lease.id)
        answers = relay.health.learn(lease, {1: answer}, began, self.now, on_new_connection=False)
        outcome = decide(lease, answers, [], "dot", BACKOFF)
        self.store.record(outcome, self.now)
        if outcome.lane:
            self._lanes.look_at(Lane(QUEUE, outcome.lane), self.now)
