"""Without MAILER_CONNECTIONS, connections follow the load."""

import asyncio

import pytest

from tests.relays.backlog import UNFORGIVING, assert_all_go_at_no_cost, fill
from tests.support.waiting import eventually


@pytest.mark.parametrize(("setting", "peak"), [(None, 20), (3, 3), (25, 25)])
async def test_they_grow_with_the_load_unless_they_are_set(db, any_relay, workers, setting, peak):
    any_relay.on("data", lambda _: asyncio.sleep(0.05))
    await fill(db, 12 * peak)

    await workers.drain(any_relay, connections=setting)

    assert any_relay.peak_connections == peak
    await assert_all_go_at_no_cost(db, any_relay, 12 * peak)


async def test_a_trickle_needs_one(db, relay, workers):
    workers.start(relay)
    for _ in range(10):
        await db.wait_for(await db.enqueue(), "sent")

    assert len(relay.sessions) == 1


@pytest.mark.parametrize(
    ("stage", "reply"),
    [
        ("connect", "421 4.7.0 Too many connections"),
        ("dot", "432 4.3.2 Concurrent connections limit exceeded"),
    ],
)
async def test_they_shrink_when_the_relay_objects(db, relay, workers, stage, reply):
    crowded = relay.on(stage, reply, when=lambda _: relay.open_connections > 7)
    relay.on("data", lambda _: asyncio.sleep(0.02))
    await fill(db, 400)

    workers.start(relay, retry_min_seconds=1, retry_max_seconds=None, **UNFORGIVING)

    await assert_all_go_at_no_cost(db, relay, 400)
    assert 0 < crowded.hits < 60


@pytest.mark.parametrize("allowed", [1, 2, 3, 4])
async def test_a_worker_needs_three_database_connections(db, relay, workers, allowed):
    role = f"few_{allowed}"
    await db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret' CONNECTION LIMIT {allowed}")
    assert (await workers.command("grant", role, "--worker")).exit_code == 0
    await fill(db, 50)
    for _ in range(8):
        await db.enqueue(text_body="Large enough to be loaded by itself. " * 20_000)

    worker = workers.start(relay, database_url=f"postgresql://{role}:secret@{db.url.partition('@')[2]}")

    if allowed >= 3:
        await eventually(db.counts, {"sent": 58})
        assert await worker.stop() == 0
        assert "database_unavailable" not in worker.stderr
        assert "content_not_loaded" not in worker.stderr
    else:
        assert await worker.wait() == 1
        assert f"needs 3 database connections, and got only {allowed}: too many connections" in worker.stderr
        assert await db.counts() == {"queued": 58}
