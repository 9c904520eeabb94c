import time
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailer.parsing.times import parse_time

NOW = datetime(2027, 1, 31, 12, tzinfo=UTC)

TIMES = {
    "2027-01-31 00:00": [
        "2027-01-31",
        "20270131",
        "2027/1/31",
        "2027-W04-7",
        "2027-01-31 UTC",
        "2027-01-31Z",
    ],
    "2027-01-31 14:00": ["2027-01-31T14", "2027-01-31 2pm"],
    "2027-01-31 14:30": [
        *("2027-01-31 14:30 UTC", " 2027-01-31t14:30z\r\n", "20270131T143000Z", "2027-01-31, 2:30 PM GMT"),
        *("2027-01-31 15:30+01", "2027-01-31 15:30:00 +0100 CET", "2027-01-31 15:30 UTC+1"),
        *("2027-01-31 9:30-05:00", "2027-01-31 15:30 europe/berlin", "today 14:30"),
    ],
    "2027-01-31 14:30:05.123456": ["2027-01-31T14:30:05,123456789Z"],
    "2027-02-01 00:15": ["Tomorrow at 12:15 a.m."],
    "2027-01-31 12:00": ["Now"],
}


@pytest.mark.parametrize("direction", ["past", "future"])
@pytest.mark.parametrize(("text", "utc"), [(text, utc) for utc, texts in TIMES.items() for text in texts])
def test_times(text, utc, direction):
    assert parse_time(text, NOW, direction) == datetime.fromisoformat(f"{utc}Z")


@pytest.mark.parametrize(
    ("direction", "text", "hours"),
    [
        *(("past", text, -2) for text in ("2h", " 2H\n", "120 min ago", "-2h", "PT2H")),
        *(("future", text, 2) for text in ("2h", "in 2 hours", "+1h60m", "2h from now")),
        ("past", "yesterday", -36),
    ],
)
def test_a_span_goes_the_way_that_fits(direction, text, hours):
    assert parse_time(text, NOW, direction) == NOW + timedelta(hours=hours)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f"2027-01-31 {clock}", "with colons")
            for clock in ("14.30", "14,30", "14:30.5", "14h30", "14-05")
        ),
        *((f"2027-01-31{zone}", "offset needs a time of day") for zone in ("+01:00", "-05:00", " +0100")),
        *((text, "day and the month") for text in ("01/02/2027", "1.2.2027 14:30", "01-02-27")),
        *((f"2027-01-31 14:30 {zone}", "write its zone") for zone in ("CST", "EST", "Mars/Olympus")),
        *((text, "write 2027-01-31") for text in ("", "2", "1801396800", "soon", "2027-01-31T14:30 01:00")),
        *((text, "write 2027-01-31") for text in ("2027-01-31 143", "31 Jan", "31 Jan 2027 14:30")),
        ("3 months", "months differ"),
        ("2027-01-31 14:30-15:00", "offset must be from"),
        ("2027-01-31 14:30 pm", "from 1 to 12"),
        ("2027-02-30", "day .*range"),
        ("2027-13-01", "month must be"),
        ("2027-01-31 25:00", "hour must be"),
        ("2027-03-14 02:30 America/New_York", "skip it"),
        ("14:30", "no day"),
        ("tomorrow", "no time of day"),
        ("2h ago", "goes forward"),
        ("9" * 30 + "d", "100 years"),
        ("0001-01-01T00:00+05", "year must be"),
        ("1" * 999, "200 characters"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=f"is not a time: .*{cause}"):
        parse_time(text, NOW, "future")


def test_a_search_takes_no_span_into_the_future():
    with pytest.raises(ValueError, match="goes back"):
        parse_time("in 2h", NOW, "past")


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


def test_the_local_clocks_change(in_berlin):
    def read(text):
        return f"{parse_time(text, datetime(2027, 3, 27, 12), 'future'):%m-%d %H:%M}"

    assert read("2027-07-01 14:30") == "07-01 12:30"
    assert read("24h") == "03-28 11:00"
    assert read("tomorrow 12:00") == "03-28 10:00"
    assert read("2027-10-31 02:30 +0100") == "10-31 01:30"
    with pytest.raises(ValueError, match="skip it"):
        read("2027-03-28 02:30")
    with pytest.raises(ValueError, match=r"twice.*add \+0200 or \+0100"):
        read("2027-10-31 02:30")


def test_a_day_whose_midnight_is_skipped_starts_an_hour_later():
    zone = ZoneInfo("America/Santiago")
    assert parse_time("2024-09-08", NOW.astimezone(zone), "past") == datetime(2024, 9, 8, 1, tzinfo=zone)


@settings(derandomize=True, deadline=None)
@given(st.datetimes(datetime(1900, 1, 1), datetime(9000, 1, 1)), st.integers(-720, 840))
def test_a_time_that_is_printed_can_be_typed(wall, minutes):
    at = wall.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    for text in (at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S.%f %z}", f"{at.astimezone(UTC):%F %T.%f} UTC"):
        assert parse_time(text, NOW, "past") == at


def test_eight_digits_of_seconds_are_no_date():
    assert parse_time("34560000s", NOW, "future") == NOW + timedelta(days=400)
