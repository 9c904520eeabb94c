"""Has mailer 0.1.0 fill a database, and dumps it for the upgrade tests.

git worktree add ../mailer-0.1.0 ccc781f
.venv/bin/python -m tests.upgrade.make_released ../mailer-0.1.0
"""

import asyncio
import gzip
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from mailer.demo.postgres import Postgres
from tests.support.database import Database
from tests.support.relay import HANG_UP, STALL, Relay
from tests.support.workers import SLOW_RETRIES, Workers
from tests.upgrade.released import DUMP, GRANTS, OWNER, create_roles, url_for

FILES = [{"filename": "façture.pdf", "content": "JVBERi0xLjcKAP8=", "content_type": "application/pdf"}]
RAW = "From: hi@shop.example\r\nSubject: Raw\r\nMessage-ID: <raw@shop.example>\r\n\r\nGrüße\r\n".encode()


def to(*names):
    return [f"{name}@example.com" for name in names]


async def finished_mail(db, shop, relay, mailer):
    relay.on("rcpt", "550 5.1.1 No such user", to="gone@example.com")
    relay.on("rcpt", "451 4.7.1 Greylisted", to="deferred@example.com")
    relay.on("kept", HANG_UP, to="lost@example.com")
    await db.enqueue(to_addrs=to("erased"), html_body="<p>Old")
    await mailer("run", "--drain", keep_content_seconds=0)

    await db.execute("""
        INSERT INTO mailer.suppressions (address, queue, reason)
        VALUES ('Blocked@Example.com', '', 'asked us'), ('left@bücher.example', 'news', NULL)""")
    sent = await shop.enqueue(
        to_addrs=to("delivered", "bounced", "complained"),
        idempotency_key="invoice-1",
        tag="invoice",
        metadata={"order": 1},
        attachments=FILES,
    )
    await shop.enqueue(to_addrs=to("gone"))
    await shop.enqueue(to_addrs=to("blocked"))
    await shop.enqueue(to_addrs=to("served"), cc_addrs=to("deferred"))
    await db.enqueue(to_addrs=to("partial", "gone"), raw=RAW)
    await db.enqueue(to_addrs=to("expired"), expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    _, confirmed, discarded = await db.enqueue_each(to("lost") * 3)
    await mailer("cancel", await shop.enqueue(to_addrs=to("cancelled")), "--reason", "wrong link")
    await mailer("run", "--drain", messages_per_connection=1, rate_limit="1000/d", **SLOW_RETRIES)

    await mailer("confirm", confirmed, "--reason", "in the log")
    await mailer("discard", discarded, "--reason", "too late")
    for kind in ("delivered", "bounced", "complained"):
        await db.fetch(
            """SELECT mailer.record_events(ARRAY[
                   (delivery_token, $2, 'ses', $2 || '@example.com', now(), 'A detail', $2 = 'bounced')
               ]::mailer.report[]) FROM mailer.messages WHERE id = $1""",
            sent,
            kind,
        )


async def mail_in_a_dead_workers_hands(db, relay, start):
    stalls = [
        relay.on("data", STALL, to="unmarked@example.com"),
        relay.on("kept", STALL, to="marked@example.com"),
    ]
    await db.enqueue_each(to("unmarked", "marked"))
    worker = start("run", messages_per_connection=1)
    for stall in stalls:
        await stall.reached()
    worker.kill()


async def waiting_mail(db, shop, mailer):
    await mailer("pause", "--queue", "news", "--reason", "checking the links")
    await mailer("pause", "--relay", "backup")
    await shop.enqueue(to_addrs=to("paused"), queue="news")
    await shop.enqueue(to_addrs=to("scheduled"), send_at=datetime(2999, 1, 1, tzinfo=UTC))
    await shop.enqueue(to_addrs=to("attached"), attachments=FILES, idempotency_key="invoice-2", priority=5)
    await db.enqueue(to_addrs=to("raw"), raw=RAW, envelope_from="bounces@shop.example")
    await db.enqueue(
        to_addrs=["Zoë <plain@example.com>"],
        bcc_addrs=to("hidden", "blocked"),
        reply_to="help@shop.example",
        headers={"X-Order": "3"},
        html_body="<p>Grüße",
        if_unsure="resend",
    )


async def main(checkout, postgres, directory):
    await create_roles(postgres.url())
    url = url_for(OWNER, postgres.url())
    workers = Workers(url, directory)
    async with Relay() as relay, Database(url) as db, Database(url_for("released_shop", url)) as shop:

        def start(*arguments, **settings):
            return workers.spawn(*arguments, pythonpath=checkout, smtp_url=relay.url, **settings)

        async def mailer(*arguments, **settings):
            process = start(*arguments, **settings)
            assert await process.wait() == 0, process.stderr

        await mailer("migrate")
        assert await db.fetchval("SELECT max(version) FROM mailer.schema_version") == 13
        for role, rights in GRANTS.items():
            await mailer("grant", role, *rights)
        await finished_mail(db, shop, relay, mailer)
        await mail_in_a_dead_workers_hands(db, relay, start)
        await waiting_mail(db, shop, mailer)

    dump = subprocess.check_output([postgres.bin / "pg_dump", "--schema=mailer", postgres.url()])
    # Older versions of psql do not know these two commands.
    DUMP.write_bytes(gzip.compress(re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump), mtime=0))


if __name__ == "__main__":
    with Postgres() as server, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(sys.argv[1]).resolve(), server, Path(scratch)))
