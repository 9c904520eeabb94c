"""The rate on loopback with a million other messages in the database, beside the rate with none."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from mailer.demo.postgres import HOST
from tests.benchmarks import content
from tests.benchmarks.scale.bench import heading, message, postgres_cpu_seconds, row, table
from tests.benchmarks.scale.sending import send
from tests.benchmarks.seeding import forget_statistics, seed
from tests.benchmarks.sink import Session, Tally

BACKLOG = 1_000_000
MESSAGES = 6000
HELD_SENDER = "hi@shop.example"  # Of all seeded mail.

# Rewriting `pending` is what takes one shape to the next. It leaves no dead rows, as an UPDATE would.
_RESHAPE = """
TRUNCATE mailer.pending;
UPDATE mailer.identity SET run = mailer.this_run();
INSERT INTO mailer.pending (id, due_at, size, priority, queue, sender)
SELECT id, now() + interval '{due_in}', 20, 0, '{queue}', '{sender}'
FROM generate_series({first}, {last}) id"""
_GO_FIRST = """
UPDATE mailer.pending SET due_at = due_at - interval '1 day'
WHERE id > (SELECT max(id) FROM mailer.outbox) - $1"""


class ChoosySession(Session):
    def __init__(self, tally, refuses):
        super().__init__(tally, delay=0, pipelining=True)
        self.refuses = refuses
        self.refused = False

    def read_command(self):
        if self.buffer.startswith(b"MAIL"):
            self.refused = self.refuses and self.buffer.startswith(f"MAIL FROM:<{HELD_SENDER}>".encode())
        if not self.refused:
            return super().read_command()
        line, end, self.buffer = self.buffer.partition(b"\r\n")
        if not end:
            self.buffer = line
            return None
        if line.startswith(b"MAIL"):
            return b"553 5.7.1 Sender address rejected: not owned by user\r\n"
        return b"503 5.5.1 Need MAIL first\r\n" if line.startswith((b"RCPT", b"DATA")) else b"250 OK\r\n"


@dataclass
class ChoosySink:
    """Runs in this process, which has nothing else to do meanwhile."""

    url: str
    tally: Tally
    awaited: set

    async def reached(self):
        return len(self.awaited.intersection(self.tally.copies))

    async def finish(self):
        return self.tally


@asynccontextmanager
async def choosy_sink(refuses, awaited):
    tally = Tally()
    server = await asyncio.get_running_loop().create_server(lambda: ChoosySession(tally, refuses), HOST, 0)
    async with server:
        yield ChoosySink(f"smtp://{HOST}:{server.sockets[0].getsockname()[1]}", tally, set(awaited))


class Cases:
    def __init__(self, bench):
        self._bench = bench
        numbers = range(bench.scaled(MESSAGES))
        self._mail = [message(number) for number in numbers]
        self._recipients = [content.recipient(number) for number in numbers]
        self._baseline = None

    async def measure(self, db, name, *, refuses=False, ahead=False, statistics=True):
        async with db.connect() as connection:
            await connection.copy_records_to_table(
                "outbox", schema_name="mailer", columns=content.COLUMNS, records=self._mail
            )
            if ahead:
                await connection.execute(_GO_FIRST, len(self._mail))
        # The statistics are as autovacuum would leave them, and it has nothing to catch up on.
        await db.execute("VACUUM ANALYZE")
        if not statistics:
            await forget_statistics(db)
        async with choosy_sink(refuses, self._recipients) as sink:
            result = await send(
                *(self._bench, db, sink, self._recipients),
                keep_content_seconds="none",  # Or it would spend the run erasing the seeded month.
                keep_history_seconds="none",
            )
        self._baseline = self._baseline or result
        row(
            *(name, f"{result.rate:,.0f}", f"{result.rate / self._baseline.rate:.0%}"),
            f"{result.wait:.2f}",
            *result.cpu_per(result.tally.kept),
            f"{result.peak_rss / 1e6:.0f}",
        )


async def census(db):
    """PostgreSQL's CPU seconds for one count of the waiting mail, and how long that count is kept."""
    await db.execute("SELECT mailer.forget_census()")
    before = await postgres_cpu_seconds(db)
    await db.execute("SELECT mailer.overview()")
    cpu = await postgres_cpu_seconds(db) - before
    return cpu, await db.fetchval("SELECT date_part('epoch', good_for) FROM mailer.census")


async def run(bench):
    size, cases = bench.scaled(BACKLOG), Cases(bench)
    heading(
        "A backlog",
        f"""One worker with 8 connections sends {bench.scaled(MESSAGES):,} messages of 12 KB on loopback, with
        {size:,} small ones beside them. Waiting mail is behind them in the same line. Held mail is ahead of
        them in it, from a sender that the relay refuses: the first time, the worker has to move it aside. The
        wait is from the start to the first message accepted; the rate leaves it out, and CPU, in µs a
        message, includes it. The targets are 90% of the empty table's rate, and 150 MB.""",
    )
    table("Other mail", "Messages/s", "Of none", "Wait, s", "Worker CPU", "PostgreSQL", "Peak RSS, MB")
    async with bench.databases.create() as db:
        await cases.measure(db, "none")

    async with bench.databases.create() as db, db.connect() as connection:
        await seed(connection, finished=1, waiting=size)

        async def reshape(*, due_in="0", queue="default"):
            shape = {"due_in": due_in, "queue": queue, "sender": HELD_SENDER, "first": 2, "last": size + 1}
            await db.execute(_RESHAPE.format(**shape))

        await reshape(due_in="1 day")
        await cases.measure(db, "scheduled for later")
        census_cpu, census_kept = await census(db)
        await reshape(queue="paused")
        await db.execute("SELECT mailer.set_pause('queue', 'paused', true, NULL, NULL)")
        await cases.measure(db, "paused")
        await reshape()
        await cases.measure(db, "held, the first time", refuses=True)
        await cases.measure(db, "held, already aside", refuses=True)
        await reshape()
        await cases.measure(db, "waiting", ahead=True)
        await cases.measure(db, "waiting; statistics say empty", ahead=True, statistics=False)

    async with bench.databases.create() as db, db.connect() as connection:
        await seed(connection, finished=size, waiting=0)
        await cases.measure(db, "finished")
        await cases.measure(db, "finished; statistics say empty", statistics=False)
    async with bench.databases.create() as db:
        await cases.measure(db, "none, again")
    if census_kept:
        print(
            f"\nCounting the waiting mail, for `status` and the metrics, is left out above. It takes"
            f" {census_cpu:.2f} s of PostgreSQL's CPU, and a count is kept for {census_kept:.0f} s."
        )
