"""Retention and the shared limits belong to the database, and not to whichever worker runs."""

import asyncio
import json

import pytest

from tests.relays.backlog import fill
from tests.support.waiting import eventually

SEVEN_YEARS = 7 * 365 * 86400
DEFAULTS = {"keep_content_seconds": "604800 (7 days)", "keep_history_seconds": "7776000 (90 days)"}


async def old_mail(db, relay, workers, count, **settings):
    await fill(db, count)
    await workers.drain(relay, **settings)
    await db.execute("UPDATE mailer.summary SET changed_at = now() - interval '1 year'")


async def with_content(db):
    return await db.fetchval("SELECT count(text_body) FROM mailer.outbox")


async def stored(workers):
    return json.loads((await workers.command("status", "--json")).stdout)["settings"]


def logged(worker, event):
    return [line for line in worker.logs if line["event"] == event]


@pytest.mark.parametrize("keep", [SEVEN_YEARS, "none", " None\n"])
async def test_a_worker_that_is_given_no_retention_follows_the_stored_one(db, relay, workers, keep):
    await old_mail(db, relay, workers, 300, keep_content_seconds=keep, keep_history_seconds=keep)

    await workers.drain(relay)

    assert await with_content(db) == 300


async def test_a_change_of_retention_and_the_pruning_are_logged(db, relay, workers):
    await old_mail(db, relay, workers, 300, keep_content_seconds="none", keep_history_seconds="none")

    erasing = await workers.drain(relay, keep_content_seconds=86400)
    assert (await with_content(db), await db.counts()) == (0, {"sent": 300})
    deleting = await workers.drain(relay, keep_content_seconds=86400, keep_history_seconds=0)
    assert await db.counts() == {}

    assert sum(line["content_erased"] for line in logged(erasing, "mail_pruned")) == 300
    assert sum(line["deleted"] for line in logged(deleting, "mail_pruned")) == 300
    [change] = logged(deleting, "setting_stored")
    assert (change["setting"], change["was"], change["value"]) == ("keep_history_seconds", "none", "0 (0 s)")


async def test_a_rate_holds_for_a_worker_that_is_given_none_until_it_is_removed(db, relay, workers):
    await workers.drain(relay, rate_limit="10/d")
    await fill(db, 60)

    await workers.drain(relay, exit_code=1)
    assert len(relay.kept) == 10

    await workers.drain(relay, rate_limit="none")
    assert await db.counts() == {"sent": 60}
    assert await stored(workers) == DEFAULTS


async def test_a_queues_rate_holds_for_a_worker_with_no_file(db, relay, workers, tmp_path):
    (tmp_path / "mailer.toml").write_text('[queues.news]\nrate_limit = "3/d"\n')
    await workers.drain(relay, config=tmp_path / "mailer.toml")
    await db.enqueue_each(["ann@example.com"] * 5, queue="news")
    await db.enqueue()

    await workers.drain(relay, exit_code=1)

    assert await db.counts() == {"sent": 4, "queued": 2}


async def test_a_running_worker_follows_a_limit_on_connections_as_it_comes_and_goes(db, relay, workers):
    await fill(db, 5000)
    relay.on("data", lambda _: asyncio.sleep(0.02))
    worker = workers.start(relay, connections=4)
    await eventually(lambda: relay.open_connections, 4)

    async def store(limit):
        changes = len(logged(worker, "stored_settings"))
        await workers.command("run", "--drain", "--queue", "other", smtp_url=relay.url, max_connections=limit)
        await eventually(lambda: len(logged(worker, "stored_settings")) > changes)

    await store(1)
    await eventually(lambda: relay.open_connections, 1)
    relay.peak_connections, target = 1, len(relay.kept) + 30
    await eventually(lambda: len(relay.kept) > target)
    assert relay.peak_connections == 1

    await store("none")
    await eventually(lambda: relay.open_connections, 4)
    assert await worker.stop() == 0
    assert set(relay.copies.values()) == {1} and "parked" not in await db.counts()


async def test_status_and_check_show_what_is_stored_and_change_nothing(relay, workers):
    assert await stored(workers) == DEFAULTS
    await workers.drain(relay, rate_limit="10,000/day; 30 per minute", max_connections=3)
    limits = {"relays.default.rate_limit": "30/m,10000/d", "relays.default.max_connections": "3"}

    status = await workers.command("status")
    check = await workers.command("check", smtp_url=relay.url, max_connections="none")

    for key, value in (DEFAULTS | limits).items():
        assert f"{key} {value}" in " ".join(status.stdout.split())
        assert f"stored {key}: {value}" in check.stdout
    assert check.stdout.count("will change it") == check.stdout.count("will change it to none") == 1
    assert await stored(workers) == DEFAULTS | limits


async def test_a_worker_that_may_know_a_limited_relay_by_another_name_is_warned(relay, workers, tmp_path):
    (tmp_path / "mailer.toml").write_text(f'[relays.ses]\nurl = "{relay.url}"\nrate_limit = "10/d"\n')
    named = await workers.drain(relay, smtp_url=None, config=tmp_path / "mailer.toml")

    unnamed = await workers.drain(relay)
    check = await workers.command("check", smtp_url=relay.url)

    assert logged(named, "limits_are_for_other_relays") == []
    assert logged(unnamed, "limits_are_for_other_relays")[0]["relays"] == ["ses"]
    assert "the limits of relay ses do not apply" in check.stdout
