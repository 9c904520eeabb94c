"""A link to a local database that a test can cut (`cut`), refuse (`stop`, `start`) or silence.

A TrappingLink also reads PostgreSQL's protocol, and can hold one of a worker's writes on its way.
"""

import asyncio
import io
import json
from urllib.parse import urlsplit

from tests.support.server import LoopbackServer
from tests.support.waiting import PATIENCE_SECONDS


class DatabaseLink(LoopbackServer):
    def __init__(self, database_url):
        super().__init__()
        self._target = urlsplit(database_url)
        self._clients = []
        self._lost = set()

    @property
    def url(self):
        login, at, _ = self._target.netloc.rpartition("@")
        return self._target._replace(netloc=f"{login}{at}127.0.0.1:{self.port}").geturl()

    async def lead_to(self, database_url, *, cut=True):
        """From now on to another server, as a failover moves an address."""
        self._target = urlsplit(database_url)
        if cut:
            await self.cut()

    def go_silent(self):
        """Make the open connections half-open: they swallow every byte, both ways. New ones work."""
        self._lost.update(self._clients)

    async def serve(self, reader, writer):
        self._clients.append(writer)
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._target.port)
        pumps = [
            asyncio.create_task(self._pump(reader, server_writer, writer)),
            asyncio.create_task(self._pump(server_reader, writer, writer)),
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            server_writer.close()
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _pump(self, source, sink, client):
        while chunk := await source.read(1 << 16):
            if client not in self._lost:
                sink.write(chunk)
                await sink.drain()


class Trap:
    """One write, which waits in the link. It can still land after the worker's end is cut or dead."""

    def __init__(self, write, skip):
        self.write = write
        self.skip = skip
        self.writes = set()  # All that its commit holds.
        self.server = None
        self.answer = None
        self._sprung = asyncio.Event()

    def spring(self, writes, request, client, server):
        self.writes, self._request, self._client, self.server = writes, request, client, server
        self._sprung.set()

    async def reached(self):
        await asyncio.wait_for(self._sprung.wait(), PATIENCE_SECONDS)

    async def land(self):
        """Let the database commit it, and keep the answer from the worker."""
        if self.answer is None:
            reader, writer = self.server
            writer.write(self._request)
            messages = await _messages_until(reader, b"Z")  # ReadyForQuery follows the commit.
            assert not any(message.startswith(b"E") for message in messages), messages
            self.answer = b"".join(messages)

    async def release(self):
        """Let it land and be answered. The connection then ends, like one that a pooler retires."""
        await self.land()
        if not self._client.is_closing():
            self._client.write(self.answer)
            self._client.close()


class TrappingLink(DatabaseLink):
    def __init__(self, database_url):
        super().__init__(database_url)
        self._traps = []

    @property
    def url(self):
        return f"{super().url}?sslmode=disable"

    def trap(self, write, *, skip=0):
        """Hold the next "claim", "mark" or "outcome", after letting `skip` of them pass."""
        self._traps.append(Trap(write, skip))
        return self._traps[-1]

    async def serve(self, reader, writer):
        self._clients.append(writer)
        server = server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._target.port)
        answers = asyncio.create_task(self._pump(server_reader, writer, writer))
        try:
            length = await reader.readexactly(4)  # The first message has no type.
            server_writer.write(length + await reader.readexactly(int.from_bytes(length) - 4))
            queries = {}
            while True:
                message = await _message(reader)
                writes = _writes(message, queries)
                if trap := self._trap_for(writes):
                    request = b"".join([message, *await _messages_until(reader, b"S")])  # Up to Sync.
                    answers.cancel()
                    await asyncio.wait([answers])
                    trap.spring(writes, request, writer, server)
                    await reader.read()
                    return
                server_writer.write(message)
        finally:
            answers.cancel()
            if not any(trap.server is server for trap in self._traps):
                server_writer.close()
            await asyncio.gather(answers, return_exceptions=True)

    def _trap_for(self, writes):
        for trap in self._traps:
            if trap.write in writes:
                trap.skip -= 1
                if trap.skip == -1:
                    return trap
        return None

    async def __aexit__(self, *_):
        for trap in self._traps:
            if trap.server:
                trap.server[1].close()
        await super().__aexit__()


async def _message(reader):
    head = await reader.readexactly(5)
    return head + await reader.readexactly(int.from_bytes(head[1:]) - 4)


async def _messages_until(reader, last_type):
    messages = [await _message(reader)]
    while not messages[-1].startswith(last_type):
        messages.append(await _message(reader))
    return messages


def _writes(message, queries):
    """Which writes a client's message asks for. `queries` remembers its prepared statements."""
    if message.startswith(b"P"):  # Parse
        name, query, _ = message[5:].split(b"\0", 2)
        queries[name] = query
    elif message.startswith(b"B"):  # Bind
        _, name, rest = message[5:].split(b"\0", 2)
        if b"mailer.claim(" in queries[name]:
            return {"claim"}
        if b"mailer.exchange(" in queries[name]:
            # Binary jsonb is a version byte and then text. Giving a claim back is no outcome.
            outcomes, marks = (json.loads(value.lstrip(b"\1")) for value in _parameters(rest, 2))
            found = {"outcome": any("outcome" in item for item in outcomes), "mark": marks}
            return {write for write in found if found[write]}
    return set()


def _parameters(bind, count):
    stream = io.BytesIO(bind)
    stream.read(2 * int.from_bytes(stream.read(2)) + 2)  # Their formats, and their number.
    return [stream.read(int.from_bytes(stream.read(4))) for _ in range(count)]
