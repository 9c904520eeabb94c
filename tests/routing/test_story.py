"""Three applications, three workers and three relays behind PgBouncer, with one relay failing half-way."""

import asyncio
from collections import Counter

from tests.support.database import Database
from tests.support.ledger import addresses, once_each
from tests.support.pgbouncer import PgBouncer
from tests.support.relay import Relay
from tests.support.waiting import eventually

MAIL = {"resets": 20, "invoices": 20, "newsletter": 600}
CONFIG = """
[relays.microsoft]
url = "{microsoft}"
max_connections = 3
rate_limit = "30/s"

[relays.ses]
url = "{ses}"

[relays.backup]
url = "{backup}"

[queues.resets]
relays = ["microsoft"]

[queues.invoices]
relays = ["microsoft"]

[queues.newsletter]
relays = ["ses", "backup"]
"""


async def enqueue_as(url, name):
    async with Database(url) as application, application.connect() as connection:
        await connection.execute(
            f"""INSERT INTO mailer.outbox (from_addr, to_addrs, subject, text_body)
                SELECT '{name}@shop.example', ARRAY['{name}' || n || '@example.com'], 'Hi', 'Hello!'
                FROM generate_series(0, {MAIL[name] - 1}) n"""
        )


async def test_every_message_arrives_once(db, workers, backup, tmp_path):
    rights = {name: ("--queue", name) for name in MAIL} | {"worker": ("--worker",)}
    for name, options in rights.items():
        await db.execute(f"CREATE ROLE story_{name} LOGIN PASSWORD 'secret'")
        assert (await workers.command("grant", f"story_{name}", *options)).exit_code == 0

    async with Relay() as microsoft, Relay(pipelining=False) as ses, PgBouncer(db.url) as pooler:
        for stage in ("connect", "mail"):
            ses.on(stage, "421 4.3.2 Service not available", when=lambda _: len(ses.kept) >= 300)
        config = tmp_path / "mailer.toml"
        config.write_text(CONFIG.format(microsoft=microsoft.url, ses=ses.url, backup=backup.url))
        url = pooler.url_for("story_worker", "secret")
        running = [workers.spawn("run", config=config, database_url=url) for _ in range(3)]
        await eventually(lambda: all("worker_started" in worker.stderr for worker in running))

        await asyncio.gather(*(enqueue_as(pooler.url_for(f"story_{name}", "secret"), name) for name in MAIL))
        await eventually(db.counts, {"sent": sum(MAIL.values())}, timeout=60)
        assert await asyncio.gather(*(worker.stop() for worker in running)) == [0, 0, 0]

    assert microsoft.copies == once_each(addresses(20, "resets") + addresses(20, "invoices"))
    assert Counter(ses.copies) + Counter(backup.copies) == once_each(addresses(600, "newsletter"))
    assert 300 <= len(ses.kept) <= 300 + 2 * ses.peak_connections
    assert microsoft.peak_connections <= 3
    assert microsoft.violations == ses.violations == []
