"""Taking mail in: `mailer smtpd` beside Postfix's smtpd, a large message, and sendmail's start-up.

Both servers answer once the message is on disk, and neither delivers meanwhile.
"""

import asyncio
import base64
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from pathlib import Path
from statistics import median

import click
import uvloop

from mailer.demo.postgres import HOST, Postgres
from mailer.demo.process import forget_settings
from mailer.demo.stack import migrate
from mailer.message import compose
from tests.benchmarks import content
from tests.benchmarks.measuring import cpu_seconds, postgres_cpu_seconds, print_table
from tests.benchmarks.peers import Postfix as PostfixPeer
from tests.message.reading import row
from tests.support.database import Database
from tests.support.postfix import Postfix

RUNS = 3
WARM_UP = 200
LARGE_BYTES = 30_000_000
SENDMAIL = Path(sys.executable).with_name("mailer-sendmail")
STYLES = {"Connections kept": False, "A connection for each message": True}


def submissions(count):
    """Each is a recipient and what follows DATA. Each has its own Message-ID, so smtpd derives a key."""
    for number in range(count):
        columns = dict(zip(content.COLUMNS, content.message(number), strict=True))
        mail = row(**columns, message_id=f"<{uuid.uuid4()}@shop.example>")
        payload = compose(mail, str(uuid.uuid4()), eight_bit=True, utf8=False)
        yield content.recipient(number), b"".join([*payload.chunks, b".\r\n"])


async def converse(port, mails):
    """One connection, which waits for each reply, as the clients of Ruby, Python and Go do."""
    reader, writer = await asyncio.open_connection(HOST, port)

    async def say(data, expected):
        writer.write(data)
        while (line := await reader.readline())[3:4] == b"-":
            pass
        if not line.startswith(expected):
            raise click.ClickException(f"the server said {line!r}")

    await say(b"", b"220")
    await say(b"EHLO shop.example\r\n", b"250")
    for recipient, data in mails:
        await say(b"MAIL FROM:<orders@shop.example>\r\n", b"250")
        await say(f"RCPT TO:<{recipient}>\r\n".encode(), b"250")
        await say(b"DATA\r\n", b"354")
        await say(data, b"250")
    await say(b"QUIT\r\n", b"221")
    writer.close()


async def rate(port, mails, clients, reconnects):
    waiting = iter(mails)

    async def client():
        for batch in ([mail] for mail in waiting) if reconnects else [waiting]:
            await converse(port, batch)

    os.sync()  # Or what the last run wrote would be flushed during this one.
    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return len(mails) / (time.perf_counter() - started)


@contextlib.contextmanager
def smtpd(environment):
    """Gives its process and port. It logs as by default, to a file, as Postfix does."""
    command = [sys.executable, "-m", "mailer", "smtpd", "--listen", f"{HOST}:0"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            yield process, int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.terminate()


async def race(servers, clients, messages):
    """`servers` has each one's port, and a function that gives its processor time so far.

    They take turns, so that a change in the machine's load falls on both.
    """
    for port, _ in servers.values():
        await rate(port, list(submissions(WARM_UP)), clients, reconnects=False)
    rows = []
    for style, reconnects in STYLES.items():
        rates, costs = defaultdict(list), defaultdict(list)
        for _ in range(RUNS):
            mails = list(submissions(messages))
            for name, (port, used) in servers.items():
                before = used()
                rates[name].append(await rate(port, mails, clients, reconnects))
                costs[name].append((used() - before) / messages * 1000)
        for name, found in rates.items():
            spread = f"{min(found):,.0f} to {max(found):,.0f}"
            rows.append([style, name, f"{median(found):,.0f}", spread, f"{median(costs[name]):.2f}"])
    print(f"{clients} clients; medians of {RUNS} runs of {messages:,}. mailer's CPU includes PostgreSQL's.\n")
    print_table(["Clients", "Server", "Messages a second", "Range", "CPU ms each"], rows, text_columns=2)


def large_message():
    body = base64.encodebytes(random.randbytes(LARGE_BYTES * 57 // 78)).replace(b"\n", b"\r\n")
    return f"From: orders@shop.example\r\nMessage-ID: <{uuid.uuid4()}@shop.example>\r\n\r\n".encode() + body


async def single_messages(port, environment):
    async def by_smtp(message):
        await converse(port, [("ann@example.com", message + b".\r\n")])

    async def by_sendmail(message):
        subprocess.run([SENDMAIL, "-i", "ann@example.com"], input=message, env=environment, check=True)

    async def bare_python(_):
        subprocess.run([sys.executable, "-c", ""], check=True)

    rows = []
    for name, submit, make, runs in [
        ("30 MB through smtpd", by_smtp, large_message, RUNS),
        ("30 MB through sendmail", by_sendmail, large_message, RUNS),
        ("One line through sendmail", by_sendmail, lambda: b"From: orders@shop.example\n\nHello!\n", 11),
        ("Starting Python alone", bare_python, bytes, 11),
    ]:
        seconds = []
        for _ in range(runs):
            message = make()
            started = time.perf_counter()
            await submit(message)
            seconds.append(time.perf_counter() - started)
        rows.append([name, f"{median(seconds) * 1000:,.0f}", runs])
    print_table(["From start to finish", "Median, ms", "Runs"], rows)


async def run(clients, messages):
    with Postgres() as postgres, Postfix() as postfix:
        await migrate(postgres.url())
        environment = os.environ | {"MAILER_DATABASE_URL": postgres.url()}
        with smtpd(environment) as (process, port):
            servers = {
                "mailer": (port, lambda: cpu_seconds(process.pid) + postgres_cpu_seconds(postgres)),
                "Postfix": (postfix.port, lambda: cpu_seconds(postfix._master.pid)),
            }
            await race(servers, clients, messages)
            async with Database(postgres.url()) as database:
                kept = await database.fetchval("SELECT count(*) FROM mailer.outbox")
            if kept != (sent := WARM_UP + len(STYLES) * RUNS * messages):
                raise click.ClickException(f"the outbox has {kept} of {sent} messages")
            await single_messages(port, environment)
            status = Path(f"/proc/{process.pid}/status").read_text()
            print(f"smtpd's peak memory: {int(status.partition('VmHWM:')[2].split()[0]) // 1024} MB.")


@click.command(help=__doc__)
@click.option("--clients", type=click.IntRange(1, 100), default=8, show_default=True)
@click.option("--messages", type=click.IntRange(1), default=3000, show_default=True, help="In each run.")
def main(clients, messages):
    if why := PostfixPeer.obstacle():
        raise click.ClickException(f"Postfix cannot run here: {why}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; Postfix {PostfixPeer.version()}.\n")
    uvloop.run(run(clients, messages))


if __name__ == "__main__":
    forget_settings()
    main()
