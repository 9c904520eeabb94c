"""Three workers under one rate limit, as the relay sees them: make bench ARGS="limits [LIMIT…]" """

import asyncio
import bisect
import os
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from mailer.demo.postgres import Postgres
from mailer.policy.rates import parse_rates
from mailer.store.migrations import migrate
from tests.benchmarks import sink
from tests.relays.backlog import fill
from tests.support.database import Database
from tests.support.waiting import eventually
from tests.support.workers import Workers

ROW = "{:<9}{:>9}{:>11}{:>14}{:>14}{:>19}"


class Session(sink.Session):
    """Notes when each message ends."""

    def __init__(self, times):
        super().__init__(sink.Tally(), delay=0, pipelining=True)
        self.times = times

    def read_message(self):
        if reply := super().read_message():
            self.times.append(time.monotonic())
        return reply


def cpu_seconds(processes):
    stats = [Path(f"/proc/{process.pid}/stat").read_text().split() for process in processes]
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def fullest(times, seconds):
    return max(bisect.bisect_left(times, at + seconds) - number for number, at in enumerate(times))


async def measure(limit, db, workers):
    [rate] = parse_rates(limit)
    seconds = 10 + (rate.seconds if rate.seconds == 60 else 0)
    times = []
    async with await asyncio.get_running_loop().create_server(
        lambda: Session(times), "127.0.0.1", 0
    ) as relay:
        url = f"smtp://127.0.0.1:{relay.sockets[0].getsockname()[1]}"
        started = [workers.spawn("run", smtp_url=url, rate_limit=limit) for _ in range(3)]
        try:
            await eventually(lambda: all("worker_started" in worker.stderr for worker in started))
            await fill(db, rate.recipients * (seconds // rate.seconds + 2))
            await eventually(lambda: times)
            cpu = cpu_seconds(started)
            await asyncio.sleep(seconds)
            cpu, sent = cpu_seconds(started) - cpu, len(times)
        finally:
            for worker in started:
                worker.kill()
    share = f"{sent / seconds * rate.seconds / rate.recipients:.1%}" if rate.seconds <= 60 else "-"
    print(
        ROW.format(
            limit, seconds, share, fullest(times, rate.seconds), fullest(times, 1), f"{cpu / seconds / 3:.1%}"
        )
    )


async def main(limits):
    print(f"3 workers, loopback, fsync on, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(ROW.format("limit", "seconds", "achieved", "worst window", "worst second", "CPU of a worker"))
    for limit in limits:
        with Postgres() as postgres, tempfile.TemporaryDirectory() as directory:
            await migrate(postgres.url())
            async with Database(postgres.url()) as db:
                await measure(limit, db, Workers(db.url, Path(directory)))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:] or ["14/s", "200/s", "1000/s", "120/m", "10/d"]))
