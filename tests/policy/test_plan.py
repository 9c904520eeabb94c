"""What is claimed, for which relay, and how long the loop sleeps."""

import copy
import math

import pytest

from mailer.policy.lanes import Lane, LaneWatch
from mailer.policy.lines import Line, QueueOrder
from mailer.policy.plan import RelayState, make_plan
from mailer.policy.routing import Routes
from mailer.policy.scopes import ALONE
from tests.policy.making import health_after, times

ROUTES = Routes({"two": ["main", "backup"], "none": []}, ["main"])
HELD, SLOWED, STALLED = "a>x quota, a>x quota", "a>x slow, a>x slow", "a>x stall, a>x stall"
ALL_HELD = times(3, "s{n}>x quota")


def line(queue="one", lane="", due_in=0.0, newest=0):
    return Line(queue, lane, 0, due_in, newest)


def state(name, story="", room=10, **fields):
    return RelayState(name, health_after(story), QueueOrder(), room, **fields)


def plan_for(lines, main=None, backup=None, pauses=(), now=0.0):
    return make_plan(
        lines, pauses, ROUTES, [state("main", **main or {}), state("backup", **backup or {})], now
    )


def told(order):
    lanes = "+".join(sorted({each.lane or "ordinary" for each in order.lines}))
    return f"{order.relay} {order.most} {lanes}" + " unrefused" * order.unrefused_only


TWO, HELD_LANE, SLOW_LANE = line("two"), line(lane="a"), line(lane="a TO x")
ORDERS = {
    "nothing waits": ([], {}, []),
    "ordinary mail": ([line()], {}, ["main 10 ordinary"]),
    "not yet due": ([line(due_in=5)], {}, []),
    "no room": ([line()], {"main": {"room": 0}}, []),
    "no route": ([line("none")], {}, []),
    "the first relay is preferred": ([TWO], {}, ["main 10 ordinary"]),
    "a busy relay keeps its mail": ([TWO], {"main": {"room": 0}}, []),
    "so does one that keeps to its rate": ([TWO], {"main": {"opens_at": {None: 1}}}, []),
    "a queue's rate stops only it": ([TWO, line()], {"main": {"opens_at": {"two": 1}}}, ["main 10 ordinary"]),
    "down": ([TWO], {"main": {"is_down": True}}, ["backup 10 ordinary"]),
    "relay paused": ([TWO], {"pauses": ["relay:main"]}, ["backup 10 ordinary"]),
    "queue paused": ([TWO], {"pauses": ["queue:two"]}, []),
    "all paused": ([TWO, line()], {"pauses": ["all:"]}, []),
    "quota used up": ([TWO], {"main": {"used_up": [None], "opens_at": {None: 5}}}, ["backup 10 ordinary"]),
    "relay held": ([TWO], {"main": {"story": ALL_HELD}}, ["backup 10 ordinary"]),
    "its probe goes before the backup": (
        [TWO],
        {"main": {"story": ALL_HELD}, "now": 4},
        ["main 1 ordinary unrefused", "backup 10 ordinary"],
    ),
    "a held sender waits": ([HELD_LANE, line()], {"main": {"story": HELD}}, ["main 10 ordinary"]),
    "and is probed": (
        [HELD_LANE, line()],
        {"main": {"story": HELD}, "now": 4},
        ["main 1 a", "main 9 ordinary"],
    ),
    "new mail probes at once": (
        [line(lane="a", newest=9)],
        {"main": {"story": HELD}},
        ["main 1 a unrefused"],
    ),
    "a held sender fails over": ([line("two", "a")], {"main": {"story": HELD}}, ["backup 10 a"]),
    "a lane with no trouble is ordinary": ([HELD_LANE, line()], {}, ["main 10 a+ordinary"]),
    "a slowed domain waits for its gap": ([SLOW_LANE], {"main": {"story": SLOWED}}, []),
    "and then goes": ([SLOW_LANE], {"main": {"story": SLOWED}, "now": 1}, ["main 1 a TO x"]),
    "it does not fail over": ([line("two", "a TO x")], {"main": {"story": SLOWED}}, []),
    "a stalled domain gets no more": ([SLOW_LANE], {"main": {"story": STALLED}, "now": 500}, []),
    "the last place goes to other mail": (
        [SLOW_LANE, line()],
        {"main": {"story": SLOWED, "room": 1}, "now": 1},
        ["main 1 ordinary"],
    ),
    "and next time to the slowed": (
        [SLOW_LANE, line()],
        {"main": {"story": SLOWED, "room": 1, "claims_made": 1}, "now": 1},
        ["main 1 a TO x"],
    ),
    "one probe at a time over all senders": (
        [line(lane=f"s{n}") for n in range(50)],
        {"main": {"story": times(50, "s{n}>x denied")}, "now": 4},
        ["main 1 s0"],
    ),
    "a suspect goes first": ([line(lane=ALONE), line()], {}, [f"main 1 {ALONE}", "main 10 ordinary"]),
    "it waits for empty hands": ([line(lane=ALONE), line()], {"backup": {"in_hand": 1}}, []),
    "nothing goes beside it": ([line()], {"backup": {"has_one_alone": True}}, []),
}


