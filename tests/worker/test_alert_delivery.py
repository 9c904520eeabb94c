"""An alert is kept until Sentry takes it."""

import contextlib

import pytest

from mailer.store import upkeep
from mailer.store.database import Database
from mailer.telemetry.alerts import Alert, Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.upkeep.alert_sender import AlertSender
from tests.support.waiting import eventually
from tests.worker.test_alerts import about, total


@pytest.fixture
def database(link):
    with contextlib.closing(Database(link.url, autocommit=True)) as database:
        yield database


def logged(worker, event):
    return [line for line in worker.logs if line["event"] == event]


@pytest.mark.parametrize("trouble", [503, 429, "closed"])
async def test_an_alert_is_sent_again_with_all_that_was_counted(db, relay, workers, sentry, trouble):
    relay.on("rcpt", "550 5.1.1 Unknown", times=3)
    sentry.status = trouble
    if trouble == "closed":
        await sentry.stop()
    worker = workers.start(relay, sentry_dsn=sentry.dsn)
    await db.enqueue()
    await eventually(lambda: logged(worker, "alert_not_taken"))
    await db.enqueue_each(["ann@example.com"] * 2)
    await eventually(lambda: db.fetchval("SELECT count FROM mailer.alert"), 3)
    await db.wait_for(await db.enqueue(), "sent")

    sentry.status = 200
    if trouble == "closed":
        await sentry.start()

    await eventually(lambda: sentry.events)
    assert await worker.stop() == 0
    assert total(sentry.events) == 3


@pytest.mark.parametrize("status", [503, 403])
async def test_another_worker_sends_what_one_left(db, relay, workers, sentry, status):
    relay.on("rcpt", "550 5.1.1 Unknown")
    sentry.status = status
    await db.enqueue_each(["ann@example.com"] * 2)
    first = await workers.drain(relay, sentry_dsn=sentry.dsn)
    assert logged(first, "sentry_dsn_refused" if status == 403 else "alert_not_taken")

    sentry.status = 200
    workers.start(relay, sentry_dsn=sentry.dsn)

    await eventually(lambda: total(about(sentry, "failed")), 2)


async def test_the_alert_of_a_killed_worker_is_lent_again_when_its_loan_ends(db, relay, workers, sentry):
    relay.on("rcpt", "550 5.1.1 Unknown")
    sentry.status = None
    await db.enqueue()
    first = workers.start(relay, sentry_dsn=sentry.dsn)
    await eventually(lambda: sentry.refused)
    first.kill()
    sentry.status = 200

    await workers.drain(relay, sentry_dsn=sentry.dsn)
    assert sentry.events == []

    await db.execute("UPDATE mailer.alert SET lent_until = now()")
    await workers.drain(relay, sentry_dsn=sentry.dsn)
    assert total(about(sentry, "failed")) == 1


async def test_a_loan_that_is_returned_twice_counts_once(db, database):
    def trade(counts, returned=None):
        new = [Alert("parked", "Parked", "list", summed=True, count=count) for count in counts]
        return upkeep.trade_alerts(database, new, returned, 60, set(), leaving=False)

    loan = await trade([2])
    assert await trade([5]) is None
    loan.taken = True

    assert [await trade([], loan), await trade([], loan)] == [None, None]
    assert tuple(await db.fetchrow("SELECT count, quiet_until > now() FROM mailer.alert")) == (5, True)


async def test_without_the_database_refused_alerts_wait_in_memory(link, database, sentry, monkeypatch):
    await link.stop()
    monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
    sentry.status = 503
    alerts = Alerts()
    sender = AlertSender(database, alerts, Sentry())
    for batch in range(3):
        for message in range(1000):
            alerts.parked(1000 * batch + message, "default")
        alerts.database_trouble("refused")
        await sender.once()

    async def taken():
        await sender.once()
        return {event["tags"]["alert"]: event["extra"]["count"] for event in sentry.events}

    sentry.status = 200
    await eventually(taken, {"parked": 3000, "database": 1})
    assert len(sentry.events) == 2


async def test_an_exit_alerts_although_the_database_is_silent(link, database, sentry, monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", sentry.dsn)
    await database.fetch("SELECT")
    link.go_silent()
    alerts = Alerts()
    alerts.parked(1, "default")

    await AlertSender(database, alerts, Sentry()).leave()

    await eventually(lambda: total(about(sentry, "parked")), 1)
