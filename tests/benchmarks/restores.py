"""How long a backlog stands still after a lossy failover, and how long it takes to park after a restore."""

import asyncio
import contextlib
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from time import monotonic

import click

from mailer.demo.postgres import Postgres
from mailer.store.migrations import migrate
from tests.benchmarks.measuring import print_table
from tests.benchmarks.seeding import seed
from tests.chaos.relay import Relay
from tests.support.database import Database
from tests.support.proxy import DatabaseLink
from tests.support.replicas import Standby, stop_replication
from tests.support.waiting import eventually
from tests.support.workers import Workers

LOST = 5000
PATIENCE = 3600


async def seconds_until(probe):
    began = monotonic()
    await eventually(probe, timeout=PATIENCE)
    return monotonic() - began


async def measure(waiting):
    async with contextlib.AsyncExitStack() as stack:
        primary = stack.enter_context(Postgres())
        await migrate(primary.url())
        old = await stack.enter_async_context(Database(primary.url()))
        async with old.connect() as connection:
            await seed(connection, finished=100, waiting=waiting)
        standby = stack.enter_context(Standby(primary, {"fsync": "on"}))
        new = await stack.enter_async_context(Database(standby.url()))
        address = await stack.enter_async_context(DatabaseLink(primary.url()))
        relay = await stack.enter_async_context(Relay(Counter()))
        workers = Workers(address.url, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        worker = workers.start(relay)
        stack.callback(worker.kill)

        await eventually(lambda: relay.dots > LOST, timeout=PATIENCE)
        await stop_replication(old, new)
        enough = relay.dots + LOST
        await eventually(lambda: relay.dots > enough, timeout=PATIENCE)
        await asyncio.to_thread(primary.stop, "immediate")
        await new.execute("SELECT pg_promote()")
        await address.lead_to(standby.url())
        before = relay.dots + 20  # One dot may still be leaving on each connection.
        figures = {
            "Failover: seconds until older mail goes": await seconds_until(lambda: relay.dots > before)
        }
        figures["Failover: attempts written again"] = await new.fetchval(
            "SELECT mended FROM mailer.roll_call"
        )
        await worker.stop()
        copies = Counter(to for to, _ in relay.ledger.copies if to != "often@example.com")
        assert set(copies.values()) == {1}

        await new.disconnect()
        async with Database(standby.url("template1")) as admin:
            await admin.execute("CREATE DATABASE copy TEMPLATE postgres")
        copy = await stack.enter_async_context(Database(standby.url("copy")))
        worker = workers.start(relay, database_url=copy.url)
        stack.callback(worker.kill)
        await eventually(lambda: "worker_started" in worker.stderr)
        began, before = monotonic(), relay.dots
        await copy.enqueue()
        figures["Restore: seconds for new mail"] = await seconds_until(lambda: relay.dots > before)
        parked = "SELECT parked FROM mailer.roll_call WHERE state = 'parked'"
        count = await eventually(lambda: copy.fetchval(parked), timeout=PATIENCE)
        figures["Restore: messages parked a second"] = count / (monotonic() - began)
        return figures


@click.command(help=__doc__)
@click.option("--waiting", type=click.IntRange(4 * LOST), default=100_000, show_default=True)
def main(waiting):
    runs = [asyncio.run(measure(waiting)) for _ in range(3)]
    rows = [[name, f"{statistics.median(run[name] for run in runs):,.1f}"] for name in runs[0]]
    print_table([f"With {waiting:,} waiting", "Median of three"], rows)


if __name__ == "__main__":
    main()