@pytest.mark.parametrize(("lines", "given", "orders"), ORDERS.values(), ids=ORDERS)
def test_what_is_claimed(lines, given, orders):
    assert [told(order) for order in plan_for(lines, **given).orders] == orders


@pytest.mark.parametrize(
    ("lines", "given", "sleep", "more_will_go", "is_held"),
    [
        ([], {}, math.inf, False, False),
        ([line(due_in=500)], {}, 500, False, False),
        ([line("none")], {}, math.inf, False, False),
        ([line()], {"pauses": ["all:"]}, math.inf, False, False),
        ([line()], {"main": {"room": 0}}, math.inf, True, False),
        ([line()], {"main": {"opens_at": {None: 0.5}}}, 0.5, True, False),
        ([line()], {"main": {"opens_at": {None: 5}, "used_up": [None]}}, 5, False, True),
        ([line()], {"main": {"is_down": True}}, math.inf, False, True),
        ([HELD_LANE], {"main": {"story": HELD}}, 3, False, True),
        ([line("two", "a", due_in=3)], {"main": {"story": HELD}}, 3, True, False),
        ([SLOW_LANE], {"main": {"story": SLOWED}}, 0.02, True, False),
        ([line(lane="a TO x", due_in=500)], {"main": {"story": SLOWED}}, 500, False, False),
        ([SLOW_LANE], {"main": {"story": STALLED}}, math.inf, False, True),
    ],
)
def test_how_long_to_sleep_and_whether_a_drain_is_over(lines, given, sleep, more_will_go, is_held):
    plan = plan_for(lines, **given)
    assert (plan.sleep, plan.more_will_go, plan.mail_is_held) == (sleep, more_will_go, is_held)


@pytest.mark.parametrize(
    ("lines", "asked"), [([line()], ["main"]), ([line(due_in=5)], []), ([SLOW_LANE], [])]
)
def test_a_connection_is_opened_or_dropped_only_for_mail_that_can_go(lines, asked):
    plan = plan_for(lines, {"story": STALLED, "room": 0, "must_connect": True, "is_clogged": True})
    assert plan.connect == plan.unclog == asked


def test_a_claim_is_told_of_a_bounded_number_of_stopped_senders():
    main = {"story": times(3000, "s{n}>x denied, s{n}>x denied")}
    [order] = plan_for([line()], main, now=2).orders
    assert len(order.stopped) == 50 and order.stopped[0] == "s2999"


def test_planning_changes_nothing():
    relays = [state("main", f"{HELD}, b>y slow, b>y slow"), state("backup")]
    lines = [line(), line("two", "a", newest=9), line(lane="b TO y")]
    untouched = copy.deepcopy(relays)

    plans = [make_plan(lines, [], ROUTES, each, 4) for each in (relays, relays, untouched)]

    first, *others = [[(told(o), o.turn and o.turn[1:]) for o in plan.orders] for plan in plans]
    assert len(first) == 4 and others == [first, first]


def test_all_lanes_are_surveyed_the_more_seldom_the_more_there_are():
    for count, seconds in ((3, 1), (3000, 30)):
        watch, held = LaneWatch(), [Lane("one", f"s{n}") for n in range(count)]
        assert watch.to_survey(0) is None
        watch.surveyed(None, count, [], held, 0)
        assert set(watch.to_survey(seconds - 0.1)) == set(held[:5])
        assert watch.to_survey(seconds) is None


def test_each_open_lane_gets_its_turn_in_a_survey():
    watch, lanes, seen = LaneWatch(), [Lane("one", f"s{n}") for n in range(100)], set()
    watch.surveyed(None, 100, lanes, [], 0)
    for _ in range(3):
        asked = watch.to_survey(0.1)
        watch.surveyed(asked, len(asked), asked, [], 0.1)
        seen.update(asked)
    assert watch.has_more and seen == set(lanes)
