"""From the waiting mail, each relay's state and the time: what to claim, and how long to sleep."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mailer.policy.health import RelayHealth
from mailer.policy.lanes import Lane
from mailer.policy.lines import Line, QueueOrder
from mailer.policy.routing import Routes
from mailer.policy.scopes import ALONE, Scope
from mailer.policy.trouble import Kind, Reason, Trouble, Turn

_WAIT_TO_BE_ALONE = 0.02
_FIRST_PROBE_WITHIN = 1.0  # A drain waits this long to try the mail behind a new hold.


class RelayState(NamedTuple):
    name: str
    health: RelayHealth
    queue_order: QueueOrder
    room: int  # How many messages it can be given now.
    in_hand: int = 0  # Claimed and not yet answered. Stalled messages are left out.
    has_one_alone: bool = False
    is_down: bool = False
    must_connect: bool = False  # Under a limit, mail is claimed only once it has a connection to go on.
    is_clogged: bool = False  # No connection is free, and one that has stalled can be dropped.
    opens_at: Mapping[str | None, float] = {}  # When a rate allows more, by queue; None for all.
    used_up: Collection[str | None] = ()  # Likewise, where a quota is used up.
    claims_made: int = 0


class Order(NamedTuple):
    """One claim to make."""

    relay: str
    lines: list[Line]
    most: int
    most_per_queue: int
    stopped: list[str]  # Lanes whose mail is to be set aside.
    turn: Turn | None = None
    newest_first: bool = False
    unrefused_only: bool = False
    alone: bool = False  # If it gets its message, the orders after it are void.


@dataclass
class Plan:
    orders: list[Order] = field(default_factory=list)
    connect: list[str] = field(default_factory=list)  # Relays that are to open a connection,
    unclog: list[str] = field(default_factory=list)  # and those that are to drop a stalled one.
    sleep: float = math.inf
    open_lanes: list[Lane] = field(default_factory=list)
    held_lanes: list[Lane] = field(default_factory=list)  # In the order in which they are to be probed.
    more_will_go: bool = False  # Besides the orders, mail waits only for a connection or for its pace.
    mail_is_held: bool = False

    @property
    def only_repeats_probes(self) -> bool:
        turns = [order.turn for order in self.orders]
        return not self.more_will_go and all(
            turn
            and turn.reason is Reason.GAP
            and turn.trouble.turns_mail_away
            and not turn.trouble.is_untested
            for turn in turns
        )

    def wake_in(self, seconds: float) -> None:
        if seconds > 0:
            self.sleep = min(self.sleep, seconds)


# A relay's lines, by the trouble whose turns they wait for.
_Offered = dict[Trouble | None, list[Line]]


def is_paused(pauses: Collection[str], relay: str, queue: str) -> bool:
    return bool(pauses) and any(key in pauses for key in ("all:", f"relay:{relay}", f"queue:{queue}"))


def make_plan(
    lines: Sequence[Line], pauses: Collection[str], routes: Routes, relays: Sequence[RelayState], now: float
) -> Plan:
    plan = Plan()
    offered, takers = _route(plan, lines, pauses, routes, relays, now)
    alone: list[Order] = []
    for relay in relays:
        for at in relay.opens_at.values():
            plan.wake_in(at - now)
        due = {trouble: _due(relay, group, now) for trouble, group in offered[relay.name].items()}
        suspects = [line for line in due.get(None, ()) if line.lane == ALONE]
        free = [line for line in due.pop(None, ()) if line.lane != ALONE]
        turns = list(_turns(plan, relay, due, now))
        if free or turns or suspects:
            plan.connect += [relay.name] * relay.must_connect
            plan.unclog += [relay.name] * relay.is_clogged
        plan.orders += _orders(relay, free, [(turn, due[turn.trouble]) for turn in turns], takers, now)
        if suspects and relay.room:
            alone.append(_order(relay, suspects, 1, None, now)._replace(alone=True))

    plan.orders.sort(key=lambda order: order.turn is None)  # Or a backup could take the mail for a probe.
    # A message that may have killed a worker goes with no other mail in hand, which it would take with it.
    if any(relay.has_one_alone or (alone and relay.in_hand) for relay in relays):
        plan.orders = []
        plan.wake_in(_WAIT_TO_BE_ALONE)
    else:
        plan.orders[:0] = alone[:1]
    ordered = {line for order in plan.orders for line in order.lines}
    plan.more_will_go |= any(line.due_in <= 0 and line not in ordered for line in takers)
    return plan


def _route(
    plan: Plan,
    lines: Sequence[Line],
    pauses: Collection[str],
    routes: Routes,
    relays: Sequence[RelayState],
    now: float,
) -> tuple[dict[str, _Offered], set[Line]]:
    """Offers each line to the first relay that takes it. Those before that one may probe with it.

    Also returns the lines that have such a relay, unless they have stalled there.
    """
    by_name = {relay.name: relay for relay in relays}
    offered: dict[str, _Offered] = {name: {} for name in by_name}
    taken: set[Line] = set()
    held: list[tuple[float, Lane]] = []
    for line in lines:
        route = [
            by_name[name] for name in routes.relays_for(line.queue) if not is_paused(pauses, name, line.queue)
        ]
        troubles = []
        for relay in route:
            trouble = relay.health.troubles.governing(line.lane)
            if not relay.is_down:
                offered[relay.name].setdefault(trouble, []).append(line)
                troubles += [trouble] if trouble else []
                plan.wake_in(line.due_in)
            if not _turns_away(relay, line, trouble):
                if not (trouble and trouble.kind is Kind.STALL):
                    taken.add(line)
                break
        plan.mail_is_held |= bool(route) and line not in taken
        if not line.lane:
            continue
        if line in taken or any(trouble.was_resumed for trouble in troubles):
            plan.open_lanes.append(Lane(line.queue, line.lane))
        elif route:
            held.append(
                (min((trouble.gap for trouble in troubles), default=math.inf), Lane(line.queue, line.lane))
            )
        if line in taken and line.due_in > 0:
            plan.more_will_go |= any(now + line.due_in <= relay.health.refused_mail_due_by for relay in route)
    plan.held_lanes = [lane for _, lane in sorted(held)]
    return offered, taken


def _turns_away(relay: RelayState, line: Line, trouble: Trouble | None) -> bool:
    is_used_up = line.due_in <= 0 and (None in relay.used_up or line.queue in relay.used_up)
    return relay.is_down or is_used_up or bool(trouble and trouble.turns_mail_away)


def _due(relay: RelayState, lines: list[Line], now: float) -> list[Line]:
    if relay.opens_at.get(None, now) > now:
        return []
    return [line for line in lines if line.due_in <= 0 and relay.opens_at.get(line.queue, now) <= now]


def _turns(plan: Plan, relay: RelayState, due: _Offered, now: float) -> Iterator[Turn]:
    """Those whose time has come, the longest waiting first. Only one of them is a rationed probe."""
    troubles = relay.health.troubles
    turns = [
        troubles.next_turn(trouble, max(line.newest for line in lines), now)
        for trouble, lines in due.items()
        if trouble and lines
    ]
    rationed = []
    for turn in sorted(turns, key=lambda turn: turn.at):
        if turn.at > now:
            plan.wake_in(turn.at - now)
            is_first = turn.reason is Reason.ARRIVAL and turn.trouble.is_untested
            plan.more_will_go |= is_first and turn.at - now <= _FIRST_PROBE_WITHIN
        elif troubles.is_rationed(turn.trouble):
            rationed.append(turn)
        else:
            yield turn
    if rationed:  # The one that has been refused least often is the likeliest to be over.
        yield min(rationed, key=lambda turn: turn.trouble.gap)


def _orders(
    relay: RelayState, free: list[Line], turns: list[tuple[Turn, list[Line]]], taken: set[Line], now: float
) -> list[Order]:
    """If other mail waits, mail in trouble gets half of the room. They take turns at a place left over."""
    orders = []
    room = (relay.room + relay.claims_made % 2) // 2 if free else relay.room
    used = 0
    for turn, lines in turns:
        if (most := min(turn.most, room - used)) <= 0:
            break
        if turn.explores:
            lines = [line for line in lines if not _is_stopped(relay, line, turn)]
        # Mail that was refused here probes again only if it has nowhere else to go.
        has_backup = turn.trouble.turns_mail_away and taken.issuperset(lines)
        order = _order(relay, lines, most, turn, now)
        orders.append(order._replace(unrefused_only=turn.explores or has_backup))
        used += most
    if free and relay.room > used:
        orders.append(_order(relay, free, relay.room - used, None, now))
    return orders


def _is_stopped(relay: RelayState, line: Line, turn: Turn) -> bool:
    trouble = relay.health.troubles.get(Scope.of_lane(line.lane))
    return bool(trouble and relay.health.troubles.stops(trouble, turn))


def _order(relay: RelayState, lines: list[Line], most: int, turn: Turn | None, now: float) -> Order:
    troubles = relay.health.troubles
    lines, most_per_queue = relay.queue_order.arrange(lines, most)
    if turn and turn.newest_first:
        lines.sort(key=lambda line: (-line.priority, -line.newest))
    # While the head of a line keeps being refused, the mail at its back must not wait for all of that.
    both_ends = turn.trouble.kind is Kind.THROTTLE if turn else troubles.is_rough(now)
    newest_first = bool(turn and turn.newest_first) or (both_ends and relay.claims_made % 4 >= 2)
    return Order(
        relay.name, lines, most, most_per_queue, troubles.stopped_lanes(turn, now), turn, newest_first
    )
