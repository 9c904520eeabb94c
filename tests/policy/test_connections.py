import pytest

from mailer.policy.connections import ConnectionLimit
from tests.policy.making import BACKOFF


def in_use(setting=None, host="smtp.example.com", accepted=100):
    limit = ConnectionLimit(setting, host, BACKOFF)
    limit.opened(1, 0)
    for _ in range(accepted):
        limit.accepted(limit.allowed(0, 0), 0)
    return limit


@pytest.mark.parametrize(
    ("given", "stalled", "allowed"),
    [
        ({"accepted": 0}, 0, 5),
        ({"accepted": 3}, 0, 8),
        ({}, 0, 20),
        ({}, 7, 27),
        ({}, 1000, 60),
        ({"setting": 2}, 2, 2),
        ({"setting": 50, "accepted": 0}, 0, 50),
        ({"host": "SMTP.Office365.com."}, 3, 3),
        ({"host": "smtp.office365.com", "setting": 6}, 0, 6),
    ],
)
def test_how_many_are_allowed(given, stalled, allowed):
    assert in_use(**given).allowed(stalled, 0) == allowed


def test_they_grow_only_while_all_are_in_use_and_start_anew_after_a_rest():
    limit = in_use(accepted=0)
    assert not limit.accepted(4, 0) and limit.accepted(5, 0)
    limit.all_closed()
    assert limit.allowed(0, 0) == 5


def test_one_login_at_a_time_until_one_works():
    assert ConnectionLimit(8, "smtp.example.com", BACKOFF).allowed(0, 0) == 1


def test_a_relay_that_is_down_gets_a_handful_of_tries_a_minute():
    limit, tries = ConnectionLimit(None, "smtp.example.com", BACKOFF), 0
    for now in range(60):
        if limit.allowed(0, now):
            tries += 1
            limit.not_opened(0, 0, now)
    assert limit.is_down and tries == 5
    limit.opened(1, 200)
    assert not limit.is_down and limit.allowed(0, 200) == 5


def test_a_refused_connection_leaves_those_that_work_and_one_more_is_tried_later():
    limit = in_use()
    limit.not_opened(7, 0, 0)
    assert not limit.is_down and not limit.accepted(7, 1)
    assert [limit.allowed(5, now) for now in (1, 4)] == [7, 8]
    limit.opened(8, 4)
    assert [limit.allowed(0, now) for now in (4.5, 5.5)] == [8, 9]


def test_a_bad_login_is_not_repeated_for_each_connection():
    limit = in_use()
    limit.not_opened(19, 0, 0, bad_login=True)
    assert limit.allowed(0, 1) == 1


def test_refusals_for_too_many_connections_halve_them_until_they_stop():
    limit = in_use()
    for live in range(20, 8, -1):
        limit.crowded(live, 0, 0.5)
    assert limit.allowed(0, 1) == 10
    limit.crowded(10, 0.6, 0.7)
    assert limit.allowed(0, 1) == 5
