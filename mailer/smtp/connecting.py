"""Opening a connection: greeting, TLS and login, by aiosmtplib."""

import asyncio
import functools
import re
import socket
import ssl
from collections.abc import Callable
from typing import Any, cast

import aiosmtplib

from mailer.config import Relay, setting_name
from mailer.errors import BadSetting
from mailer.policy.replies import Reply, Stage
from mailer.smtp import tls
from mailer.smtp.conversation import Conversation, Offers
from mailer.smtp.dialling import dial
from mailer.smtp.login import Login, Mechanisms, how_telling, without_secret
from mailer.smtp.oauth import NoToken, Tokens
from mailer.smtp.wire import Wire, storable


class NotConnected(Exception):
    """`detail` is the relay's reply or the system's error, with any secret taken out."""

    def __init__(self, stage: Stage, cause: str, detail: str, reply: Reply | None = None) -> None:
        super().__init__(detail)
        self.stage = stage
        self.cause = cause
        self.detail = detail
        self.reply = reply


_CAUSES = {
    Stage.CONNECT: "cannot connect",
    Stage.EHLO: "greeting refused",
    Stage.STARTTLS: tls.FAILED,
    Stage.AUTH: "login failed",
}

_LONGEST_COMMAND = 510  # RFC 5321 §4.5.3.1.4, without the CRLF.
# RFC 5321 §4.1.4 and §4.3.2 give these for an EHLO that is not accepted, except 503, which some relays send.
_EHLO_NOT_ACCEPTED = (500, 501, 502, 503, 504, 550)


class _Client(aiosmtplib.SMTP):
    async def execute_command(self, *args: bytes, **options: Any) -> aiosmtplib.SMTPResponse:
        """RFC 4954 §4: the first response waits for a 334 if it does not fit, or the server speaks first."""
        match args:
            case (b"AUTH", name, response) if name == b"LOGIN" or len(b" ".join(args)) > _LONGEST_COMMAND:
                reply = await super().execute_command(b"AUTH", name, **options)
                return await super().execute_command(response, **options) if reply.code == 334 else reply
        return await super().execute_command(*args, **options)


