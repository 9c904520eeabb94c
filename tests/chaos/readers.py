"""Two consumers of one feed, which keep crashing and rolling back. Their effect is a row in `heard`."""

import asyncio
import contextlib

import asyncpg

from tests.chaos.database import DOWN

# The run's own record of each change commits with it, so a failover takes back both or neither.
_SET_UP = """
SELECT mailer.subscribe('chaos', '{sent, failed, parked, expired, cancelled, discarded}');
CREATE TABLE public.heard (address text, outcome text);
CREATE TABLE public.changed (address text, outcome text, was text);
CREATE FUNCTION public.note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.changed VALUES (NEW.address, NEW.status, OLD.status);
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER UPDATE ON mailer.recipient
FOR EACH ROW WHEN (NEW.status NOT IN (OLD.status, 'queued')) EXECUTE FUNCTION public.note_change();
"""
_TAKE = "INSERT INTO public.heard SELECT address, outcome FROM mailer.take_outcomes('chaos', $1)"
_MISCOUNTED = """
SELECT format('%s %s: heard %s times, happened %s', address, outcome, sum(heard), sum(1 - heard)) FROM (
    SELECT address, outcome, 1 AS heard FROM public.heard
    UNION ALL SELECT address, outcome, 0 FROM public.changed
) both_sides GROUP BY address, outcome HAVING sum(heard) <> sum(1 - heard)"""
_UNHEARD = """SELECT address FROM (
    SELECT address, status FROM mailer.recipients EXCEPT SELECT address, outcome FROM public.heard) missed"""
_ENDINGS = ["commit"] * 3 + ["roll back", "crash", "crash at commit"]


class Readers:
    def __init__(self, database, random):
        self._database = database
        self._random = random
        self._upsets = 0

    async def subscribe(self):
        await self._database.execute(_SET_UP)

    @contextlib.asynccontextmanager
    async def running(self):
        """At the end, they take what is left."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._read()) for _ in range(2)]
            yield
            while await self._database.fetch("SELECT FROM mailer.feed LIMIT 1"):
                await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()

    async def broken(self):
        return [
            *(("not taken exactly once", found) for found in await self._database.column(_MISCOUNTED)),
            *(("last status not heard", found) for found in await self._database.column(_UNHEARD)),
        ]

    async def counts(self):
        [(heard, late)] = await self._database.fetch(
            """SELECT (SELECT count(*) FROM public.heard), count(*) FROM public.changed
               WHERE was = 'parked' AND outcome IN ('sent', 'failed')"""
        )
        return {"outcomes_heard": heard, "corrections_heard": late, "takes_upset": self._upsets}

    async def _read(self):
        while True:
            with contextlib.suppress(*DOWN):
                connection = await asyncpg.connect(self._database.url, ssl=False)
                try:
                    await self._until_a_crash(connection)
                finally:
                    connection.terminate()
            await asyncio.sleep(0.05)

    async def _until_a_crash(self, connection):
        while True:
            await connection.execute("BEGIN")
            took = await connection.execute(_TAKE, self._random.choice([1, 30, 1000])) != "INSERT 0 0"
            await asyncio.sleep(0.05)
            ending = self._random.choice(_ENDINGS) if took else "commit"
            self._upsets += ending != "commit"
            if ending == "crash at commit":  # It never learns whether that went through.
                with contextlib.suppress(TimeoutError):
                    await connection.execute("COMMIT", timeout=0.0005)
            if ending.startswith("crash"):
                return
            await connection.execute("COMMIT" if ending == "commit" else "ROLLBACK")
