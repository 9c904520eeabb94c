"""Large backlogs, and what must be true once they have gone."""

import asyncio
import json

from tests.support.ledger import addresses, once_each
from tests.support.waiting import eventually

# With these, a single attempt spent on the relay's trouble would fail the message.
UNFORGIVING = {"max_attempts": 1, "give_up_seconds": 0.01}
DEFAULT_RETRIES = {"retry_min_seconds": None, "retry_max_seconds": None}
QUOTA = "550 5.4.5 Daily user sending limit exceeded"
NOT_ALLOWED = "553 5.7.1 Sender address rejected: not owned by user"
TOO_FAST = "454 4.7.0 Throttling failure: Maximum sending rate exceeded"


async def fill(db, count, *, name="user", senders=1, domain="example.com"):
    """One message to each of `addresses(count, name)`, from NAME0@shop.example and so on, in turn."""
    await db.execute(
        """INSERT INTO mailer.outbox (from_addr, to_addrs, subject, text_body)
           SELECT $2 || n % $3 || '@shop.example', ARRAY[$2 || n || '@' || $4], 'Hi', 'Hello!'
           FROM generate_series(0, $1 - 1) n""",
        *(count, name, senders, domain),
    )


async def fill_for(db, count, name, domains, bcc=()):
    """From one sender, to each of the domains in turn."""
    await db.execute(
        """INSERT INTO mailer.outbox (from_addr, to_addrs, bcc_addrs, subject, text_body)
           SELECT 'hi@shop.example', ARRAY[$2 || n || '@' || ($3::text[])[1 + n % cardinality($3::text[])]],
               $4, 'Hi', 'Hello!'
           FROM generate_series(0, $1 - 1) n""",
        *(count, name, domains, bcc),
    )


def after(seconds, reply=None):
    return lambda _: asyncio.sleep(seconds, reply)


def to_a_bad_address(session):
    return any("bad" in address for address in session.transactions[-1].offered)


def sent_by(name):
    return lambda session: session.transactions[-1].sender.startswith(name)


def sent_to(domain):
    """For RCPT and the stages after it."""
    return lambda session: session.transactions[-1].offered[-1].endswith(f"@{domain}")


def events(worker, name):
    return [line for line in worker.logs if line["event"] == name]


async def holdups(workers):
    return json.loads((await workers.command("status", "--json")).stdout)["holds"]


async def assert_all_go_at_no_cost(db, relay, count):
    await eventually(lambda: len(relay.kept) >= count, timeout=90)
    await eventually(db.counts, {"sent": count})
    assert await db.fetchval("SELECT max(attempts) FROM mailer.messages") == 1
    assert relay.copies == once_each(addresses(count))
