"""Who may submit mail: the password and the certificate, and where they are required."""

import hmac
import ssl
from collections.abc import Iterable
from typing import NamedTuple, NoReturn, Self

from mailer.config import SmtpdSettings
from mailer.config.relay import is_loopback
from mailer.config.values import read_secret
from mailer.errors import BadSetting

_SHORTEST_PASSWORD = 16  # It can face the internet, where a guesser has many connections.


class Access(NamedTuple):
    password: str | None = None
    tls: ssl.SSLContext | None = None

    @classmethod
    def from_settings(cls, settings: SmtpdSettings) -> Self:
        return cls(_password(settings), _tls(settings.smtpd_cert_file, settings.smtpd_key_file))

    def requires_tls(self, bound: Iterable[str]) -> bool:
        """For a server on these IP addresses. Raises BadSetting if it would be an open relay."""
        exposed = [address for address in bound if not is_loopback(address)]
        needed = {"MAILER_SMTPD_CERT_FILE": self.tls, "MAILER_SMTPD_PASSWORD": self.password}
        if exposed and (missing := [name for name, value in needed.items() if not value]):
            raise BadSetting(
                f"{exposed[0]} is not loopback, so it needs TLS and a login: set {' and '.join(missing)}"
            )
        return bool(exposed)

    def admits(self, password: bytes) -> bool:
        """With no password set, any login will do: some clients cannot be set up without one."""
        return self.password is None or hmac.compare_digest(
            password, self.password.encode(errors="surrogateescape")
        )


def _password(settings: SmtpdSettings) -> str | None:
    password, name = read_secret(
        "MAILER_SMTPD_PASSWORD", settings.smtpd_password, settings.smtpd_password_file
    )
    if password is not None and (len(password) < _SHORTEST_PASSWORD or not password.isprintable()):
        raise BadSetting(
            f"{name}: the password must be one line of at least {_SHORTEST_PASSWORD} characters. "
            "`openssl rand -hex 24` makes a good one"
        )
    return password


def _tls(cert_file: str | None, key_file: str | None) -> ssl.SSLContext | None:
    if not cert_file:
        if key_file:
            raise BadSetting("MAILER_SMTPD_KEY_FILE is set, but MAILER_SMTPD_CERT_FILE is not")
        return None

    def unusable(why: str) -> BadSetting:
        files = f"{cert_file} with {key_file}" if key_file else cert_file
        return BadSetting(f"MAILER_SMTPD_CERT_FILE: cannot use {files}: {why}")

    def no_passphrase() -> NoReturn:  # Without this, OpenSSL would ask at the terminal.
        raise unusable("the key is encrypted; decrypt it with `openssl pkey`")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert_file, key_file, no_passphrase)
    except ssl.SSLError as error:
        if error.reason and error.reason != "PEM_LIB":
            raise unusable(error.reason.lower().replace("_", " ")) from None
        raise unusable("it takes a PEM certificate, and its key there or in MAILER_SMTPD_KEY_FILE") from None
    except OSError as error:
        raise unusable(str(error.strerror)) from None
    return context
