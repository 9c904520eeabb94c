"""What to change, for each way that `mailer check` can fail."""

import re

from mailer.cli.handshake import SecondTry
from mailer.config import Relay, setting_name
from mailer.smtp import tls
from mailer.smtp.connecting import NotConnected
from mailer.store.database import DatabaseError

_PORTS = "smtps:// goes with port 465, and smtp:// with 587 or 25"

# Matched against "cause: detail". The first match wins; {names} are the relay's settings.
_RELAY = [
    (
        "^no OAuth token.*(invalid_grant|_required)",
        "The refresh token has expired or was revoked: replace {oauth_refresh_token}.",
    ),
    (
        "^no OAuth token.*_client",
        "Check {oauth_client_id} and {oauth_client_secret}, which may have expired.",
    ),
    ("invalid_scope|invalid_resource", "Check {oauth_scope}."),
    (
        "^no OAuth token",
        "Check {oauth_token_url} and its other settings, and that this machine can reach it.",
    ),
    (
        "^(TLS failed|certificate).*(too small|too weak|wrong.signature.type)",
        "The relay's keys or signatures are too weak: renew them, or lower @SECLEVEL in {tls_ciphers}.",
    ),
    (
        "^certificate.*mismatch",
        "The certificate is for another name: set {tls_name} to that name, or use it in {url}.",
    ),
    (
        "^certificate.*(expired|not yet valid)",
        "Renew the relay's certificate, or correct this machine's clock.",
    ),
    (
        "^certificate",
        "Set {ca_file} to the certificate of the authority that signed the relay's, "
        "or to the relay's own if it is self-signed.",
    ),
    ("wrong.version.number|record.layer|unknown.protocol", f"This port does not start with TLS: {_PORTS}."),
    (
        "STARTTLS extension not supported",
        "The relay offers no STARTTLS here. Try port 587, or smtps:// on 465. "
        "On a network that you trust, set {tls} to off.",
    ),
    ("^TLS failed", "Check the relay's TLS set-up: it needs a certificate, and TLS 1.2 or later."),
    ("name or service|name resolution|nodename|no address", "Check the host name in {url}."),
    (
        "^cannot connect.*(ready message|unexpected EOF|connection lost)",
        f"The port is open but sends no greeting, so it may expect TLS: {_PORTS}.",
    ),
    (
        "^cannot connect: [45]\\d\\d ",
        "The relay turns this machine away: check its access rules, or try later.",
    ),
    ("^cannot connect", "Check the host and port in {url}, and any firewall. Many clouds block port 25."),
    (
        "^greeting refused: 50[0234]",
        "The relay does not take EHLO, which STARTTLS and a login need. Try another port. "
        "On a network that you trust, set {tls} to off and remove {username}.",
    ),
    ("^greeting", "Set {helo_name} to this machine's full host name."),
    (
        "SmtpClientAuthentication is disabled",
        "Turn on Authenticated SMTP for this mailbox in Microsoft 365. OAuth needs it too.",
    ),
    (
        "basic authentication is disabled|security defaults|no password here.*XOAUTH2",
        "The relay takes no passwords: use OAuth, with {oauth_token_url} or {oauth_token_file}.",
    ),
    (
        "application-specific password|5\\.7\\.9 ",
        "The account's own password is not accepted: put an app password in {password}, or use OAuth.",
    ),
    (
        "mechanisms: none|encryption required|must issue a STARTTLS",
        "The relay takes no login on this connection. Use port 587 with {tls} set to starttls, "
        "or remove {username} if it needs no login.",
    ),
    ("no OAuth token here", "The relay does not offer XOAUTH2: use {password} instead."),
    ("no password here|^login failed: 50[24] ", "Turn on PLAIN or LOGIN at the relay."),
    ("^login failed: (?!5\\d\\d )", "The relay could not judge the login: try again later."),
]
_WRONG_TOKEN = (
    "The relay refused the token: check {username}, the scope, and the application's right to send."
)
_WRONG_PASSWORD = (
    "Check {username} and {password}. Gmail needs an app password, and SES its SMTP password for this region."
)

_OLD_CIPHERS = "The relay takes only older ciphers or keys. Update it, or set {tls_ciphers} to %s"
_NO_CLIENT_CERTIFICATE = (
    "The relay %s a client certificate: set {client_cert_file}, "
    "and {client_key_file} if the key has its own file."
)
_WRONG_CLIENT_CERTIFICATE = (
    "The relay %s the client certificate: check that {client_cert_file} is in date, "
    "and from an authority that the relay trusts."
)

_DATABASE = {
    "28": "Check the user and password in MAILER_DATABASE_URL, and the server's pg_hba.conf.",
    "3D": "Create that database, or correct its name in MAILER_DATABASE_URL.",
    "42": "Connect as the role that ran `mailer migrate`, or grant this role its rights.",
    "53": "The server is out of connections or space: free some.",
}


def for_relay(name: str, relay: Relay, failure: NotConnected, second: SecondTry | None = None) -> str:
    advice = []
    if second and second.ciphers:
        advice.append(_OLD_CIPHERS % second.ciphers + ("" if second.exact else " and check again."))
    if second and second.hung_up_at_the_end:
        advice.insert(0, _for_client_certificate(relay, sure=False))
    return _with_names(" ".join(advice) or _for_failure(relay, failure), name, relay)


def _for_failure(relay: Relay, failure: NotConnected) -> str:
    text = f"{failure.cause}: {failure.detail}"
    if failure.detail == tls.CLOSED_AFTER_HANDSHAKE:
        return _for_client_certificate(relay, sure=False)
    if re.search("client certificate", text, re.I):  # By a TLS alert, or in a reply.
        return _for_client_certificate(relay, sure=True)
    otherwise = _WRONG_TOKEN if relay.uses_oauth else _WRONG_PASSWORD
    return next((advice for pattern, advice in _RELAY if re.search(pattern, text, re.I)), otherwise)


def _for_client_certificate(relay: Relay, *, sure: bool) -> str:
    if relay.client_cert_file:
        return _WRONG_CLIENT_CERTIFICATE % ("refuses" if sure else "seems to refuse")
    return _NO_CLIENT_CERTIFICATE % ("requires" if sure else "seems to require")


def _with_names(advice: str, name: str, relay: Relay) -> str:
    fields = relay.__struct_fields__
    used = {field: f"{field}_file" if getattr(relay, f"{field}_file", None) else field for field in fields}
    return advice.format_map({field: setting_name(name, used[field]) for field in fields})


def for_database(error: DatabaseError) -> str:
    return _DATABASE.get(
        error.sqlstate[:2], "Check the host and port in MAILER_DATABASE_URL, and that PostgreSQL is running."
    )
