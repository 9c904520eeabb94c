"""The workers and their database, and the faults that befall them. Each returns once it has happened."""

import asyncio
import json
import signal

from tests.chaos.person import ACTIONS
from tests.chaos.relay import FINAL_REPLY_TIMEOUT_SECONDS, LEASE_SECONDS
from tests.support.waiting import eventually

WORKERS = 3
CONNECTIONS = {0: None, 1: 8, 2: None}  # By worker. With None, they follow the load.
PATIENCE_SECONDS = 60

# At BODY the mark is on its way, and at DOT the relay has the message but has not said so.
_STAGES = ["MAIL", "BODY", "DOT", "DOT"]
_ALARMING = {"crash", "write_rejected", "outcomes_not_recorded"}
_OPEN = "SELECT token FROM mailer.pending WHERE token IS NOT NULL"


class Fleet:
    """Worker 0 reaches the database through `link`."""

    def __init__(self, workers, postgres, link, database, relay, operator):
        self._workers = workers
        self.postgres = postgres
        self._link = link
        self._database = database
        self._relay = relay
        self._operator = operator
        self.exposed_connections = 0  # The most that can have been open, summed over the kills.
        self._running = {}
        self._exit_codes = {}  # For every process, the one that it was asked for.
        self._database_is_up = asyncio.Lock()  # A worker refuses to start without it.

    async def start(self, *numbers):
        async with self._database_is_up:
            started = [self._spawn(number) for number in numbers]
            await eventually(
                lambda: all("worker_started" in process.stderr for process in started),
                timeout=PATIENCE_SECONDS,
            )

    async def stop(self):
        for number in list(self._running):
            self._end(number, signal.SIGTERM)
        for process in self._exit_codes:
            await process.wait(PATIENCE_SECONDS)

    def close(self):
        for process in self._exit_codes:
            process.kill()

    def wrong_exits(self):
        for process, expected in self._exit_codes.items():
            if process.exit_code not in (None, expected):
                yield "worker exited", f"with {process.exit_code}: {process.stderr[-500:]}"

    def alarms(self):
        for process in self._exit_codes:
            for line in process.stderr.split("\n")[:-1]:
                if not line.startswith("{") or json.loads(line)["event"] in _ALARMING:
                    yield "worker crashed", line

    def kill(self, number):
        self._end(number, signal.SIGKILL)

    async def forget_the_dead(self):
        """As the database does by itself after 20 s, which is longer than there is between two kills."""
        query = "UPDATE mailer.worker SET has_left = true WHERE (report->>'pid')::integer <> ALL($1)"
        await self._database.fetch(query, [process.pid for process in self._running.values()])

    async def kill_9(self, number, random):
        await self._replace(number, signal.SIGKILL, random)

    async def sigterm(self, number, random):
        await self._replace(number, signal.SIGTERM, random)

    async def sigstop(self, number, random):
        process = self._running[number]
        await self._in_mid_message(number, random, lambda: process.signal(signal.SIGSTOP))
        await self._until_leases_are_lost()
        await self._operator.try_to(random.choice(ACTIONS), random)
        process.signal(signal.SIGCONT)

    async def silent_link(self, number, random):
        await self._in_mid_message(number, random, self._link.go_silent)
        await self._until_leases_are_lost()
        await self._relay.at("DOT", when=_from(number))  # It has found its way back.

    async def postgres_crash(self, random):
        # Before the lock: if every worker were waiting for that to start again, no mail would ever come.
        await self._relay.at(random.choice(_STAGES))
        async with self._database_is_up:
            await in_a_thread(self._restart_postgres)

    def _restart_postgres(self):
        self.postgres.stop("immediate")
        self.postgres.start()

    def _spawn(self, number):
        process = self._running[number] = self._workers.start(
            self._relay,
            smtp_helo_name=f"worker{number}.test",
            connections=CONNECTIONS[number],
            lease_seconds=LEASE_SECONDS,
            final_reply_timeout_seconds=FINAL_REPLY_TIMEOUT_SECONDS,
            **({"database_url": self._link.url} if number == 0 else {}),
        )
        self._exit_codes[process] = None
        return process

    def _end(self, number, how):
        process = self._running.pop(number)
        peak = self._relay.peak_connections.pop(f"worker{number}.test", 0)
        self.exposed_connections += peak if how == signal.SIGKILL else 0
        self._exit_codes[process] = 0 if how == signal.SIGTERM else -how
        process.signal(how)

    async def _replace(self, number, how, random):
        process = self._running[number]
        await self._in_mid_message(number, random, lambda: self._end(number, how))
        await process.wait(PATIENCE_SECONDS)
        await self.start(number)

    async def _in_mid_message(self, number, random, strike):
        await self._relay.at(random.choice(_STAGES), lambda _: strike(), when=_from(number))

    async def _until_leases_are_lost(self):
        """Every attempt that is open now gets closed: the victim's, by another worker."""
        tokens = await self._database.column(_OPEN)
        while tokens := await self._database.column(f"{_OPEN} AND token = ANY($1)", tokens):
            await asyncio.sleep(0.1)


def _from(number):
    return lambda session: session.client == f"worker{number}.test"


async def in_a_thread(work):
    """It is never left running, or a run that is given up would leave a server behind."""
    task = asyncio.create_task(asyncio.to_thread(work))
    try:
        await asyncio.shield(task)
    finally:
        await task
