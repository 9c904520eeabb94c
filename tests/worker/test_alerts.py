"""Nothing fails silently, and nothing that is said is private."""

import base64
from datetime import UTC, datetime
from urllib.parse import urlsplit

from tests.support.relay import HANG_UP
from tests.support.waiting import eventually

PASSWORD = "pw-hunter2"
PRIVATE = {
    "from_addr": "Sam Sender <sam.sender@shop.example>",
    "subject": "Your diagnosis",
    "text_body": "https://shop.example/reset/s3cr3t",
}


def about(sentry, kind):
    return [event for event in sentry.events if event["tags"]["alert"] == kind]


def total(events):
    return sum(event["extra"]["count"] for event in events)


def assert_nothing_private(text, db):
    logins = [base64.b64encode(login.encode()).decode() for login in (PASSWORD, f"\0shop\0{PASSWORD}")]
    secrets = [
        PASSWORD,
        *logins,
        urlsplit(db.url).password,
        "sam.sender",
        "Sam Sender",
        "diagnosis",
        "s3cr3t",
    ]
    assert [secret for secret in [*secrets, "patient"] if secret in text] == []


async def test_sentry_and_the_log_hear_of_trouble_and_of_nothing_private(db, relay, workers, sentry):
    relay.users = {"shop": PASSWORD}
    relay.on("auth", f"535 5.7.8 Wrong password {PASSWORD} for sam.sender@shop.example", times=2)
    relay.on("rcpt", "550 5.1.1 <patient.a@example.com>: unknown", to="patient.a@example.com")
    relay.on("rcpt", "450 4.2.0 patient.b@example.com is busy", to="patient.b@example.com", times=1)
    relay.on("kept", HANG_UP, to="patient.c@example.com")
    relay.on(
        "dot", f"554 5.6.0 Spam: 'Your diagnosis' links to {PRIVATE['text_body']}", to="patient.d@example.com"
    )
    await db.enqueue_each(
        [*(f"patient.{x}@example.com" for x in "abcd"), "patient at example.com"], **PRIVATE
    )

    worker = workers.start(
        relay,
        smtp_url=relay.url.replace("//", f"//shop:{PASSWORD}@"),
        connections=1,
        sentry_dsn=sentry.dsn,
        sentry_environment="staging",
    )
    await eventually(db.counts, {"failed": 3, "sent": 1, "parked": 1})
    await eventually(lambda: about(sentry, "parked"))  # At once, not only at exit.
    assert await worker.stop() == 0

    assert [total(about(sentry, word)) for word in ("failed", "parked", "held")] == [3, 1, 1]
    assert {event["environment"] for event in sentry.events} == {"staging"}
    assert all({"event", "level", "timestamp"} <= line.keys() for line in worker.logs)
    for word in ("failed", "parked", "held"):
        assert any(word in line["event"] for line in worker.logs)
    assert_nothing_private(sentry.text, db)
    assert_nothing_private(worker.stderr + worker.stdout, db)


async def test_10000_alike_failures_are_a_few_events_with_a_count(db, relay, workers, sentry):
    relay.on("rcpt", lambda session: f"550 5.1.1 <{session.transaction.offered[-1]}> #{len(relay.begun):x}")
    await db.execute("""
        INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
        SELECT 'hi@shop.example', ARRAY['user' || n || '@example.com'], 'Hi'
        FROM generate_series(1, 10000) AS n
    """)

    await workers.drain(relay, connections=16, sentry_dsn=sentry.dsn, timeout=100)

    assert await db.counts() == {"failed": 10_000}
    assert len(sentry.events) <= 5
    assert total(sentry.events) == 10_000


async def test_a_task_that_dies_ends_the_process_and_is_reported(db, relay, workers, sentry):
    worker = workers.start(relay, sentry_dsn=sentry.dsn)
    await db.wait_for(await db.enqueue(to_addrs=["patient@example.com"], **PRIVATE), "sent")

    await db.execute("UPDATE mailer.schema_version SET version = 13")

    assert await worker.wait() != 0
    assert any(event.get("exception") for event in sentry.events)
    assert any(line["level"] in ("error", "critical") for line in worker.logs)
    assert_nothing_private(sentry.text + worker.stderr, db)


async def test_mail_flows_while_sentry_is_down(db, relay, workers, sentry):
    await sentry.stop()
    relay.on("rcpt", "550 5.1.1 Unknown", times=1)
    await db.enqueue_each(["ann@example.com", "bob@example.com"])

    worker = await workers.drain(relay, sentry_dsn=sentry.dsn)

    assert await db.counts() == {"failed": 1, "sent": 1}
    assert worker.logs


async def test_mail_that_expires_is_reported(db, relay, workers, sentry):
    id = await db.enqueue(expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    worker = workers.start(relay, sentry_dsn=sentry.dsn)
    await db.wait_for(id, "expired")
    met_by_a_claim = await db.enqueue(expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    await db.wait_for(met_by_a_claim, "expired")
    await worker.stop()

    assert total(about(sentry, "expired")) == 2
    assert [line["id"] for line in worker.logs if line["event"] == "message_expired"] == [id, met_by_a_claim]
