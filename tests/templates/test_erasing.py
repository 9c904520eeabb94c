"""Retention and `forget` erase values, and old versions go once nothing needs them."""

import json

import pytest
from asyncpg import InvalidParameterValueError as Refused

from tests.support.database import enqueue


async def versions(db):
    await db.prune(content=0, history=1000, most=10)
    return await db.fetchval("SELECT ARRAY(SELECT version FROM mailer.templates ORDER BY 1)")


async def test_an_old_version_lasts_as_long_as_content_that_needs_it(db, relay, workers):
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com", times=1)
    first = await db.save_template("news", subject="For {{name}}", text_body="First, {{name}}")
    failed = await db.enqueue(template="news", vars={"name": "Ann"}, to_addrs=["gone@example.com"])
    await db.save_template("news", text_body="Sent")
    sent = await db.enqueue(template="news")
    await db.save_template("news", text_body="Never used")
    current = await db.save_template("news", text_body="Current")
    await workers.drain(relay)

    assert await versions(db) == [first, current]
    await db.execute("SELECT mailer.retry($1, 'It is back')", failed)
    await workers.drain(relay)

    assert [each.data.split(b"\r\n")[-2] for each in relay.kept] == [b"Sent", b"First, Ann"]
    assert await versions(db) == [current]
    rows = await db.fetch("SELECT id, subject, template, vars, size FROM mailer.enqueued ORDER BY id")
    assert list(map(tuple, rows)) == [
        (failed, "For Ann", "news", None, None),
        (sent, None, "news", None, None),
    ]


async def test_a_version_is_not_pruned_under_an_insert_that_has_yet_to_commit(db, relay, workers):
    old = await db.save_template("news", text_body="Old")
    async with db.connect() as connection, connection.transaction():
        await enqueue(connection, template="news")
        new = await db.save_template("news", text_body="New")

        assert await versions(db) == [old, new]

    await workers.drain(relay)
    assert relay.kept[0].data.endswith(b"\r\nOld\r\n")


async def test_a_dropped_template_serves_its_waiting_mail_and_then_goes(db, relay, workers):
    await db.save_template("news", text_body="Hi")
    await db.enqueue(template="news")

    assert [await db.fetchval("SELECT mailer.drop_template(' News')") for _ in range(2)] == [True, False]
    with pytest.raises(Refused, match='no template "news"'):
        await db.enqueue(template="news")
    await workers.drain(relay, keep_content_seconds=0)

    assert len(relay.kept) == 1
    assert await versions(db) == []


async def test_forget_erases_a_persons_values_and_their_address_in_anothers(db, relay, workers):
    await db.save_template("news", subject="For {{name}}", text_body="From {{friend}}")
    hers = await db.enqueue(template="news", vars={"name": "Ann Lee", "friend": "Bob"})
    his = await db.enqueue(
        template="news", vars={"name": "Bob", "friend": "a\nAnn@example.com"}, to_addrs=["bob@example.com"]
    )

    assert await db.fetchval("SELECT mailer.forget('ann@example.com')") == 2
    await workers.drain(relay)

    rows = {row["id"]: row for row in await db.fetch("SELECT * FROM mailer.enqueued")}
    assert (rows[hers]["vars"], rows[hers]["subject"], rows[hers]["template_version"]) == (None, None, None)
    assert json.loads(rows[his]["vars"]) == {"name": "Bob", "friend": "a\n(forgotten)"}
    (kept,) = relay.kept
    assert kept.data.endswith(b"From a\r\n(forgotten)\r\n")
