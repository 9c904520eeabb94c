"""The throughput benchmark on loopback, with a million suppressions and with none, in turns."""

import asyncio

import click

from mailer.demo.postgres import Postgres
from tests.benchmarks import content
from tests.benchmarks.peers import Mailer
from tests.benchmarks.throughput import SCENARIOS, measure, print_medians

# They sort between the recipients, so that the probes spread over the whole index.
SEED = """INSERT INTO mailer.suppressions (address, reason)
    SELECT replace(address, '@', '.' || n || '@'), 'benchmark'
    FROM unnest($2::text[]) address, generate_series(1, $1 / cardinality($2) + 1) n LIMIT $1"""


async def compare(postgres, suppressions, messages, rounds):
    async def suppress(database):
        await database.execute(SEED, suppressions, [content.recipient(n) for n in range(messages)])
        await database.execute("VACUUM ANALYZE mailer.suppressions")

    runs = {0: [], suppressions: []}
    for count in [*runs] * rounds:
        prepare = suppress if count else None
        runs[count].append(
            await measure(Mailer, SCENARIOS["loopback"], postgres, 8, messages, prepare=prepare)
        )
    print_medians("Suppressions", {f"{count:,}": results for count, results in runs.items()})


@click.command(help=__doc__)
@click.option("--suppressions", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--messages", type=click.IntRange(2), default=12_000, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(suppressions, messages, rounds):
    with Postgres() as postgres:
        asyncio.run(compare(postgres, suppressions, messages, rounds))


if __name__ == "__main__":
    main()
