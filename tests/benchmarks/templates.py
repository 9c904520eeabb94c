"""What a mailing costs to store, and how fast it goes beside Postfix."""

import json
import random
import statistics
import time

from tests.benchmarks import content
from tests.benchmarks.measuring import print_table
from tests.benchmarks.peers import Mailer, Postfix
from tests.benchmarks.sink import running_sink
from tests.benchmarks.throughput import SCENARIOS, measure

READERS = 20_000
ROUNDS = 3
LINK = "https://shop.example/unsubscribe/{{token}}"
HEADERS = {"List-Unsubscribe": f"<{LINK}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
INSERT = """INSERT INTO mailer.outbox (from_addr, to_addrs, tag, template, vars)
    SELECT 'The Shop <orders@shop.example>', ARRAY[address], 'january', 'news',
        jsonb_build_object('name', name, 'token', token)
    FROM reader"""
INSERT_COPIES = """INSERT INTO mailer.outbox
        (from_addr, to_addrs, tag, subject, text_body, html_body, headers)
    SELECT 'The Shop <orders@shop.example>', ARRAY[address], 'january', replace(subject, '{{name}}', r.name),
        replace(replace(text_body, '{{name}}', r.name), '{{token}}', token),
        replace(replace(html_body, '{{name}}', r.name), '{{token}}', token),
        replace(headers::text, '{{token}}', token)::jsonb
    FROM reader r, mailer.templates"""
SIZES = """SELECT sum(pg_total_relation_size(oid))::bigint, pg_current_wal_insert_lsn() FROM pg_class
    WHERE relnamespace = 'mailer'::regnamespace AND relkind = 'r'"""


class Mailing(Mailer):
    """The usual message as a template, with a name and a link for each reader."""

    html_kb = 10
    file_bytes = 0

    async def save(self, readers):
        subject, text, html = content.newsletter(self.html_kb * 1024, LINK)
        await self.database.execute(
            """SELECT mailer.save_template('news', $1, $2, $3, $4,
                   CASE WHEN length($5::bytea) > 0
                   THEN jsonb_build_array(mailer.attachment('news.pdf', $5)) END)""",
            *(subject, text, html, json.dumps(HEADERS), random.Random(0).randbytes(self.file_bytes)),
        )
        await self.database.execute("CREATE TABLE reader (address text, name text, token text)")
        names, rng = content.NAMES, random.Random(0)
        rows = ((content.recipient(n), rng.choice(names), rng.randbytes(16).hex()) for n in range(readers))
        await self.copy("reader", ["address", "name", "token"], rows)

    async def load(self, messages, queues=1):
        await self.save(messages)
        await self.database.execute(INSERT)
        await self.database.execute("CHECKPOINT")


class Newsletter(Mailing):
    html_kb = 48


class WithAttachment(Newsletter):
    file_bytes = 1_000_000


POSTFIX = "Postfix, 12 KB"
ALIKE = {
    POSTFIX: (Postfix, "loopback", 6000),
    "12 KB, a copy in each row": (Mailer, "loopback", 10_000),
    "12 KB template": (Mailing, "loopback", 10_000),
}
# Slower mail shares each commit among fewer messages. A distant relay gives both sizes about the same rate.
SENDERS = ALIKE | {
    "50 KB template with a 1 MB attachment": (WithAttachment, "loopback", 3000),
    "12 KB template, 20 ms away": (Mailing, "20ms-pipelining", 1500),
    "50 KB template with a 1 MB attachment, 20 ms away": (WithAttachment, "20ms-pipelining", 1500),
}


async def store(postgres, insert):
    """Seconds, and megabytes of tables with their indexes, and of WAL."""
    async with running_sink(0, True) as sink, Newsletter(postgres, sink, None) as system:
        await system.save(READERS)
        before, began = await system.database.fetchrow(SIZES), time.monotonic()
        await system.database.execute(insert)
        seconds, after = time.monotonic() - began, await system.database.fetchrow(SIZES)
    return seconds, *((now - then) / 1e6 for then, now in zip(before, after, strict=True))


async def compare_storage(postgres):
    runs = {"A copy in each row": (INSERT_COPIES, []), "A template": (INSERT, [])}
    for _ in range(ROUNDS):
        for insert, results in runs.values():
            results.append(await store(postgres, insert))
    print(f"One INSERT of a 50 KB newsletter for {READERS:,} readers. Medians of three alternating runs.\n")
    rows = [
        [name, *(f"{statistics.median(each):.1f}" for each in zip(*results, strict=True))]
        for name, (_, results) in runs.items()
    ]
    print_table(["Content", "Seconds", "Tables and indexes, MB", "WAL, MB"], rows)


async def compare_sending(postgres, connections, messages):
    runs = {name: [] for name, (kind, *_) in SENDERS.items() if not kind.obstacle()}
    for _ in range(ROUNDS):
        for name, results in runs.items():
            kind, scenario, count = SENDERS[name]
            results.append(await measure(kind, SCENARIOS[scenario], postgres, connections, messages or count))
    print(
        "On loopback, unless it says otherwise. CPU is in µs a message. Medians of three alternating runs.\n"
    )
    rows = [
        _row(name, results, runs.get(POSTFIX, ()) if name in ALIKE else ()) for name, results in runs.items()
    ]
    print_table(["Message", "Messages a second", "× Postfix", "Worker CPU", "PostgreSQL CPU"], rows)


def _row(name, results, postfix):
    cpu = [
        statistics.median(getattr(run, kind) or 0 for run in results)
        for kind in ("worker_cpu", "postgres_cpu")
    ]
    ratios = [ours.rate / theirs.rate for ours, theirs in zip(results, postfix, strict=False)]
    return [
        name,
        f"{statistics.median(run.rate for run in results):,.0f}",
        f"{statistics.median(ratios):.2f}" if ratios else "-",
        *(f"{each * 1e6:,.0f}" if each else "-" for each in cpu),
    ]


async def compare(postgres, connections, messages):
    print("## Templates\n")
    await compare_storage(postgres)
    await compare_sending(postgres, connections, messages)
