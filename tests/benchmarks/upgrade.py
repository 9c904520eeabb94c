"""How long an INSERT is held up while `mailer migrate` upgrades a million messages."""

import asyncio
import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import click

from mailer.demo.postgres import Postgres
from tests.benchmarks.measuring import print_table
from tests.support.database import Databases, enqueue
from tests.support.workers import Workers
from tests.upgrade import later, released

RUNS = 3
APPLICATIONS = 2
LONG_TRANSACTION_SECONDS = 5

# For schema 13, which never changes. Nine messages in ten have been sent.
FILL = """
SET session_replication_role = replica;
CREATE TEMPORARY TABLE mail AS
SELECT id, now() - ({count} - id) * interval '2 s' AS at, 'user' || id || '@example.com' AS address,
    id <= {count} * 0.9 AS sent, lpad(to_hex(id), 32, '0')::uuid AS token
FROM generate_series(101, {count} + 100) id;
INSERT INTO mailer.outbox (
    id, created_at, from_addr, to_addrs, subject, text_body, queue, message_id_header, size)
OVERRIDING SYSTEM VALUE
SELECT id, at, 'hi@shop.example', ARRAY[address], 'Order ' || id, 'Thank you!', 'shop',
    '<' || id || '@shop.example>', 20 FROM mail;
INSERT INTO mailer.recipient (outbox_id, slot, address, status)
SELECT id, 1, address, CASE WHEN sent THEN 'sent' ELSE 'queued' END FROM mail;
INSERT INTO mailer.attempt SELECT id, at, at, token, 'default', 'dot', 'sent', '250 Ok', '{{1}}'
FROM mail WHERE sent;
INSERT INTO mailer.summary (id, changed_at, token, attempts, waiting, parked, failed, queue, status, reply)
SELECT id, at, token, 1, false, false, false, 'shop', 'sent', '250 Ok' FROM mail WHERE sent;
INSERT INTO mailer.pending (id, due_at, size, priority, queue, sender)
SELECT id, at, 20, 0, 'shop', 'hi@shop.example' FROM mail WHERE NOT sent;
SELECT setval(pg_get_serial_sequence('mailer.outbox', 'id'), {count} + 100);
"""


async def insert_until(db, stop):
    """Returns the longest that an INSERT took."""
    longest = 0
    async with db.connect() as connection:
        while not stop.is_set():
            began = perf_counter()
            await enqueue(connection)
            longest = max(longest, perf_counter() - began)
            await asyncio.sleep(0.005)
    return longest


async def stay_in_a_transaction(db, seconds):
    async with db.connect() as connection, connection.transaction():
        await enqueue(connection)
        await asyncio.sleep(seconds)


async def measure(db, workers, release, *, behind):
    stop = asyncio.Event()
    inserting = [asyncio.create_task(insert_until(db, stop)) for _ in range(APPLICATIONS)]
    obstacle = asyncio.create_task(stay_in_a_transaction(db, behind))
    await asyncio.sleep(0.3)
    began = perf_counter()
    migrating = workers.spawn("migrate", database_url=db.url, pythonpath=release)
    if await migrating.wait(timeout=3600) != 0 or "Applied" not in migrating.stdout:
        raise click.ClickException(migrating.stdout + migrating.stderr)
    seconds = perf_counter() - began
    stop.set()
    await obstacle
    return seconds, max(await asyncio.gather(*inserting))


async def run(postgres, directory, count):
    databases, workers = Databases(postgres), Workers(None, directory)
    upgrades = {
        "From 0.1.0": None,
        "To a made-up release with a new column and index": later.incompatible(directory / "release"),
    }
    results = {}
    async with databases.create(migrated=False) as filled:
        await released.restore(postgres, filled.url)
        async with filled.connect() as connection:
            await connection.execute(FILL.format(count=count))
        for behind in (0, LONG_TRANSACTION_SECONDS):
            for _ in range(RUNS):
                async with databases.copy_of(filled) as db:
                    for name, release in upgrades.items():
                        figures = await measure(db, workers, release, behind=behind)
                        results.setdefault((name, behind), []).append(figures)
    rows = []
    for (name, behind), runs in results.items():
        seconds, waits = zip(*runs, strict=True)
        figures = statistics.median(seconds), statistics.median(waits), max(waits)
        rows.append([name, f"{behind} s" if behind else "none", *(f"{each:.2f} s" for each in figures)])
    print(f"{count:,} messages, with {APPLICATIONS} applications inserting. Medians of {RUNS} runs.\n")
    head = ["Upgrade", "An open transaction", "Takes", "Longest INSERT", "In the worst run"]
    print_table(head, rows, text_columns=2)


@click.command()
@click.option("--messages", type=click.IntRange(1), default=1_000_000, show_default=True)
def main(messages):
    with Postgres() as postgres, tempfile.TemporaryDirectory() as directory:
        asyncio.run(run(postgres, Path(directory), messages))


if __name__ == "__main__":
    main()
