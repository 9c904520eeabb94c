"""The throughput benchmark on loopback, with a reader of every outcome and with none, in turns."""

import asyncio
import contextlib

import asyncpg
import click

from mailer.demo.postgres import Postgres
from tests.benchmarks.peers import Mailer
from tests.benchmarks.peers.system import DATABASE
from tests.benchmarks.throughput import SCENARIOS, measure, print_medians


async def read(url, messages):
    """As the docs' recipe does: it takes until nothing is left, and then sleeps until it is notified."""
    connection, hint = await asyncpg.connect(url), asyncio.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(connection.terminate)
        await connection.add_listener("mailer_outcomes", lambda *_: hint.set())
        while messages:
            hint.clear()
            async with connection.transaction():
                taken = await connection.fetch("SELECT * FROM mailer.take_outcomes('benchmark')")
            messages -= len(taken)
            if not taken:
                await hint.wait()


async def with_a_reader(postgres, messages):
    async def subscribe(database):
        await database.execute("SELECT mailer.subscribe('benchmark', '{sent, failed, parked}')")
        readers.append(asyncio.create_task(read(postgres.url(DATABASE), messages)))

    readers = []
    return await measure(
        Mailer, SCENARIOS["loopback"], postgres, 8, messages, prepare=subscribe, finish=lambda: readers[0]
    )


async def compare(postgres, messages, rounds):
    runs = {"None": [], "One, of every outcome": []}
    for _ in range(rounds):
        runs["None"].append(await measure(Mailer, SCENARIOS["loopback"], postgres, 8, messages))
        runs["One, of every outcome"].append(await with_a_reader(postgres, messages))
    print_medians("Reader", runs)


@click.command(help=__doc__)
@click.option("--messages", type=click.IntRange(2), default=12_000, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(messages, rounds):
    with Postgres() as postgres:
        asyncio.run(compare(postgres, messages, rounds))


if __name__ == "__main__":
    main()
