"""Which scope a trouble gets, whose mail that stops, and when it ends."""

import pytest

from mailer.policy.replies import Meaning
from mailer.policy.scopes import RELAY, Scope
from tests.policy.making import health_after, learn, lease, times

# What happened, and then the scopes whose mail is all stopped, as sender>domain.
STORIES = [
    ("a>x slow", {}),
    ("a>x quota", {}),
    ("a>x stall", {}),
    (times(41, "a>x no-user"), {}),
    # The narrowest scope that fits.
    ("a>x slow, a>x slow", {"a>x": "slowed"}),
    ("a>x slow-at-mail, a>x slow-at-mail", {"a>": "slowed"}),
    ("a>x quota, a>x quota", {"a>": "held"}),
    ("a>x stall, a>x stall", {">x": "stalled"}),
    ("a>x no-relaying, a>x no-relaying", {"a>x": "held"}),
    ("a>x slow-at-dot, a>x slow-at-dot", {"a>x": "slowed"}),
    ("a>x rule", {">": "held"}),
    # It widens only when others are refused too.
    ("a>x slow, a>y slow", {}),
    (times(19, "a>x{n} slow"), {}),
    (times(20, "a>x{n} slow"), {"a>": "slowed"}),
    (times(3, "a>x{n} slow-at-dot"), {"a>": "slowed"}),
    (times(20, "a>x{n} no-relaying"), {"a>": "held"}),
    ("a>x slow, b>x slow, c>x slow", {">x": "slowed"}),
    (times(3, "a{n}>x{n} slow-at-dot"), {">": "slowed"}),
    ("a>x quota, b>x quota, c>x quota", {">": "held"}),
    (times(19, "a>x{n} stall"), {}),
    (times(20, "a>x{n} stall"), {"a>": "stalled"}),
    ("a>x denied, b>x denied, c>x denied", {}),
    (times(20, "a>x slow") + ", " + times(20, "a>y slow"), {"a>x": "slowed", "a>y": "slowed"}),
    # An acceptance inside a scope narrows it, and one outside says nothing.
    ("a>x quota, b>x quota, c>x quota, d>x ok", {}),
    ("a>x quota, a>x quota, b>x quota, c>x quota, d>x ok", {"a>": "held"}),
    ("a>x quota, a>x quota, a>y ok", {}),
    ("a>x quota, b>x ok, a>x quota, b>x ok", {"a>": "held"}),
    ("a>x slow, a>y ok, a>x slow, a>y ok", {"a>x": "slowed"}),
    ("a>x stall, a>x stall, b>x ok", {"a>x": "stalled"}),
    ("a>x quota, a>x ok, a>x quota", {}),
    # Once that was only some senders, it takes more of them.
    (times(3, "a{n}>x quota") + ", d>x ok, " + times(11, "b{n}>x quota"), {}),
    (times(3, "a{n}>x quota") + ", d>x ok, " + times(12, "b{n}>x quota"), {">": "held"}),
    # A slowed scope speeds up step by step.
    ("a>x slow, a>x slow, a>x ok", {"a>x": "slowed"}),
    ("a>x slow, a>x slow, " + times(30, "a>x ok"), {}),
    # Unknown words.
    (times(4, "a>x odd"), {}),
    (times(5, "a>x{n} odd"), {"a>": "held"}),
    (times(5, "a{n}>x odd"), {">": "held"}),
    (times(4, "a>x odd, a>x other-odd"), {}),
    (times(5, "a>x odd, a>x no-user"), {"a>": "held"}),
    (times(9, "a>x odd, a>y ok"), {}),
    (times(5, "a>x odd, b>x ok"), {"a>": "held"}),
    (times(5, "a>x odd") + ", a>y ok", {}),
]


@pytest.mark.parametrize(("story", "stopped"), STORIES, ids=[story[:60] for story, _ in STORIES])
def test_the_scope_of_a_trouble(story, stopped):
    shown = health_after(story).troubles.shown()
    assert {">".join(trouble.scope): trouble.state for trouble in shown if trouble.covers} == stopped


@pytest.mark.parametrize("scope", [RELAY, Scope("a to b@x"), Scope("", "x"), Scope('"a\nb"@x', "y")])
def test_a_scope_is_read_back_from_its_lane(scope):
    assert Scope.of_lane(scope.lane) == scope


@pytest.mark.parametrize(
    ("message", "may_go", "waiting"),
    [
        ("a>x", False, {1}),
        ("a>y", True, set()),
        ("b>x", True, set()),
        ("a>y>x", True, {2}),
        ("c>y", False, {1}),
    ],
)
def test_whose_mail_is_stopped(message, may_go, waiting):
    health, claimed = health_after("a>x slow, a>x slow, c>z denied, c>z denied"), lease(message)
    assert (health.admit(claimed, 0), claimed.stopped_slots) == (may_go, waiting)


