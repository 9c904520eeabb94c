"""Logging in: which mechanism to use, and keeping the secret out of what is reported."""

import base64
import re
from collections.abc import Collection

import aiosmtplib

from mailer.policy.replies import Reply

_METHODS = {
    "plain": aiosmtplib.SMTP.auth_plain,
    "login": aiosmtplib.SMTP.auth_login,
    "cram-md5": aiosmtplib.SMTP.auth_crammd5,
    "xoauth2": aiosmtplib.SMTP.auth_xoauth2,
}


class Mechanisms:
    """What a relay's connections have learnt about its login mechanisms.

    Some relays offer a mechanism that does not work, and may refuse it just as they do a wrong password.
    So each gets one try at once. After that an opening makes one login, because many would lock the account.
    """

    def __init__(self, *, oauth: bool) -> None:
        self.oauth = oauth
        self.refused: set[str] = set()  # With a 5xx, since the last login that worked.
        self.working: str | None = None
        self._turns = ["xoauth2"] if oauth else ["plain", "login", "cram-md5"]

    def best_first(self, offered: Collection[str]) -> list[str]:
        if self.working and self.working in offered:
            return [self.working]
        return [name for name in self._turns if name in offered]

    def worked(self, name: str) -> None:
        self.working = name
        self.refused.clear()

    def failed(self, name: str, reply: Reply | None) -> None:
        if name == self.working:
            if not _is_unsupported(reply):
                return
            self.working = None
        self._turns.remove(name)
        self._turns.append(name)
        if reply and reply.code >= 500:
            self.refused.add(name)


class Login:
    """The tries of one opening, each on a connection of its own."""

    def __init__(self, mechanisms: Mechanisms) -> None:
        self._mechanisms = mechanisms
        self._refused_before = set(mechanisms.refused)
        self._tried: list[str] = []
        self._offered: list[str] = []
        self.try_again = False  # The last try was refused, and another mechanism deserves one.

    async def run(self, client: aiosmtplib.SMTP, username: str, secret: str) -> None:
        # Not `client.login`, which would try a wrong password with every mechanism, on every connection.
        mechanisms, self._offered = self._mechanisms, client.server_auth_methods
        if not (name := self._next()):
            kind = "OAuth token" if mechanisms.oauth else "password"
            offered = " ".join(self._offered).upper() or "none"
            raise ValueError(f"the relay takes no {kind} here (its login mechanisms: {offered})")
        self._tried.append(name)
        try:
            await _METHODS[name](client, username, secret)
        except aiosmtplib.SMTPAuthenticationError as error:
            mechanisms.failed(name, Reply(error.code, error.message))
            self.try_again = error.code >= 500 and name not in self._refused_before and bool(self._next())
            raise
        except aiosmtplib.SMTPException:
            mechanisms.failed(name, None)
            raise
        mechanisms.worked(name)

    def _next(self) -> str | None:
        spent = {*self._tried, *self._mechanisms.refused} if self._tried else set()
        return next((name for name in self._mechanisms.best_first(self._offered) if name not in spent), None)


def _is_unsupported(reply: Reply | None) -> bool:
    """The refusal is of the mechanism itself, and says nothing about the password."""
    if not reply or reply.code < 500:
        return False
    return reply.code in (500, 502, 504) or bool(re.search("mechanism|authentication type", reply.text, re.I))


def how_telling(reply: Reply | None) -> int:
    """Ranks the failures of a login: 2 if the password was judged, 0 if only the mechanism was, or else 1."""
    return 0 if _is_unsupported(reply) else 2 if reply and reply.code in (534, 535) else 1


def without_secret(text: str, user: str | None, secret: str) -> str:
    forms = (f"\0{user}\0{secret}", f"user={user}\1auth=Bearer {secret}\1\1", secret)
    encoded = [base64.b64encode(form.encode()).decode() for form in forms]
    for whole in (*encoded, secret):
        text = text.replace(whole, "[hidden]")
    # A long line is quoted cut short, or in pieces.
    sent = " ".join(encoded)
    return re.sub(r"[A-Za-z0-9+/=]{8,}", lambda word: "[hidden]" if word[0] in sent else word[0], text)
