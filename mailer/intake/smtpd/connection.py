"""One client's connection. aiosmtpd reads the commands and keeps them in order, and this decides on them."""

import asyncio
import collections
import contextlib
import re
import sys
from dataclasses import dataclass, field
from typing import Any

import structlog
from aiosmtpd import smtp

from mailer.intake.columns import NULL_SENDER, Envelope
from mailer.intake.smtpd.access import Access
from mailer.intake.smtpd.commit import commit, refusal
from mailer.intake.smtpd.data import read_message
from mailer.intake.smtpd.group_commit import GroupCommit
from mailer.intake.smtpd.limits import Limits
from mailer.message import BadAddress, parse_address
from mailer.telemetry.privacy import frames_of

log = structlog.get_logger()

# For a client to say QUIT, or to read our last reply. Ruby and Python raise an error if QUIT gets no 221,
# though the mail was taken.
_GOODBYE_SECONDS = 1.0
_STOPPING = "421 4.3.2 Shutting down: try again later"
_COMMANDS_AND_LOGINS = [name for name in dir(smtp.SMTP) if name.startswith(("smtp_", "auth_"))]
# A web page can make a browser POST commands to loopback. Host comes before the body of every request.
_HTTP = ("GET", "POST", "PUT", "HEAD", "OPTIONS", "CONNECT", "HOST:")
# An address with or without brackets, after any source route (RFC 5321 §4.1.2), and then the parameters.
_PATH = re.compile(r'(<)?(?:@[^:<> ]+:)?((?:"(?:[^"\\]|\\.)*+"|[^"<> ])*+)(?(1)>)((?: .*)?)')
_AUTH_PARAMETER = re.compile(
    r" AUTH=\S*", re.IGNORECASE
)  # RFC 4954 §5: it must be taken, and may be ignored.


