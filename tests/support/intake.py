"""Clients for `mailer smtpd` and `mailer sendmail`, and a way to hold their commits."""

import asyncio
import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.waiting import PATIENCE_SECONDS, eventually

SENDMAIL = Path(sys.executable).with_name("mailer-sendmail")
PASSWORD = "correct horse battery"


def mail(*headers, body=b"Hello!\r\n"):
    lines = ["From: Shop <hi@shop.example>", "To: Ann <ann@example.com>", "Subject: Welcome", *headers]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode() + body


class Client:
    """Says exactly what it is told to. A reply is its last line, or "" once the server has hung up."""

    @classmethod
    async def connect(cls, port):
        client = cls()
        client.reader, client.writer = await asyncio.open_connection("127.0.0.1", port)
        client.greeting = await client.reply()
        return client

    async def reply(self):
        self.lines = []
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not self.lines or self.lines[-1][3:4] == "-":
                try:
                    self.lines.append((await self.reader.readline()).decode().rstrip())
                except ConnectionError:
                    self.lines.append("")
        return self.lines[-1]

    async def say(self, line):
        self.writer.write(f"{line}\r\n".encode())
        return await self.reply()

    async def begin(self, to=("ann@example.com",), sender="hi@shop.example"):
        """Up to the 354. Returns the first reply that is not the one hoped for, if there is one."""
        for line in ("EHLO test", f"MAIL FROM:<{sender}>", *(f"RCPT TO:<{each}>" for each in to), "DATA"):
            if not (reply := await self.say(line)).startswith(("250", "354")):
                return reply

    async def finish(self, message):
        self.writer.write(message.replace(b"\r\n.", b"\r\n..") + b".\r\n")
        return await self.reply()

    async def send(self, message, **envelope):
        refusal = await self.begin(**envelope)
        return await self.finish(message) if refusal is None else refusal

    def close(self):
        self.writer.transport.abort()


async def submit(port, message, **envelope):
    with contextlib.closing(await Client.connect(port)) as client:
        return await client.send(message, **envelope)


def id_in(reply):
    assert reply.startswith("250 2.0.0 Queued as ")
    return int(reply.split()[-1])


async def run(*command, input=b"", cwd=None, **variables):
    """With almost no environment, as under cron. MAILER_CONFIG keeps the machine's own file out."""
    environment = {"PATH": os.environ["PATH"], "MAILER_CONFIG": os.devnull} | variables
    result = await asyncio.to_thread(
        subprocess.run, command, input=input, env=environment, cwd=cwd, capture_output=True, timeout=100
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


async def role_url(db, workers, *rights):
    """The URL of a new role with these arguments of `mailer grant`."""
    name, url = f"role_{secrets.token_hex(4)}", urlsplit(db.url)
    await db.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'pw'")
    if rights:
        assert (await workers.command("grant", name, *rights)).exit_code == 0
    return url._replace(netloc=f"{name}:pw@127.0.0.1:{url.port}").geturl()


@contextlib.asynccontextmanager
async def commits_held(db):
    """Each enqueue stops inside its COMMIT. Gives a function that waits until so many sessions are stuck."""
    stuck = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND wait_event_type = 'Lock' AND query NOT LIKE '%lock_timeout%' AND now() - query_start > '0.2s'"""
    async with db.connect() as holder:
        await holder.execute(
            """CREATE FUNCTION public.hold() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(15); RETURN NULL; END';
               CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON mailer.outbox INITIALLY DEFERRED
                   FOR EACH ROW EXECUTE FUNCTION public.hold();
               SELECT pg_advisory_lock(15)"""
        )
        yield lambda sessions: eventually(lambda: db.fetchval(stuck), sessions)
