import pytest

from mailer.telemetry.alerts import Alert
from mailer.telemetry.sentry import Sentry
from tests.support.sentry import Sentry as Endpoint


async def test_an_event_goes_only_to_the_dsn_and_holds_only_what_it_was_given(sentry, monkeypatch):
    async with Endpoint() as sidecar:
        monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
        monkeypatch.setenv("SENTRY_SPOTLIGHT", f"http://127.0.0.1:{sidecar.port}/stream")
        client = Sentry()
        assert await client.send(Alert("parked", "Parked", "list", extra={"ids": [*range(10)]})) is None
        (event,) = sentry.events
    assert sidecar.text == ""
    assert event["extra"] == {"count": 1, "ids": [*range(10)]}
    added = {"event_id", "timestamp", "release", "environment", "server_name", "sdk", "platform"}
    assert event.keys() == {"level", "message", "fingerprint", "tags", "extra"} | added


@pytest.mark.parametrize(
    ("status", "reason", "blames_the_dsn"),
    [
        (503, "status_503", False),
        (429, "status_429", False),
        (403, "status_403", True),
        (404, "status_404", True),
        (None, "network", False),
    ],
)
async def test_it_says_why_an_event_was_not_taken(sentry, monkeypatch, status, reason, blames_the_dsn):
    monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
    if status is None:
        monkeypatch.setattr("mailer.telemetry.sentry._ANSWER_SECONDS", 0.2)
    sentry.status = status

    refusal = await Sentry().send(Alert("parked", "Parked", "list"))

    assert (refusal.reason, refusal.blames_the_dsn) == (reason, blames_the_dsn)


async def test_an_event_that_the_sdk_holds_back_for_a_rate_limit_is_not_taken(sentry, monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
    sentry.status, sentry.retry_after = 429, 3600
    client, alert = Sentry(), Alert("parked", "Parked", "list")

    assert [(await client.send(alert)).reason for _ in range(2)] == ["status_429", "self_rate_limits"]
    assert sentry.refused == 1
