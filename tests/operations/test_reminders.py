"""Alerts about the state of all the mail, which every worker sees and one reports."""

import itertools
import json
from datetime import UTC, datetime

import pytest
import sentry_sdk
from sentry_sdk.crons import capture_checkin

from mailer.cli import main
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import Sentry as Client
from mailer.worker.outage import Outage
from mailer.worker.upkeep.alert_sender import AlertSender
from tests.support.sentry import Sentry
from tests.support.waiting import eventually
from tests.worker.test_alerts import about


@pytest.fixture
def monitored(tmp_path):
    (tmp_path / "mailer.toml").write_text('sentry_monitor = "mail"')
    return tmp_path / "mailer.toml"


def check_ins(sentry):
    """Each one's item header and payload."""
    lines = sentry.text.splitlines()
    pairs = itertools.pairwise(lines)
    return [(json.loads(head), json.loads(body)) for head, body in pairs if '"monitor_slug"' in body]


async def test_the_reminder_repeats_until_somebody_decides(db, relay, workers, sentry):
    relay.on("rcpt", "552 5.2.2 Mailbox full")
    failed = await db.enqueue()
    settings = {"sentry_dsn": sentry.dsn, "remind_seconds": 0.1}

    worker = workers.start(relay, **settings)
    await eventually(lambda: len(about(sentry, "undecided")) >= 2)
    await worker.stop()
    assert about(sentry, "undecided")[0]["extra"] == {"count": 1, "parked": 0, "failed": 1}
    assert about(sentry, "undecided")[0]["message"].endswith("Run: mailer list --status failed")

    await db.fetch("SELECT mailer.discard($1, 'no such person')", failed)
    sentry.events.clear()
    await workers.drain(relay, **settings)
    assert sentry.events == []


async def test_mail_that_nobody_can_mend_is_reported_once_and_brings_no_reminder(db, relay, workers, sentry):
    relay.on("rcpt", "550 5.1.1 Unknown")
    await db.enqueue_each(["gone@example.com", "ann at example.com"])

    for _ in range(2):
        await workers.drain(relay, sentry_dsn=sentry.dsn, remind_seconds=0.001)

    assert sorted(event["fingerprint"][1] for event in sentry.events) == [
        "failed/bad address",
        "failed/unknown user",
    ]


async def test_three_workers_give_each_alert_once(db, relay, workers, sentry, monitored):
    await relay.stop()
    await db.fetch("SELECT mailer.park($1, 'restored')", await db.enqueue())
    await db.enqueue_each(["ann@example.com"] * 30)
    await db.execute("""
        UPDATE mailer.summary SET changed_at = now() - interval '2 hours';
        UPDATE mailer.pending SET due_at = now() - interval '20 minutes'
    """)

    three = [workers.start(relay, sentry_dsn=sentry.dsn, config=monitored) for _ in range(3)]
    await eventually(lambda: all("relay_held" in worker.stderr for worker in three))
    await eventually(lambda: about(sentry, "overdue") and about(sentry, "undecided"))
    await db.execute("UPDATE mailer.schema_version SET version = 13")  # As if an older backup were restored.

    assert [await worker.wait() for worker in three] == [1, 1, 1]
    assert sorted(event["tags"]["alert"] for event in sentry.events) == [
        "crash",
        "held",
        "overdue",
        "undecided",
    ]
    assert about(sentry, "overdue")[0]["extra"]["oldest_seconds"] >= 1200
    assert len(check_ins(sentry)) == 1


async def test_mail_is_not_overdue_because_of_its_send_at(db, relay, workers, sentry):
    await db.fetch("SELECT mailer.set_pause('all', '', true, NULL, NULL)")
    for year in (2001, 2999):
        await db.enqueue(send_at=datetime(year, 1, 1, tzinfo=UTC))

    await workers.drain(relay, sentry_dsn=sentry.dsn)

    assert sentry.events == []


async def test_a_held_relay_behind_many_queues_does_not_flood_sentry(db, relay, workers, sentry):
    await relay.stop()
    for n in range(40):
        await db.enqueue(queue=f"tenant{n}")

    await workers.drain(relay, sentry_dsn=sentry.dsn, overdue_seconds=0.001, exit_code=1)

    assert 1 <= len(about(sentry, "overdue")) <= 20


async def test_a_drain_checks_in_as_the_sdk_would(relay, workers, sentry, monitored):
    await workers.drain(relay, sentry_dsn=sentry.dsn, config=monitored, sentry_environment="staging")
    [(our_header, ours)] = check_ins(sentry)

    async with Sentry() as other:
        client = sentry_sdk.Client(dsn=other.dsn, environment="staging", default_integrations=False)
        with sentry_sdk.new_scope() as scope:
            scope.set_client(client)
            capture_checkin("mail", status="ok", monitor_config=ours["monitor_config"])
        [(header, theirs)] = await eventually(lambda: check_ins(other))
        client.close()

    assert our_header["type"] == header["type"] == "check_in"
    for key in ("type", "monitor_slug", "status", "environment", "monitor_config"):
        assert ours[key] == theirs[key]
    assert len(ours["check_in_id"]) == len(theirs["check_in_id"])


async def test_mail_flows_and_the_worker_stops_while_sentry_never_answers(db, relay, workers, sentry):
    relay.on("rcpt", "550 5.1.1 Unknown", times=1)
    sentry.status = None
    await db.enqueue()
    worker = workers.start(relay, sentry_dsn=sentry.dsn)
    await eventually(lambda: sentry.refused)

    await db.wait_for(await db.enqueue(), "sent")
    assert await worker.stop() == 0
    reasons = [line["reason"] for line in worker.logs if line["event"] == "alert_not_taken"]
    assert reasons[-1] == "no answer before the exit"
    assert await db.fetchval("SELECT count FROM mailer.alert") == 1


async def test_a_long_database_outage_is_reported_once_without_the_database(link, sentry, monkeypatch):
    await link.stop()
    monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
    alerts = Alerts()
    sender = AlertSender(Database(link.url), alerts, Client())
    outage = Outage("claim", alerts)
    await outage.wait(DatabaseError(ConnectionRefusedError()))
    assert alerts.take() == []

    outage.since -= 30
    for _ in range(2):
        await outage.wait(DatabaseError(ConnectionRefusedError()))
        await sender.once()

    assert [event["tags"]["alert"] for event in sentry.events] == ["database"]


def test_every_alert_names_a_real_command():
    alerts = Alerts()
    alerts.parked(1, "default")
    alerts.failed(1, "default", "unknown recipient")
    alerts.held("default", "login", detail=None)
    alerts.database_trouble("refused")
    alerts.not_started(ValueError())
    alerts.crashed(ValueError())

    for alert in alerts.take():
        program, name, *arguments = alert.command.split()
        assert program == "mailer"
        assert main.get_command(None, name).make_context(name, arguments)
