"""How long `mailer.forget` takes, among small finished mail and among mail that still has its content."""

import asyncio
import statistics
import time

import asyncpg
import click

from mailer.demo.postgres import Postgres
from mailer.store.migrations import migrate
from tests.benchmarks import content
from tests.benchmarks.measuring import print_table
from tests.benchmarks.seeding import seed


async def median_seconds(connection, addresses):
    seconds = []
    for address in addresses:
        started = time.perf_counter()
        if await connection.fetchval("SELECT mailer.forget($1)", address) != 1:
            raise click.ClickException(f"{address} was not found in one message")
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds):.2f}"


async def run(url, finished, whole):
    await migrate(url)
    connection = await asyncpg.connect(url)
    await seed(connection, finished=finished, waiting=0)
    await connection.execute("ANALYZE")
    rows = [
        [f"{finished:,} small", await median_seconds(connection, [f"user{n}@example.com" for n in (2, 3, 4)])]
    ]
    await connection.execute("TRUNCATE mailer.outbox")
    records = map(content.message, range(whole))
    await connection.copy_records_to_table(
        "outbox", schema_name="mailer", columns=content.COLUMNS, records=records
    )
    rows.append([f"{whole:,} of 12 KB", await median_seconds(connection, map(content.recipient, range(3)))])
    await connection.close()
    print_table(["Messages", "Seconds, median of three"], rows)


@click.command(help=__doc__)
@click.option("--finished", type=click.IntRange(100), default=1_000_000, show_default=True)
@click.option("--whole", type=click.IntRange(100), default=20_000, show_default=True)
def main(finished, whole):
    with Postgres() as postgres:
        asyncio.run(run(postgres.url(), finished, whole))


if __name__ == "__main__":
    main()
