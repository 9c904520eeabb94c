"""Seeded mixes of mail and trouble, on the default timings, over hours of made-up time."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from mailer.policy.replies import Stage
from tests.simulation.world import Fault, Relay, World

SEEDS = range(40)
SENDERS = [f"s{n}@shop.example" for n in range(6)]
DOMAINS = [f"d{n}.example" for n in range(6)]
QUOTA = "550 5.4.5 Daily user sending limit exceeded"
NOT_ALLOWED = "553 5.7.1 Sender address rejected: not owned by user"
TOO_FAST = "451 4.7.1 Rate limit exceeded"
MADE_UP = "550 Verboten"
TROUBLE_ENDS = 1200.0


def from_sender(sender):
    return lambda message: message.sender == sender


def to_domain(domain):
    return lambda message: message.domain == domain


def narrow_faults(seed):
    """One or two, each of one sender or one domain."""
    choose = random.Random(f"faults {seed}")
    kinds = [
        (to_domain, DOMAINS, Stage.RCPT, TOO_FAST),
        (to_domain, DOMAINS, Stage.DOT, TOO_FAST),
        (to_domain, DOMAINS, Stage.RCPT, None),
        (from_sender, SENDERS, Stage.MAIL, TOO_FAST),
        (from_sender, SENDERS, Stage.RCPT, TOO_FAST),
        (from_sender, SENDERS, Stage.MAIL, NOT_ALLOWED),
        (from_sender, SENDERS, Stage.DOT, QUOTA),
        (from_sender, SENDERS, Stage.RCPT, MADE_UP),
    ]
    return [
        Fault(hits(choose.choice(names)), stage, reply, choose.choice([0, 50]), TROUBLE_ENDS)
        for hits, names, stage, reply in choose.sample(kinds, choose.randint(1, 2))
    ]


def play(seed, *relays, until=4 * 3600):
    random.seed(seed)  # For the jitter.
    world, choose = World(*relays), random.Random(f"mail {seed}")
    for _ in range(8):
        at, sender, domain = choose.choice([0, 0, 100]), choose.choice(SENDERS), choose.choice(DOMAINS)
        world.enqueue(at, sender, domain, choose.randint(1, 40))
    for _ in range(120):
        at = choose.choice([0, 100, choose.uniform(0, 600)])
        world.enqueue(at, choose.choice(SENDERS), choose.choice(DOMAINS))
    world.run(until=TROUBLE_ENDS)
    while world.now < until and (world.store.waiting or any(relay.health.troubles for relay in relays)):
        world.run(until=world.now + 60)
    return world


def assert_it_came_to_rest(world, *relays):
    assert not world.store.waiting
    assert not any(relay.health.troubles for relay in relays)
    assert max(message.tries for message in world.store.messages.values()) <= 40
    assert max(message.moves - 2 * message.tries for message in world.store.messages.values()) <= 0
    assert world.passes < 20 * len(world.store.messages) + 3 * world.now


def assert_within_limits(relay, connections=None):
    for each in relay.tries:
        assert each.connections <= (connections or 20 + min(each.stalled, 40))
    assert len(relay.tries) == len({(each.at, each.message) for each in relay.tries})


@pytest.mark.parametrize("seed", SEEDS)
def test_one_scopes_trouble_starves_no_other_and_ends(seed):
    faults = narrow_faults(seed)
    relay = Relay("main", faults)

    world = play(seed, relay)

    healthy = [m for m in world.store.messages.values() if not any(fault.hits(m) for fault in faults)]
    assert {message.status for message in healthy} == {"sent"}
    assert max(message.finished_at - message.enqueued_at for message in healthy) < 8
    failed = Counter(message.status for message in world.store.messages.values())["failed"]
    assert failed <= 4 * sum(fault.reply == MADE_UP for fault in faults)
    assert_within_limits(relay)
    assert_it_came_to_rest(world, relay)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_relay_that_refuses_everything_is_spared_and_loses_no_mail(seed):
    choose = random.Random(seed)
    stage, reply = (
        choose.choice([Stage.MAIL, Stage.RCPT, Stage.DOT]),
        choose.choice([QUOTA, TOO_FAST, MADE_UP]),
    )
    connections = choose.choice([None, 1, 8])
    main = Relay("main", [Fault(lambda _: True, stage, reply, 0, TROUBLE_ENDS)], connections)
    backups = [Relay("backup")] * choose.randint(0, 1)

    world = play(seed, main, *backups)

    assert Counter(m.status for m in world.store.messages.values())["failed"] == 4 * (reply == MADE_UP)
    refused = [each.at for each in main.tries if each.fault]
    assert sum(at >= 120 for at in refused) < (TROUBLE_ENDS - 120) / 2
    if backups:
        assert max(m.finished_at - m.enqueued_at for m in world.store.messages.values()) < 180
    assert_within_limits(main, connections)
    assert_it_came_to_rest(world, main, *backups)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_two_relays_with_troubles_of_their_own(seed):
    main, backup = Relay("main", narrow_faults(seed)), Relay("backup", narrow_faults(seed + 100))

    assert_it_came_to_rest(play(seed, main, backup), main, backup)


@pytest.mark.parametrize("reply", [TOO_FAST, QUOTA, "554 Slow down"])
def test_a_message_that_alone_is_refused_is_counted_and_delays_nobody(reply):
    relay = Relay("main", [Fault(lambda message: message.id == 1, Stage.DOT, reply)])
    world = World(relay)
    for second in range(0, 600, 2):
        world.enqueue(second, SENDERS[0], DOMAINS[0])

    world.run(until=700)

    odd, *others = world.store.messages.values()
    assert odd.status == "failed" if reply == "554 Slow down" else odd.counts["failures"] >= 3
    assert max(message.finished_at - message.enqueued_at for message in others) < 0.1


def test_a_probe_into_a_5xx_backs_off_to_15_minutes():
    relay = Relay("main", [Fault(lambda _: True, Stage.DOT, QUOTA)])
    world = World(relay)
    world.enqueue(0, SENDERS[0], DOMAINS[0], 100)

    world.run(until=3 * 3600)

    rounds = sorted({round(each.at) for each in relay.tries if each.at > 3600})
    assert [later - at for at, later in pairwise(rounds)] == pytest.approx([900] * 7, abs=2)


@pytest.mark.parametrize("senders", [30, 600])
def test_neither_probes_nor_surveys_grow_with_the_held_senders(senders):
    relay = Relay("main", [Fault(lambda _: True, Stage.MAIL, NOT_ALLOWED)])
    world = World(relay)
    for n in range(senders):
        world.enqueue(0, f"s{n}@shop.example", DOMAINS[0])
    world.run(until=60)
    tries, lines, passes = len(relay.tries), world.lines_seen, world.passes

    world.run(until=360)

    assert 90 <= len(relay.tries) - tries <= 101
    assert (world.lines_seen - lines) / 300 < 150
    assert (world.passes - passes) / 300 < 5


def test_a_quota_in_unknown_words_that_frees_one_place_at_a_time_fails_no_more_mail():
    accepted_at = []

    def is_over_quota(_):
        if accepted_at and world.now - accepted_at[-1] < 40:
            return True
        accepted_at.append(world.now)
        return False

    world = World(Relay("main", [Fault(is_over_quota, Stage.RCPT, MADE_UP)]))
    world.enqueue(0, SENDERS[0], DOMAINS[0], 300)
    for second in range(7, 1800, 31):
        world.enqueue(second, SENDERS[0], DOMAINS[0])

    world.run(until=1800)

    counts = Counter(message.status for message in world.store.messages.values())
    assert counts["sent"] >= 20 and counts["failed"] <= 8
