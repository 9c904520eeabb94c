from importlib.metadata import version

from tests.benchmarks import content
from tests.benchmarks.peers.system import PythonSystem


class Mailer(PythonSystem):
    name = "mailer"
    settings = "One `mailer run`, with defaults but for `MAILER_CONNECTIONS`."
    recovery_settings = "Leases of 2 s; retries after 1 s."

    @classmethod
    def version(cls):
        return version("mailer")

    def environment(self):
        timers = {"MAILER_LEASE_SECONDS": 2, "MAILER_RETRY_MIN_SECONDS": 1, "MAILER_RETRY_MAX_SECONDS": 1}
        return (
            {"MAILER_DATABASE_URL": self.database_url, "MAILER_SMTP_URL": self.sink.url}
            | ({"MAILER_CONNECTIONS": self.connections} if self.connections else {})
            | (timers if self.recovering else {})
        )

    async def install(self):
        self.run("mailer", "migrate")

    async def load(self, messages, queues=1):
        rows = ((*content.message(number), f"queue-{number % queues}") for number in range(messages))
        await self.copy("outbox", [*content.COLUMNS, "queue"], rows, schema="mailer")

    async def enqueue(self, number):
        await self.database.execute(
            f"INSERT INTO mailer.outbox ({', '.join(content.COLUMNS)}) VALUES ($1, $2, $3, $4, $5)",
            *content.message(number),
        )

    def start(self):
        self.spawn("mailer", "run")

    async def unfinished(self):
        return await self.database.fetchval(
            "SELECT count(*) FROM mailer.messages WHERE status IN ('queued', 'sending')"
        )

    async def sent(self):
        return await self.database.fetchval("SELECT count(*) FROM mailer.messages WHERE status = 'sent'")

    async def parked(self):
        rows = await self.database.fetch("SELECT address FROM mailer.recipients WHERE status = 'parked'")
        return {row["address"] for row in rows}