@dataclass
class Service:
    """What all connections share."""

    commits: GroupCommit
    access: Access
    limits: Limits
    hostname: str
    requires_tls: bool = True
    is_stopping: bool = False
    connections: dict[Connection, asyncio.Task[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.room_for_large = asyncio.Semaphore(self.limits.large_messages)


class _NoHandler:
    def __dir__(self) -> list[str]:
        """aiosmtpd would search even None's attributes for hooks, at each connection."""
        return []


class Connection(smtp.SMTP):
    line_length_limit = 64 * 1024  # Here, only the size of the read buffer.
    AuthLoginUsernameChallenge = "Username:"  # Some clients know the questions only in these words.
    AuthLoginPasswordChallenge = "Password:"

    session: smtp.Session
    envelope: smtp.Envelope

    def __init__(self, service: Service) -> None:
        super().__init__(
            _NoHandler(),
            hostname=service.hostname,
            ident="ESMTP mailer",
            data_size_limit=service.limits.message_bytes,
            enable_SMTPUTF8=True,
            tls_context=service.access.tls,
            require_starttls=service.requires_tls,
            auth_require_tls=service.requires_tls,
            authenticator=self._check_login,
            command_call_limit={"AUTH": service.limits.logins, "*": sys.maxsize},
            loop=asyncio.get_running_loop(),
        )
        self._service, self._limits = service, service.limits
        self._handle_hooks = {"EHLO": self._on_ehlo, "MAIL": self._on_mail, "RCPT": self._on_rcpt}
        self.command_size_limits = collections.defaultdict(lambda: 12288)  # For AUTH (RFC 4954 §4).
        self._ehlo_hook_ver = "new"
        self._smtp_methods |= dict.fromkeys(_HTTP, self._refuse_http)

    def __dir__(self) -> list[str]:
        """aiosmtpd searches every attribute for these, which is most of its work for a new connection."""
        return _COMMANDS_AND_LOGINS

    def stop(self) -> None:
        """A message that has begun is finished first."""
        if not self.envelope.mail_from:
            self._allow(_GOODBYE_SECONDS, _STOPPING)

    async def _handle_client(self) -> None:
        connections, task = self._service.connections, asyncio.current_task()
        assert task
        if self._service.is_stopping:
            return self._hang_up(_STOPPING)
        if len(connections) >= self._limits.connections:
            return self._hang_up(refusal("421 4.3.2", f"Over the limit of {len(connections)} connections"))
        connections[self] = task
        try:
            await super()._handle_client()
        finally:
            del connections[self]
            self._hang_up()

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd restarts the clock at each command, so NOOP could keep a connection for ever."""
        if self._timeout_handle is None:
            self._allow(self._limits.login_seconds if self._service.access.password else self._limits.seconds)

    def _allow(self, seconds: float, reply: str = "421 4.4.2 Timed out") -> None:
        self._stop_clock()
        self._timeout_handle = self.loop.call_later(seconds, self._hang_up, reply)

    def _stop_clock(self) -> None:
        if self._timeout_handle:
            self._timeout_handle.cancel()

    def _hang_up(self, reply: str | None = None) -> None:
        self._stop_clock()
        if transport := self.transport:
            if reply and not transport.is_closing():
                self._writer.write(f"{reply}\r\n".encode())
            transport.close()
            # `close` waits for a client that does not read.
            self._timeout_handle = self.loop.call_later(_GOODBYE_SECONDS, self._writer.transport.abort)

    def _end_if_closed(self) -> None:
        if self.transport is None or self.transport.is_closing():
            raise asyncio.CancelledError

    async def push(self, status: str | bytes) -> None:
        """After a hang-up, aiosmtpd would go on to obey the commands that it has already received."""
        self._end_if_closed()
        await super().push(status.encode(errors="replace") if isinstance(status, str) else status)

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, smtp.TLSSetupException):
            log.warning("tls_failed", client=self._client, error=getattr(error.__cause__, "reason", None))
        elif not isinstance(error, OSError | EOFError | asyncio.LimitOverrunError):
            log.error("smtpd_error", error=type(error).__name__, frames=frames_of(error))
        self._hang_up("421 4.3.0 The connection cannot go on: try again later")
        return ""

    @property
    def _client(self) -> str | None:
        return self.session.peer[0] if self.session.peer else None

    async def _refuse_http(self, _: str) -> None:
        self._hang_up(refusal("554 5.5.1", "This port speaks SMTP, not HTTP"))

    def _check_login(self, *arguments: Any) -> smtp.AuthResult:
        if admitted := self._service.access.admits(arguments[-1].password):
            if not self._service.is_stopping:
                self._allow(self._limits.seconds)
        else:
            log.warning("login_refused", client=self._client)
        return smtp.AuthResult(success=admitted, handled=False)

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        """aiosmtpd's own reader mends what it cannot read, and could so name another mailbox."""
        if not arg or not (path := _PATH.fullmatch(arg)):
            return None, None
        return path[2] or NULL_SENDER, _AUTH_PARAMETER.sub("", path[3])

    async def _on_ehlo(self, *arguments: Any) -> list[str]:
        self.session.host_name, (greeting, *extensions) = arguments[-2:]
        return ["\r\n".join([greeting, "250-PIPELINING", *extensions])]  # In one write, which is quicker.

    async def _on_mail(
        self, _: smtp.SMTP, session: smtp.Session, envelope: smtp.Envelope, address: str, options: list[str]
    ) -> str:
        if self._service.is_stopping:
            self._hang_up(_STOPPING)
            return ""
        if self._service.access.password and not session.authenticated:
            return refusal("530 5.7.0", "Authentication required")
        try:
            envelope.mail_from = address if address == NULL_SENDER else parse_address(address).spec
        except BadAddress as error:
            return refusal("553 5.1.7", f"Bad sender: {error}")
        return "250 2.1.0 OK"

    async def _on_rcpt(
        self, _: smtp.SMTP, session: smtp.Session, envelope: smtp.Envelope, address: str, options: list[str]
    ) -> str:
        if len(envelope.rcpt_tos) >= self._limits.recipients:
            return refusal("452 4.5.3", f"Over the limit of {self._limits.recipients} recipients")
        try:
            envelope.rcpt_tos.append(parse_address(address, True).spec)
        except BadAddress as error:
            return refusal("553 5.1.3", f"Bad recipient: {error}")
        return "250 2.1.5 OK"

    @smtp.syntax("STARTTLS", when="tls_context")
    async def smtp_STARTTLS(self, arg: str) -> None:
        """A hang-up ends the handshake as if it had succeeded, and aiosmtpd would then read for ever."""
        await super().smtp_STARTTLS(arg)
        self._end_if_closed()

    @smtp.syntax("AUTH <mechanism>")
    async def smtp_AUTH(self, arg: str) -> None:
        """aiosmtpd knows a mechanism only in capitals."""
        mechanism, space, response = (arg or "").partition(" ")
        await super().smtp_AUTH(mechanism.upper() + space + response)

    @smtp.syntax("DATA")
    async def smtp_DATA(self, arg: str) -> None:
        if not (self.envelope.mail_from and self.envelope.rcpt_tos):
            return await self.push("503 5.5.1 No recipient has been accepted")
        if arg:
            return await self.push("501 5.5.4 Syntax: DATA")
        self._allow(self._limits.seconds)
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        reply = await self._take(Envelope(self.envelope.mail_from, self.envelope.rcpt_tos))
        self.envelope = smtp.Envelope()
        self._allow(self._limits.seconds)
        if self._service.is_stopping:
            self.stop()
        await self.push(reply)

    async def _take(self, envelope: Envelope) -> str:
        service, limits = self._service, self._limits
        async with contextlib.AsyncExitStack() as held:
            raw = await read_message(
                self._reader, limits, lambda: held.enter_async_context(service.room_for_large)
            )
            if raw is None:
                return refusal("552 5.3.4", f"The message is over the limit of {limits.message_bytes} bytes")
            self._stop_clock()
            committing = asyncio.create_task(commit(service.commits, raw, envelope, limits.commit_seconds))
            # aiosmtpd cancels us when the client leaves. The commit goes on, or a client that is too
            # impatient for it would never get its mail in. It counts against the limits until it ends.
            while not committing.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.shield(committing)
            return committing.result()
