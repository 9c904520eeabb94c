"""An SMTP relay that behaves well, until a test tells it otherwise.

    relay.on("rcpt", "550 5.1.1 No such user", to="bob@example.com")
    relay.on("kept", HANG_UP, times=1)
    stall = relay.on("data", STALL); await stall.reached(); ...; stall.release()

The stages are connect, ehlo, helo, starttls, auth, mail, rcpt, data, rset, quit, and:
    body    the first bytes of the message are here
    dot     the final dot is here, and the message is not yet kept
    kept    the message is kept, and the dot is not yet answered
    idle    the client has gone quiet after a transaction

An action is one of:
    str     the reply, in place of the usual one; a 421 also closes the connection
    bytes   the same, but sent exactly as given
    HANG_UP, RESET (no goodbye from TCP or TLS), STALL (until released, then carry on as usual)
    a function of the Session, plain or async, that returns an action, or None to carry on
"""

import asyncio
import math
from dataclasses import dataclass, field

from tests.support.ledger import Ledger
from tests.support.server import LoopbackServer
from tests.support.session import HANG_UP, RESET, STAGES, STALL, Session
from tests.support.waiting import eventually

__all__ = ["GARBAGE", "HANG_UP", "RESET", "STALL", "Relay"]

GARBAGE = b"\x15\x03 this is not SMTP\r\n"


@dataclass
class Rule:
    stage: str
    action: object
    to: str | None
    when: object
    times: float
    hits: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def applies(self, stage, session):
        return (
            stage == self.stage
            and self.hits < self.times
            and not self.released.is_set()
            and (self.to is None or self.to in session.addressees(stage))
            and (self.when is None or self.when(session))
        )

    async def reached(self, times=1):
        __tracebackhide__ = True
        await eventually(lambda: self.hits >= times)

    def release(self):
        """End this rule, and let go of whatever it has stalled."""
        self.released.set()


class Relay(LoopbackServer, Ledger):
    def __init__(
        self,
        *,
        pipelining=True,
        extensions=("8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES"),
        starttls=None,  # An SSLContext, as is `implicit_tls`.
        implicit_tls=None,
        users=None,  # Passwords or OAuth tokens, by name. With these, MAIL needs a login.
        mechanisms=("PLAIN", "LOGIN"),  # XOAUTH2 is known too.
        withholds_replies=False,  # As Postfix does, until it has dealt with every command that is waiting.
    ):
        LoopbackServer.__init__(self)
        Ledger.__init__(self)
        self.pipelining = pipelining
        self.extensions = extensions
        self.starttls = starttls
        self.implicit_tls = implicit_tls
        self.users = users
        self.mechanisms = mechanisms
        self.withholds_replies = withholds_replies
        self.rules = []
        self.sessions = []
        self.logins = []
        self.violations = []  # Of the protocol, by the client.
        self.open_connections = 0
        self.peak_connections = 0

    @property
    def url(self):
        return f"{'smtps' if self.implicit_tls else 'smtp'}://127.0.0.1:{self.port}"

    def on(self, stage, action, *, to=None, when=None, times=math.inf):
        """Add a rule: for mail `to` one address, `when(session)` holds, so many `times`. The first wins."""
        assert stage in STAGES
        self.rules.append(Rule(stage, action, to, when, times))
        return self.rules[-1]

    async def serve(self, reader, writer):
        self.sessions.append(Session(self, len(self.sessions) + 1, reader, writer))
        self.open_connections += 1
        self.peak_connections = max(self.peak_connections, self.open_connections)
        try:
            await self.sessions[-1].run()
        finally:
            self.open_connections -= 1
