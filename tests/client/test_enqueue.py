import enum
import json
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import asyncpg
import psycopg
import pytest
import sqlalchemy

from mailer import Attachment, enqueue
from mailer.client import Columns
from tests.client.callers import CALLERS, settled
from tests.client.recipes import CHECKOUT, run
from tests.support.database import DEFAULTS

FILE = bytes(range(256)) * 3
RAW = b"Subject: Finished\r\n\r\n100% \\x00 'raw' \xc3\xa9\r\n"
FULL = {
    "from_addr": "Shöp <hi@shop.example>",
    "to_addrs": ['"O\'Neil, {Ann} \\"A\\"" <ann@example.com>'],
    "cc_addrs": ["bob@example.com", "cy@example.com"],
    "bcc_addrs": ["audit@example.com"],
    "reply_to": "help@shop.example",
    "envelope_from": "bounces@shop.example",
    "subject": "100% :p1 $1 %s {} 😀",
    "text_body": "Grüße \\ '",
    "html_body": '<img src="cid:logo">',
    "headers": {"X-Campaign": "spring"},
    "queue": "shop",
    "priority": -3,
    "send_at": datetime(2020, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=5, minutes=30))),
    "expires_at": datetime(2999, 1, 1, tzinfo=UTC),
    "idempotency_key": "NULL",
    "if_unsure": "resend",
    "tag": "invoice",
    "metadata": {"order": 7, "notes": ["é", None, 1.5]},
}
FILES = [
    Attachment("logo.png", FILE, "image/png", "logo"),
    Attachment("Übersicht.bin", memoryview(FILE[::-1])),
]


@pytest.fixture
def connection(db):
    with psycopg.connect(db.url) as connection:
        yield connection


@pytest.mark.parametrize("caller", CALLERS)
async def test_a_commit_sends_every_column_and_a_rollback_nothing(caller, db, relay, workers):
    async with CALLERS[caller](db.url) as (connection, commit, rollback):
        await settled(enqueue(connection, **DEFAULTS | {"to_addrs": ["undone@example.com"]}))
        await settled(rollback())
        id = await settled(enqueue(connection, **FULL, attachments=FILES))
        raw = {"from_addr": "hi@shop.example", "to_addrs": ["raw@example.com"], "cc_addrs": [], "raw": RAW}
        raw_id = await settled(enqueue(connection, **raw, attachments=[], tag=None))
        assert await settled(enqueue(connection, **FULL)) == id
        assert await db.counts() == {}
        await settled(commit())
    await workers.drain(relay)

    row = dict(await db.fetchrow(f"SELECT {', '.join(FULL)} FROM mailer.outbox WHERE id = $1", id))
    assert row | {name: json.loads(row[name]) for name in ("headers", "metadata")} == FULL
    assert await db.fetchval("SELECT raw FROM mailer.outbox WHERE id = $1", raw_id) == RAW
    assert relay.copies == {f"{name}@example.com": 1 for name in ("ann", "bob", "cy", "audit", "raw")}
    [mail] = [mail.message for mail in relay.kept if mail.sender == "bounces@shop.example"]
    assert mail["Subject"] == FULL["subject"]
    files = [(p.get_filename(), p["Content-ID"], p.get_content()) for p in mail.walk() if p.get_filename()]
    assert files == [("logo.png", "<logo>", FILE), ("Übersicht.bin", None, FILE[::-1])]


async def test_it_takes_every_argument_of_the_sql_function(db):
    names = await db.fetchval("SELECT proargnames FROM pg_proc WHERE oid = 'mailer.enqueue'::regproc")

    assert set(names) == set(Columns.__annotations__) == {*FULL, "attachments", "raw", "template", "vars"}


