"""The run's own way into a database that keeps crashing."""

import asyncio
from collections import Counter

import asyncpg

from tests.support.database import Database

DOWN = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.ReadOnlySQLTransactionError,
)
CLEARED = "not in the ledger"  # The reason for a resend that risks nothing.

# A late answer overwrites an attempt's doubt, and the judge must still know that there was one.
_KEEP_CORRECTIONS = """
CREATE TABLE public.corrected (token uuid PRIMARY KEY, outcome text);
CREATE FUNCTION public.note_correction() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.corrected VALUES (OLD.token, OLD.outcome) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER note_correction AFTER UPDATE ON mailer.attempt
FOR EACH ROW EXECUTE FUNCTION public.note_correction();
"""


class PatientDatabase(Database):
    def __init__(self, url):
        super().__init__(f"{url}?synchronous_commit=on")

    async def fetch(self, query, *args):
        """Repeats the query until the server is there to answer."""
        while True:
            try:
                return await super().fetch(query, *args)
            except DOWN:
                await asyncio.sleep(0.05)

    async def column(self, query, *args):
        return [row[0] for row in await self.fetch(query, *args)]

    async def backlog(self, *, up_to, set_aside=True):
        return len(
            await self.fetch("SELECT FROM mailer.pending WHERE $2 OR lane = '' LIMIT $1", up_to, set_aside)
        )

    async def keep_corrections(self):
        await self.execute(_KEEP_CORRECTIONS)

    async def testimony(self):
        recipients = await self.fetch(
            "SELECT address, outbox_id, status, delivery_token::text FROM mailer.recipients"
        )
        attempts = await self.fetch(
            "SELECT delivery_token::text, outbox_id, coalesce(c.outcome, a.outcome), a.outcome "
            "FROM mailer.attempts a LEFT JOIN public.corrected c ON c.token = a.delivery_token"
        )
        actions = await self.fetch("SELECT outbox_id, action FROM mailer.actions WHERE reason <> $1", CLEARED)
        return {
            "recipients": {row[0]: row[1:] for row in recipients},
            "attempts": {row[0]: row[1:] for row in attempts},
            "actions": Counter(map(tuple, actions)),
            "stand_ins": set(await self.column("SELECT token::text FROM mailer.attempt WHERE relay = ''")),
        }
