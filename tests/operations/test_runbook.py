"""The runbook's commands, run as they are printed."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.events.test_read import passage
from tests.support.relay import HANG_UP, STALL
from tests.support.waiting import eventually

RUNBOOK = (Path(__file__).parents[2] / "docs" / "runbook.md").read_text()


def commands(heading):
    section = RUNBOOK.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"^mailer (.+)$", section, re.MULTILINE)


@pytest.fixture
def run(workers, relay):
    async def run(command, id=None):
        words = shlex.split(re.sub(r"--until \S+", "--until 0s", command))
        words = [id if word == "42" else word for word in words]
        if "--reason" in words and words[0] != "pause":
            words.append("--yes")
        process = await workers.command(*words, smtp_url=relay.url)
        assert process.exit_code == 0, command

    return run


async def test_parked_mail(db, relay, workers, run):
    relay.on("kept", HANG_UP)
    ids = await db.enqueue_each(["ann@example.com"] * 3)
    await workers.drain(relay)

    for command, id in zip(commands("Parked mail"), [None, ids[0], *ids], strict=True):
        await run(command, id)

    assert [await db.status(id) for id in ids] == ["sent", "queued", "discarded"]


async def test_dead_letters(db, relay, workers, run):
    relay.on("rcpt", "550 5.1.1 Unknown", to="gone@example.com")
    relay.on("dot", "554 5.7.1 Message rejected as spam")
    ids = await db.enqueue_each(["ann@example.com", "gone@example.com"])
    await workers.drain(relay)

    for command in commands("Dead letters"):
        await run(command)

    assert [await db.status(id) for id in ids] == ["queued", "discarded"]


async def test_looking_at_a_relay_and_stopping_a_mailing(db, relay, workers, run):
    ids = [await db.enqueue(queue="news", tag=tag) for tag in ("spring-sale", "other")]

    for command in commands("A held relay") + commands("Overdue mail"):
        await run(command)
    await workers.drain(relay)

    assert [await db.status(id) for id in ids] == ["cancelled", "sent"]


async def test_after_a_snapshot_nothing_in_doubt_is_sent(db, relay, workers, run, tmp_path):
    marked = relay.on("kept", STALL)
    await db.enqueue()
    lost = workers.start(relay, lease_seconds=1)
    await marked.reached()
    lost.kill()
    marked.release()
    was_sent, _ = await db.enqueue_each(["bob@example.com"] * 2)
    await db.enqueue(send_at=datetime.now(UTC) + timedelta(days=1))  # It may have been cancelled since.
    log = tmp_path / "mail.log"
    log.write_text(passage((await db.message(was_sent))["message_id_header"], datetime.now(UTC)))

    for command in commands("After a snapshot"):
        await run(command)
    await db.enqueue(to_addrs=["new@example.com"])
    workers.start(relay)
    await eventually(db.counts, {"parked": 4, "sent": 1})
    await run(commands("After a restore")[0].replace("/var/log/mail.log", str(log)))

    assert await db.status(was_sent) == "sent"
    assert len(relay.begun) == 2
