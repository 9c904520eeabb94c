"""A relay that misbehaves on request and writes down what it kept. Lean, as it shares the workers' CPUs."""

import asyncio
import contextlib
import re
from collections import Counter, defaultdict
from time import monotonic
from types import SimpleNamespace

from tests.chaos.application import LOST_DOMAIN
from tests.chaos.judge import Ledger

LEASE_SECONDS = 1.0
FINAL_REPLY_TIMEOUT_SECONDS = 3.0
_LATE_SECONDS = 1.3 * LEASE_SECONDS

_END_OF_DATA = b"\r\n.\r\n"
_TOKEN = re.compile(rb"X-Mailer-Token: *([0-9a-f-]{36})", re.IGNORECASE)

QUEUED = b"250 2.0.0 Queued\r\n"
DEFER = b"451 4.3.0 Temporary failure\r\n"
CLOSING = b"421 4.3.0 Internal error, closing\r\n"
NO_SUCH_USER = b"550 5.1.1 No such user\r\n"
REJECT = b"554 5.6.0 Content rejected\r\n"
MADE_UP = b"550 Verboten\r\n"
GARBAGE = b"\x00\xff\xfe250 what?\r\n"
_OK = b"250 OK\r\n"
_OUT_OF_ORDER = b"503 5.5.1 Bad sequence of commands\r\n"


class Relay:
    def __init__(self, happened):
        self.ledger = Ledger()
        self.happened = happened
        self.dots = 0
        self.sessions = set()
        self.traps = defaultdict(list)
        self.rules = []
        self.peak_connections = Counter()  # By client.

    async def __aenter__(self):
        self._server = await asyncio.get_running_loop().create_server(lambda: Session(self), "127.0.0.1", 0)
        self.url = f"smtp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for session in list(self.sessions):
            session.hang_up()

    @property
    def wants_mail(self):
        return bool(self.rules) or any(self.traps.values())

    @contextlib.contextmanager
    def rule(self, stage, when, act):
        """Like `at`, but for every session that fits, until the block ends."""
        rule = SimpleNamespace(stage=stage, when=when, act=act, hits=0)
        self.rules.append(rule)
        try:
            yield rule
        finally:
            self.rules.remove(rule)

    async def at(self, stage, act=lambda session: None, *, when=lambda session: True):
        """Runs `act` in the next session that reaches MAIL, RCPT, DATA, BODY or DOT.

        It returns the reply to give instead (empty for none), or None to let the session go on as usual.
        """
        trap = (when, act, asyncio.get_running_loop().create_future())
        self.traps[stage].append(trap)
        try:
            await trap[2]
        finally:
            self.traps[stage].remove(trap)


class Session(asyncio.Protocol):
    def __init__(self, relay):
        self._relay = relay
        self._ledger = relay.ledger
        self._loop = asyncio.get_running_loop()
        self._buffer = b""
        self._replies = []
        self._data_began = None
        self._deaf = False
        self.client = None
        self.sender = None
        self.recipients = None  # None outside a transaction.
        self.address = None
        self.token = None

    def connection_made(self, transport):
        self._transport = transport
        self._relay.sessions.add(self)
        transport.write(b"220 chaos.test ESMTP\r\n")

    def connection_lost(self, _):
        self._relay.sessions.discard(self)

    def data_received(self, data):
        self._buffer += data
        while not self._deaf and (self._read_message() if self._data_began else self._read_command()):
            pass
        self._flush()

    # What a trap can do.

    def keep(self):
        self._ledger.copies += [(a, self.token) for a in self.recipients if not a.endswith(LOST_DOMAIN)]
        self._ledger.senders[self.token] = self.client

    def hang_up(self):
        self.stall()
        self._transport.abort()
        return b""

    def stall(self):
        self._flush()
        self._deaf = True
        return b""

    def hang_up_late(self):
        self._loop.call_later(FINAL_REPLY_TIMEOUT_SECONDS, self.hang_up)
        return self.stall()

    def never_end(self):
        self.stall()
        if not self._transport.is_closing():
            self._transport.write(b"250-and another thing\r\n" * 1000)
            self._loop.call_later(0.01, self.never_end)
        return b""

    def answer_late(self, reply):
        token, began = self.token, self._data_began

        def answer():
            self._note_if_overdue(token, began)
            self._deaf = False
            self._replies.append(reply)
            self.data_received(b"")

        self._loop.call_later(_LATE_SECONDS, answer)
        return self.stall()

    def leave_unanswered(self):
        self._ledger.unanswered.add(self.token)

    def _spring(self, stage):
        for when, act, sprung in self._relay.traps[stage]:
            if not sprung.done() and when(self):
                sprung.set_result(None)
                return act(self)
        for rule in self._relay.rules:
            if rule.stage == stage and rule.when(self):
                rule.hits += 1
                return rule.act(self)
        return None

    def _flush(self):
        if self._replies and not self._transport.is_closing():
            self._transport.write(b"".join(self._replies))
        self._replies.clear()

    def _say(self, reply):
        self._replies.append(reply)
        if reply[:3] in (b"421", b"221"):
            self.stall()
            self._transport.close()

    def _note_if_overdue(self, token, began):
        """A starved machine can make the relay later than it meant to be."""
        if monotonic() - began > 0.9 * FINAL_REPLY_TIMEOUT_SECONDS:
            self._ledger.unanswered.add(token)

    def _read_message(self):
        if self.token is None and (found := _TOKEN.search(self._buffer)):
            self.token = found[1].decode()
            self._spring("BODY")
        _, end, rest = self._buffer.partition(_END_OF_DATA)
        if not end:
            return False
        self._buffer = rest
        self._relay.dots += 1
        reply = self._spring("DOT")
        if reply is None:
            self.keep()
            reply = QUEUED
        elif reply in (REJECT, MADE_UP):
            self._ledger.rejected.update(self.recipients)
        self._note_if_overdue(self.token, self._data_began)
        self._say(reply)
        self.recipients = self.token = self._data_began = None
        return True

    def _read_command(self):
        line, end, rest = self._buffer.partition(b"\r\n")
        if end:
            self._buffer = rest
            self._say(self._command(line.decode()))
        return bool(end)

    def _command(self, line):
        match line[:4]:
            case "MAIL" if self.recipients is None:
                self.sender = line[line.index("<") + 1 : line.index(">")]
                reply = self._spring("MAIL")
                if reply is None:
                    self.recipients = []
            case "RCPT" if self.recipients is not None:
                self.address = line[line.index("<") + 1 : line.index(">")]
                reply = self._spring("RCPT")
                if reply is None:
                    self.recipients.append(self.address)
                elif reply in (NO_SUCH_USER, MADE_UP):
                    self._ledger.rejected.add(self.address)
            case "DATA" if self.recipients:
                reply = self._spring("DATA")
                if reply is None:
                    self._data_began, reply = monotonic(), b"354 Go ahead\r\n"
            case "EHLO":
                self.client, reply = line[5:], self._offers()
                now = sum(session.client == self.client for session in self._relay.sessions)
                self._relay.peak_connections |= Counter({self.client: now})
            case "RSET":
                self.recipients = reply = None
            case "QUIT":
                reply = b"221 Bye\r\n"
            case _:
                reply = _OUT_OF_ORDER
        return _OK if reply is None else reply

    def _offers(self):
        happened = self._relay.happened
        pipelining = happened["pipelining"] < 3 * happened["lockstep"]
        happened["pipelining" if pipelining else "lockstep"] += 1
        return b"250-chaos.test\r\n" + b"250-PIPELINING\r\n" * pipelining + b"250 8BITMIME\r\n"
