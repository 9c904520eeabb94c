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
    ("a>x rule", {">": "held"}),
    # It widens only when others are refused too.
    ("a>x slow, a>y slow", {}),
    ("a>x slow, a>y slow, a>z slow", {"a>": "slowed"}),
    ("a>x slow, b>x slow, c>x slow", {">x": "slowed"}),
    ("a>x slow, b>y slow, c>z slow", {">": "slowed"}),
    ("a>x quota, b>x quota, c>x quota", {">": "held"}),
    ("a>x stall, a>y stall, a>z stall", {"a>": "stalled"}),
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


def test_a_minute_of_throttling_is_a_hold():
    health = health_after("a>x slow, a>x slow")
    trouble = health.troubles.get(Scope("a", "x"))
    for at, state in ((59, "slowed"), (61, "held")):
        learn(health, lease("a>x"), "slow", at)
        assert (trouble.state, trouble.turns_mail_away) == (state, state == "held")


def test_spared_mail_fails_once_it_is_refused_after_other_mail_was_accepted():
    health, older = health_after(times(4, "a>x odd")), lease("a>x")
    spared = lease("a>x")
    spared.spared_for = learn(health, spared, "odd", 1).spared_for
    learn(health, lease("a>y"), "ok", 2)

    assert learn(health, spared, "odd", 3).kind is learn(health, older, "odd", 4).kind is Meaning.FATAL
    newer = [learn(health, lease("a>x"), "odd", 5).kind for _ in range(5)]
    assert newer == [*[Meaning.FATAL] * 4, Meaning.ACCOUNT]


def test_a_refusal_that_stops_and_starts_again_is_not_the_mails_own():
    health = health_after(times(4, "a>x odd"))
    spared, backlog = lease("a>x"), [lease("a>x") for _ in range(9)]
    spared.spared_for = learn(health, spared, "odd", 1).spared_for
    learn(health, lease("a>y"), "ok", 2)
    learn(health, spared, "ok", 3)

    assert [learn(health, each, "odd", 4).kind for each in backlog].count(Meaning.FATAL) == 4


@pytest.mark.parametrize(
    ("lanes", "at", "left"), [([], 299, 1), ([], 301, 0), (["a"], 9999, 1), (["b"], 301, 0)]
)
def test_a_hold_is_forgotten_once_no_mail_is_left_to_test_it(lanes, at, left):
    health = health_after("a>x quota, a>x quota")
    health.troubles.forget(lanes, at)
    assert len(list(health.troubles.shown())) == left


def test_a_stall_is_measured_against_what_the_relay_usually_takes():
    health = health_after("")
    assert health.stall_seconds == 2
    for seconds in (3, 50):
        learn(health, lease("a>x"), "ok", seconds, started_at=0)
    assert health.stall_seconds == 12