class Connector:
    def __init__(self, name: str, relay: Relay, *, tls_context: ssl.SSLContext | None = None) -> None:
        """A `tls_context` takes the place of the one that the relay's settings describe."""
        self._relay = relay
        self._endpoint = relay.endpoint
        self._helo_name = relay.helo_name or _full_host_name()
        self._tls_context = (lambda: tls_context) if tls_context else tls.Contexts(relay).current
        self._tokens = Tokens(relay) if relay.uses_oauth else None
        self._mechanisms = Mechanisms(oauth=relay.uses_oauth)
        self._refusal: Reply | None = None  # The latest that judged the password, until a login works.
        self.extensions: dict[str, str] = {}  # What the relay offered to the latest connection.
        readers: dict[str, Callable[[], object]] = {
            f"{secret}_file": functools.partial(relay.current, secret) for secret in relay.secrets_in_files
        }
        for setting, read in (readers | {"tls": self._tls_context}).items():
            try:
                read()
            except ValueError as error:
                at_fault = error.setting if isinstance(error, tls.Unusable) else setting
                raise BadSetting(f"{setting_name(name, at_fault)}: {error}") from None

    async def open(self) -> Conversation:
        try:
            token = await self._tokens.current() if self._tokens else ""
        except NoToken as error:
            raise NotConnected(Stage.AUTH, error.cause, str(error)) from None
        login, failures = Login(self._mechanisms), list[NotConnected]()
        while not failures or login.try_again:
            login.try_again = False
            try:
                return await self._open_once(login, token)
            except NotConnected as failure:
                failures.append(failure)
        raise self._most_telling(failures)

    def _most_telling(self, failures: list[NotConnected]) -> NotConnected:
        failure = max(failures, key=lambda failure: how_telling(failure.reply))
        if failure.stage is Stage.AUTH:
            if how_telling(failure.reply) == 2:
                self._refusal = failure.reply
            elif how_telling(failure.reply) == 0 and self._refusal:  # It was a broken mechanism's turn.
                return NotConnected(Stage.AUTH, failure.cause, str(self._refusal), self._refusal)
        return failure

    async def _open_once(self, login: Login, token: str) -> Conversation:
        relay, (host, port, mode) = self._relay, self._endpoint
        client = _Client(
            hostname=relay.tls_name or host,  # It is given a socket, so this is only the name for TLS.
            local_hostname="localhost",  # Replaced once connected. Without one, it would ask DNS.
            timeout=relay.timeout_seconds,
            use_tls=mode == "implicit",
            start_tls=False,  # Its default would go on in clear where STARTTLS is not offered.
        )
        stage, secret, sock = Stage.CONNECT, "", None
        securing = False  # From the start of TLS to the first reply over it.
        try:
            context = self._tls_context()
            sock = await dial(host, port, relay.timeout_seconds)
            securing = mode == "implicit"
            await client.connect(sock=sock, tls_context=context)
            securing = False
            client.local_hostname = self._helo_name or _address_literal(client)
            stage = Stage.EHLO
            await _greet(client, needs_extensions=mode == "starttls" or bool(relay.username))
            if mode == "starttls":
                stage, securing = Stage.STARTTLS, True
                await client.starttls()
                stage = Stage.EHLO
                await _greet(client, needs_extensions=bool(relay.username))
                securing = False
            if relay.username:
                stage = Stage.AUTH
                secret = token or relay.current("password")
                await login.run(client, relay.username, secret)
                self._refusal = None
            if not client.is_connected:
                raise aiosmtplib.SMTPServerDisconnected("Connection lost")
        except BaseException as error:
            if client.transport:
                cast(asyncio.Transport, client.transport).abort()
            client.close()
            if sock:  # In case no transport owns it yet. If one does, this is harmless.
                sock.close()
            if self._tokens and isinstance(error, aiosmtplib.SMTPAuthenticationError):
                self._tokens.refused(secret)
            if securing and (trouble := tls.explain(stage, error)):
                raise NotConnected(stage, *trouble) from None
            if isinstance(error, aiosmtplib.SMTPException | OSError | ValueError):
                raise self._explain(stage, error, secret) from None
            raise
        self.extensions = dict(client.esmtp_extensions)
        wire = Wire(cast(asyncio.Transport, client.transport))
        return Conversation(wire, _offers(client), relay.timeout_seconds, relay.final_reply_timeout_seconds)

    def _explain(self, stage: Stage, error: Exception, secret: str) -> NotConnected:
        refused = isinstance(error, aiosmtplib.SMTPResponseException)
        text = getattr(error, "message", None) or str(error) or type(error).__name__
        if isinstance(error, aiosmtplib.SMTPConnectError) and not refused:
            # aiosmtplib knows only the name for TLS, and no port.
            text = re.sub(r"\S+ on port None", f"{self._endpoint.host} on port {self._endpoint.port}", text)
        if secret:  # A relay that does not understand a line may quote it.
            text = without_secret(text, self._relay.username, secret)
        text = storable(" ".join(text.split()))
        code = getattr(error, "code", 0)
        reply = Reply(code, text) if refused and 400 <= code < 600 else None
        return NotConnected(stage, _CAUSES[stage], str(reply or text), reply)


async def _greet(client: aiosmtplib.SMTP, *, needs_extensions: bool) -> None:
    """RFC 5321 §3.2: fall back to HELO, unless STARTTLS or a login is to follow, which only EHLO allows."""
    try:
        await client.ehlo()
    except aiosmtplib.SMTPHeloError as refusal:
        if needs_extensions or refusal.code not in _EHLO_NOT_ACCEPTED:
            raise
        try:
            await client.helo()
        except aiosmtplib.SMTPException:
            raise refusal from None


def _full_host_name() -> str | None:
    """RFC 5321 §2.3.5 bars a local alias from EHLO, and a container has no other name."""
    name = socket.getfqdn()
    return name if re.fullmatch(r"(?!localhost\.)[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+", name) else None


def _address_literal(client: aiosmtplib.SMTP) -> str:
    if not (local := client.get_transport_info("sockname")):
        raise aiosmtplib.SMTPServerDisconnected("Connection lost")
    address = local[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


def _offers(client: aiosmtplib.SMTP) -> Offers:
    offered = client.esmtp_extensions
    size = offered.get("size")
    return Offers(
        pipelining="pipelining" in offered,
        eight_bit="8bitmime" in offered,
        utf8="smtputf8" in offered,
        size=None if size is None else int(size) if size.isdecimal() and len(size) < 20 else 0,
    )
