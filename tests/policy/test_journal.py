import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from mailer.policy import journal as module
from mailer.policy.journal import Journal, Record
from mailer.policy.outcome import Outcome

START = datetime(2027, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def record(id, *, token=None, is_mark=False, reply="250 Ok"):
    return Record(Outcome(id, token or uuid4(), reply=reply), is_mark, "default", START, START)


def beating(until):
    """A beat every 5 s, and after each an outcome whose id is that time."""
    journal = Journal()
    for second in range(0, until + 1, 5):
        journal.checked_in(at(second), [second])
        journal.committed([record(second)])
    return journal


def ids(testimony):
    return [each["outcome"]["id"] for batch in testimony.batches for each in json.loads(batch)]


def test_it_gives_all_that_came_after_a_beat_was_sent():
    testimony = beating(30).since(at(20))
    assert (ids(testimony), testimony.seen, testimony.remembers_all) == (
        [15, 20, 25, 30],
        {15, 20, 25, 30},
        True,
    )


def test_a_beat_whose_answer_was_lost_counts_from_the_one_before():
    assert ids(beating(30).since(at(33))) == [30]


def test_it_reaches_back_about_a_minute():
    journal = beating(600)
    assert journal.since(at(540)).remembers_all
    assert not journal.since(at(500)).remembers_all
    assert not journal.since(None).remembers_all
    assert beating(60).since(None).remembers_all


def test_an_outage_of_any_length_makes_it_forget_nothing_that_came_before():
    journal = beating(600)
    journal.checked_in(at(5000), [])
    assert ids(journal.since(at(5000))) == [600]


def test_its_size_is_bounded(monkeypatch):
    monkeypatch.setattr(module, "_MOST_BYTES", 500)
    testimony = beating(60).since(at(10))
    assert not testimony.remembers_all
    assert ids(testimony)[-2:] == [55, 60]


def test_a_mark_is_kept_until_its_outcome_however_long_that_takes():
    journal, token = beating(0), uuid4()
    journal.committed([record(7, token=token, is_mark=True)])
    for second in range(5, 600, 5):
        journal.checked_in(at(second), [])
    assert (ids(journal.since(at(595))), journal.is_marked(token)) == ([7], True)

    journal.committed([record(7, token=token)])
    assert (ids(journal.since(at(595))), journal.is_marked(token)) == ([7], False)


def test_reading_it_in_batches_leaves_it_whole():
    journal = beating(0)
    for half in (range(1, 2000), range(2000, 4000)):
        journal.committed(record(id, reply="250-two\nlines é") for id in half)
        assert ids(journal.since(None)) == list(range(half.stop))
    assert len(list(journal.since(None).batches)) > 1