async def test_what_can_only_mean_one_thing_is_taken(connection, db):
    class Queue(str, enum.Enum):  # noqa: UP042 (its str() is "Queue.SHOP")
        SHOP = "shop"

    loose = {"to_addrs": "ann@example.com", "cc_addrs": iter(["bob@example.com"]), "bcc_addrs": ""}
    files = (Attachment(f"{number}.txt", b"") for number in range(1000))
    id = enqueue(connection, **DEFAULTS | loose, queue=Queue.SHOP, attachments=files)
    connection.commit()

    assert set(await db.recipients(id)) == {"ann@example.com", "bob@example.com"}
    assert (await db.message(id))["queue"] == "shop"
    assert await db.fetchval("SELECT attachments->999->>'filename' FROM mailer.outbox") == "999.txt"


@pytest.mark.parametrize(
    ("slip", "error"),
    [
        ({"send_at": datetime(2030, 1, 1)}, "send_at has no time zone"),
        ({"expires_at": date(2030, 1, 1)}, "expires_at must be a datetime, not date"),
        ({"text_body": b"Hello"}, "text_body must be a str, not bytes"),
        ({"subject": ("Hello",)}, "subject must be a str, not tuple"),
        ({"to_addrs": b"ann@example.com"}, "to_addrs must be a list of str, not bytes"),
        ({"to_addrs": [("Ann", "ann@example.com")]}, "each of to_addrs must be a str, not tuple"),
        ({"raw": "Subject: Hello"}, "raw must be bytes, not str"),
        ({"priority": 0.5}, "priority must be an int, not float"),
        ({"metadata": '{"order": 7}'}, "metadata must be a dict, not str"),
        ({"metadata": {"total": float("nan")}}, "metadata cannot be written as JSON"),
        ({"attachments": [Attachment("a.pdf", "/path/a.pdf")]}, "content must be bytes, not str"),
        ({"attachments": [("a.pdf", b"")]}, "each of attachments must be an Attachment"),
        ({"to": None}, "unexpected keyword argument 'to'"),
    ],
)
async def test_a_slip_is_named_before_it_reaches_the_database(slip, error, connection):
    with pytest.raises((TypeError, ValueError), match=error):
        enqueue(connection, **DEFAULTS | slip)

    assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


async def test_the_database_judges_the_message(connection):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="no recipient"):
        enqueue(connection, **DEFAULTS | {"to_addrs": []})


async def test_what_is_in_no_transaction_is_refused(db, connection):
    async with asyncpg.create_pool(db.url, min_size=0) as pool:
        for wrong in (pool, sqlalchemy.create_engine("postgresql+psycopg://"), connection.cursor(), db.url):
            with pytest.raises(TypeError, match="connection or session that your transaction is on"):
                enqueue(wrong, **DEFAULTS)


async def test_mypy_knows_what_must_be_awaited(tmp_path):
    sync = ["psycopg.Connection[Any]", "Connection", "orm.Session", "orm.scoped_session[orm.Session]"]
    asynchronous = [
        *("psycopg.AsyncConnection[Any]", "asyncpg.Connection[Any]", "asyncpg.pool.PoolConnectionProxy[Any]"),
        *("aio.AsyncConnection", "aio.AsyncSession", "aio.async_scoped_session[aio.AsyncSession]"),
    ]
    # Under --strict, an `ignore` that is not needed is an error.
    bodies = dict.fromkeys(sync, "assert_type(enqueue(c, from_addr=''), int)") | dict.fromkeys(
        asynchronous,
        "assert_type(await enqueue(c, from_addr=''), int)\n"
        "    enqueue(c, from_addr='')  # type: ignore[unused-coroutine]",
    )
    bodies["Engine"] = "enqueue(c, from_addr='')  # type: ignore[call-overload]"
    (tmp_path / "application.py").write_text(
        "from typing import Any, assert_type\nimport asyncpg, psycopg\nfrom mailer import enqueue\n"
        "from sqlalchemy import Connection, Engine, orm\nfrom sqlalchemy.ext import asyncio as aio\n"
        + "".join(
            f"async def f{n}(c: {kind}) -> None:\n    {bodies[kind]}\n" for n, kind in enumerate(bodies)
        )
    )

    await run(sys.executable, "-m", "mypy", tmp_path / "application.py", cwd=CHECKOUT)
