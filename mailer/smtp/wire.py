"""Bytes out and replies in, on a connection that is past its login.

aiosmtplib's own protocol cannot pipeline, and does not tell a failure before the dot from one after it.
"""

import asyncio
import re
from collections import deque

from mailer.policy.replies import Reply

_LINE = re.compile(rb"([2-5][0-9][0-9])(?:([ -])(.*))?\r?", re.DOTALL)
_MAX_REPLY_BYTES = 65536
_KEPT_CHARACTERS = 1000

CLOSED = "connection closed"
TIMED_OUT = "timed out"
GARBLED = "unintelligible reply"
UNASKED = "unexpected reply"
DROPPED = "dropped"


class Ended(Exception):
    """The connection is over. `cause` is one of the constants above."""

    def __init__(self, cause: str, last_words: Reply | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.last_words = last_words


def storable(text: str) -> str:
    """PostgreSQL refuses NUL and lone surrogates."""
    text = text[:_KEPT_CHARACTERS].replace("\0", "\ufffd")
    return text if text.isascii() else text.encode(errors="replace").decode()


class Wire(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._partial = b""
        self._code = b""
        self._texts: list[bytes] = []
        self._reply_bytes = 0
        self._owed = 0
        self._replies: deque[Reply] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0
        self._paused = False
        self._ending: tuple[str, Reply | None] | None = None
        self.ended: asyncio.Future[None] = self._loop.create_future()
        transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return self._ending is None and not self._transport.is_closing()

    @property
    def silent_seconds(self) -> float:
        """For how long we have been waiting for the relay, if we are."""
        is_waiting = self._waiter and not self._waiter.done()
        return self._loop.time() - self._waiting_since if is_waiting else 0.0

    def require_open(self) -> None:
        if not self.is_open:
            raise Ended(*self._ending or (CLOSED, None))

    def require_quiet(self) -> None:
        """Whatever the relay has begun to say by now cannot be the answer to what is sent next."""
        if not self._owed and (self._partial or self._texts):
            self.abort(UNASKED)
        self.require_open()

    def send(self, data: bytes, replies: int = 0) -> None:
        """Either raises Ended with nothing sent, or must be taken as sent."""
        self.require_quiet()
        self._owed += replies
        self._transport.write(data)

    async def drain(self, timeout: float) -> None:
        while self._paused:
            await self._wait(timeout)

    async def reply(self, timeout: float) -> Reply:
        """The next reply. Those read before the connection ended are still given."""
        await self.await_reply(timeout)
        return self._replies.popleft()

    async def await_reply(self, timeout: float) -> None:
        while not self._replies:
            await self._wait(timeout)

    def take_reply(self) -> Reply | None:
        return self._replies.popleft() if self._replies else None

    def abort(self, cause: str = CLOSED, last_words: Reply | None = None) -> None:
        """Unlike `close()`, this does not go on writing what is buffered."""
        if self._ending is None:
            self._ending = cause, last_words
            self._transport.abort()
            self.ended.set_result(None)
            self._wake()

    async def _wait(self, timeout: float) -> None:
        if self._ending:
            raise Ended(*self._ending)
        self._waiter, self._waiting_since = self._loop.create_future(), self._loop.time()
        # The second step lets the loop read first: after a pause, the answer may be in the socket already.
        timer = self._loop.call_later(timeout, self._loop.call_later, 0.005, self._time_out, self._waiter)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _time_out(self, waiter: asyncio.Future[None]) -> None:
        if not waiter.done():
            self.abort(TIMED_OUT)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            if self._ending:
                return
            self._take(line)
        if len(self._partial) > _MAX_REPLY_BYTES:
            self.abort(GARBLED)

    def _take(self, line: bytes) -> None:
        found = _LINE.fullmatch(line)
        self._reply_bytes += len(line)
        if not found or (self._texts and found[1] != self._code) or self._reply_bytes > _MAX_REPLY_BYTES:
            self.abort(GARBLED)
            return
        self._code = found[1]
        self._texts.append((found[3] or b"").strip())
        if found[2] == b"-":
            return
        reply = Reply(int(self._code), storable(b" ".join(self._texts).decode(errors="replace")))
        self._texts.clear()
        self._reply_bytes = 0
        if not self._owed:
            self.abort(UNASKED, reply)
            return
        self._owed -= 1
        self._replies.append(reply)
        if reply.code == 421:  # RFC 5321 §3.8: the relay is closing, whatever the command was.
            self.abort(CLOSED, reply)
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._wake()
