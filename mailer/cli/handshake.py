"""One more handshake, for `mailer check` to tell why the first failed.

A relay that shares no cipher with us fails just as one that wants a client certificate over TLS 1.2 does.
This handshake offers more ciphers. It verifies the certificate as usual, and no login follows.
"""

import re
import ssl
from typing import NamedTuple

from mailer.config import Relay
from mailer.smtp import tls
from mailer.smtp.connecting import Connector, NotConnected

_AMBIGUOUS = f"{tls.CLOSED_IN_HANDSHAKE}|HANDSHAKE_FAILURE|INSUFFICIENT_SECURITY|NO_CIPHERS_AVAILABLE"
# OpenSSL's words for what its security level forbids, and the level that allows it.
_LEVELS = {"key too small|key too weak": 1, "digest algorithm too weak|wrong signature type": 0}
_ANY_MODERN = "ECDHE+AESGCM"  # A list cannot name the ciphers of TLS 1.3, and cannot be empty.


class SecondTry(NamedTuple):
    ciphers: str | None  # A value for tls_ciphers, if the present one is at fault.
    exact: bool  # It names the relay's own choice. If not, the handshake ended before we learnt that.
    hung_up_at_the_end: bool  # The relay chose a cipher and was trusted, and then would not go on.


async def second_try(name: str, relay: Relay, first: NotConnected) -> SecondTry | None:
    """None if the first failure speaks for itself, or if nothing more can be learnt."""
    needed = _level_for(first)
    if first.reply or not (needed or re.search(_AMBIGUOUS, first.detail)):
        return None
    kept = re.search(r"@SECLEVEL=\d", relay.tls_ciphers or "")
    level = needed or (f":{kept[0]}" if kept else "")
    try:
        usual = {cipher["name"] for cipher in tls.new_context(relay).get_ciphers()}
        cipher, failure = await _shake_hands(name, relay, f"ALL{level}")
    except tls.Unusable:  # A file has changed meanwhile.
        return None
    if cipher:
        hung_up = failure is not None and failure.cause in (tls.FAILED, tls.WANTS_OURS, tls.REFUSES_OURS)
        helped = needed or cipher not in usual
        listed = _ANY_MODERN if cipher.startswith("TLS_") else cipher
        return SecondTry(f"{listed}{level}" if helped else None, True, hung_up)
    if failure and (lower := _level_for(failure)):
        return SecondTry(f"ALL{lower}", False, False) if lower != level else None
    if failure and failure.cause == tls.UNTRUSTED:  # This time it came as far as the certificate.
        return SecondTry(f"ALL{level}", False, False)
    return None


def _level_for(failure: NotConnected) -> str:
    levels = (level for words, level in _LEVELS.items() if re.search(words, failure.detail))
    return next((f":@SECLEVEL={level}" for level in levels), "")


async def _shake_hands(name: str, relay: Relay, ciphers: str) -> tuple[str | None, NotConnected | None]:
    """The cipher that the relay chose, and how the connection failed."""
    chosen = None

    class Watched(ssl.SSLObject):
        def do_handshake(self) -> None:
            nonlocal chosen
            try:
                super().do_handshake()
            except ssl.SSLWantReadError:
                # In TLS 1.2, OpenSSL tells the cipher once we have verified the relay and done our part.
                chosen = self.cipher()
                raise
            chosen = self.cipher()

    without_login = Relay(
        url=relay.url,
        tls=None if relay.endpoint.tls == "implicit" else "starttls",
        ca_file=relay.ca_file,
        tls_name=relay.tls_name,
        tls_ciphers=ciphers,
        client_cert_file=relay.client_cert_file,
        client_key_file=relay.client_key_file,
        helo_name=relay.helo_name,
        timeout_seconds=relay.timeout_seconds,
    )
    context = tls.new_context(without_login)
    context.sslobject_class = Watched
    failure = None
    try:
        conversation = await Connector(name, without_login, tls_context=context).open()
    except NotConnected as error:
        failure = error
    else:
        await conversation.quit()
        conversation.wire.abort()
    return chosen[0] if chosen else None, failure
