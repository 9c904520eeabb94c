"""How long good mail waits while other mail is in trouble, on default settings, and what holds cost."""

import asyncio
import statistics
import tempfile
from pathlib import Path
from time import monotonic

from mailer.demo.postgres import Postgres
from mailer.demo.process import forget_settings
from tests.benchmarks.measuring import cpu_seconds, print_table
from tests.relays.backlog import DEFAULT_RETRIES, NOT_ALLOWED, QUOTA, fill, sent_by, sent_to
from tests.support.database import Databases
from tests.support.relay import STALL, Relay
from tests.support.waiting import eventually
from tests.support.workers import Workers

RUNS = 3
GOOD = 100
_DOMAIN = {"when": sent_to("slow.example")}, {"count": 3000, "domain": "slow.example"}
_SENDERS = {"when": sent_by("bad")}, {"count": 3000, "name": "bad", "senders": 3000}
TROUBLES = {
    "None": ("mail", None, {}, {"count": 0}),
    "A domain is throttled": ("rcpt", "451 4.7.1 Rate limit exceeded for destination domain", *_DOMAIN),
    "A domain stalls at RCPT": ("rcpt", STALL, *_DOMAIN),
    "A domain never answers the dot": ("kept", STALL, *_DOMAIN),
    "3,000 senders are not allowed": ("mail", NOT_ALLOWED, *_SENDERS),
    "3,000 senders are over their quota": ("mail", QUOTA, *_SENDERS),
}


async def with_a_worker(databases, work, prepare):
    with tempfile.TemporaryDirectory() as directory:
        async with databases.create() as db, Relay() as relay:
            await prepare(db, relay)
            worker = Workers(db.url, Path(directory)).start(relay, **DEFAULT_RETRIES)
            try:
                await eventually(lambda: "worker_started" in worker.stderr)
                return await work(db, relay, worker)
            finally:
                worker.kill()


async def seconds_for_good_mail(relay, count):
    began = monotonic()
    await eventually(lambda: sum("good" in address for address in relay.copies) >= count, timeout=120)
    return monotonic() - began


async def waits(databases, stage, action, rule, mail):
    """For good mail that is behind the other when the worker starts, and for more that comes 10 s later."""

    async def prepare(db, relay):
        relay.on(stage, action, **rule)
        await fill(db, **mail)
        await fill(db, GOOD, name="good")

    async def work(db, relay, _):
        first = await seconds_for_good_mail(relay, GOOD)
        await asyncio.sleep(10)
        await fill(db, GOOD, name="good.later")
        return first, await seconds_for_good_mail(relay, 2 * GOOD)

    return await with_a_worker(databases, work, prepare)


async def cpu(databases, senders):
    """The worker's share of a core while idle, and its microseconds for each good message."""

    async def prepare(db, relay):
        relay.on("mail", NOT_ALLOWED, when=sent_by("bad"))
        await fill(db, 2 * senders, name="bad", senders=max(senders, 1))

    async def work(db, relay, worker):
        ordinary = "SELECT count(*) FROM mailer.pending WHERE lane = ''"
        await eventually(lambda: db.fetchval(ordinary), 0, timeout=120)
        await asyncio.sleep(5)
        before = cpu_seconds(worker.pid)
        await asyncio.sleep(30)  # Long enough for a survey of all the lanes.
        idle = cpu_seconds(worker.pid)
        await fill(db, 10_000, name="good")
        await eventually(lambda: len(relay.kept) >= 10_000, timeout=120)
        return (idle - before) / 30, (cpu_seconds(worker.pid) - idle) / 10_000 * 1e6

    return await with_a_worker(databases, work, prepare)


async def medians(measure, cases):
    """The cases take turns, so that each meets the same noise."""
    runs = [{name: await measure(*case) for name, case in cases.items()} for _ in range(RUNS)]
    return {name: map(statistics.median, zip(*(run[name] for run in runs), strict=True)) for name in cases}


async def main():
    with Postgres() as postgres:
        databases = Databases(postgres)
        found = await medians(waits, {name: (databases, *case) for name, case in TROUBLES.items()})
        print_table(
            ["Trouble", f"{GOOD} behind it, s", f"{GOOD} that come later, s"],
            [[name, *(f"{seconds:.2f}" for seconds in row)] for name, row in found.items()],
        )
        found = await medians(cpu, {senders: (databases, senders) for senders in (0, 30, 3000)})
        print_table(
            ["Held senders", "Worker's CPU, idle", "For each good message"],
            [[f"{count:,}", f"{idle:.2%}", f"{each:.0f} µs"] for count, (idle, each) in found.items()],
        )


if __name__ == "__main__":
    forget_settings()
    asyncio.run(main())