def test_mail_that_was_on_its_way_together_slows_a_scope_once():
    health = health_after("")
    for at in (1, 2, 3, 4):
        learn(health, lease("a>x"), "slow", at, started_at=0)
    assert health.troubles.get(Scope("a", "x")).gap == 0.02


def test_an_acceptance_that_was_on_its_way_lifts_no_hold():
    health = health_after("")
    for _ in range(5):
        learn(health, lease("a>x"), "odd", 2, started_at=1)
    learn(health, lease("a>x"), "ok", 3, started_at=0)
    assert health.troubles.get(Scope("a")).state == "held"
    assert learn(health, lease("a>x"), "odd", 4).kind is Meaning.ACCOUNT


@pytest.mark.parametrize(("accepted_one_began", "is_held"), [(2.5, False), (5.5, True)])
def test_refusals_with_an_acceptance_between_them_hold_nobody(accepted_one_began, is_held):
    health = health_after("")
    for began in range(1, 7):
        learn(health, lease("a>x"), "odd", 10, started_at=began)
    learn(health, lease("a>x"), "ok", 11, started_at=accepted_one_began)
    assert bool(list(health.troubles.shown())) == is_held


@pytest.mark.parametrize(("what", "at_first"), [("slow", "slowed"), ("stall", "stalled")])
def test_a_minute_with_nothing_accepted_is_a_hold(what, at_first):
    health = health_after(times(2, f"a>x {what}"))
    trouble = health.troubles.get(Scope("a", "x"))
    for at, state in ((59, at_first), (61, "held")):
        learn(health, lease("a>x"), what, at)
        assert (trouble.state, trouble.turns_mail_away) == (state, state == "held")


def test_spared_mail_fails_once_it_is_refused_after_other_mail_was_accepted():
    health, older = health_after(times(4, "a>x odd")), lease("a>x")
    spared = lease("a>x")
    spared.spared_for = learn(health, spared, "odd", 1).spared_for
    learn(health, lease("a>y"), "ok", 2)

    assert learn(health, spared, "odd", 3).kind is learn(health, older, "odd", 4).kind is Meaning.FATAL
    newer = [learn(health, lease("a>x"), "odd", 5).kind for _ in range(5)]
    assert newer == [*[Meaning.FATAL] * 4, Meaning.ACCOUNT]


def failures(health, backlog, at):
    return [learn(health, each, "odd", at).kind for each in backlog].count(Meaning.FATAL)


def spare_one(health, at):
    spared = lease("a>x")
    spared.spared_for = learn(health, spared, "odd", at).spared_for
    assert spared.spared_for
    return spared


@pytest.mark.parametrize(("run_has_ended", "failed"), [(False, 104), (True, 4)])
def test_a_few_messages_own_refusals_do_not_let_an_outage_fail_the_backlog(run_has_ended, failed):
    health = health_after(times(4, "a>x odd"))
    spared, next_in_line, backlog = spare_one(health, 1), lease("a>x"), [lease("a>x") for _ in range(900)]
    learn(health, lease("a>x"), "ok", 2)
    assert failures(health, [spared], 3) == 1
    if run_has_ended:
        learn(health, next_in_line, "ok", 4)

    assert failures(health, backlog, 5) == failed


def test_a_refusal_that_comes_and_goes_fails_less_mail_each_time():
    health, failed = health_after(""), []
    for at in (0, 10, 20, 30, 700):
        failed.append(failures(health, [lease("a>x") for _ in range(9)], at))
        learn(health, spare_one(health, at), "ok", at + 1)
    assert failed == [4, 1, 0, 0, 4]


def test_a_stall_ends_with_any_reply():
    health, slow = health_after("a>x stall"), lease("a>x")
    learn(health, slow, "stall")
    learn(health, lease("a>x"), "no-user")
    assert list(health.troubles.shown())
    learn(health, slow, "no-user")
    assert not list(health.troubles.shown())


@pytest.mark.parametrize(
    ("lanes", "at", "left"), [([], 299, 1), ([], 301, 0), (["a"], 9999, 1), (["b"], 301, 0)]
)
def test_a_hold_is_forgotten_once_no_mail_is_left_to_test_it(lanes, at, left):
    health = health_after("a>x quota, a>x quota")
    health.troubles.forget(lanes, at)
    assert len(list(health.troubles.shown())) == left


def test_resume_ends_a_hold_that_has_no_mail():
    health = health_after("a>x quota, a>x quota, b>x quota, b>x quota")
    health.troubles.resume(1)
    health.troubles.forget(["a"], 1)
    assert [trouble.scope for trouble in health.troubles.shown()] == [Scope("a")]


def test_a_stall_is_measured_against_what_the_relay_usually_takes():
    health = health_after("")
    assert health.stall_seconds == 2
    for seconds in (3, 50):
        learn(health, lease("a>x"), "ok", seconds, started_at=0)
    assert health.stall_seconds == 12
