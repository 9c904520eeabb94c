"""A local endpoint that takes what the Sentry SDK sends."""

import gzip
import http.client
import io

from sentry_sdk.envelope import Envelope

from tests.support.server import LoopbackServer


class Sentry(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.events = []
        self.text = ""  # All that arrived, events or not, for a search for secrets.
        self.status = 200  # With any other, it takes nothing. With None, it never answers.
        self.retry_after = 1
        self.refused = 0

    @property
    def dsn(self):
        return f"http://key@127.0.0.1:{self.port}/1"

    async def serve(self, reader, writer):
        await reader.readline()
        headers = http.client.parse_headers(io.BytesIO(await reader.readuntil(b"\r\n\r\n")))
        body = await reader.readexactly(int(headers["Content-Length"]))
        if encoding := headers["Content-Encoding"]:
            body = {"gzip": gzip.decompress}[encoding](body)
        self.text += body.decode()
        if self.status != 200:
            self.refused += 1
            if self.status is None:
                await reader.read()
            else:
                head = f"HTTP/1.1 {self.status} No\r\nRetry-After: {self.retry_after}\r\n"
                writer.write(f"{head}Content-Length: 0\r\nConnection: close\r\n\r\n".encode())
            return
        if event := Envelope.deserialize(body).get_event():
            self.events.append(event)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
