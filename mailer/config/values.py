"""The kinds of value that settings take, each with the function that reads it from text.

An error's text completes a sentence that starts with the setting's name. It never quotes a URL or a secret.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import UnsetType

from mailer.errors import BadSetting
from mailer.parsing.amounts import parse_count, parse_duration
from mailer.policy.hosts import PROVIDERS
from mailer.policy.rates import parse_rates
lazy from mailer.message.address_list import parse_list
lazy from mailer.message.guard import read_allowed

OVERDUE_SECONDS = 900.0  # The default, which commands also use when no worker runs.

_ON = ("on", "true", "yes", "1", "enabled")
_OFF = ("off", "false", "no", "disabled")
_NONE = ("none", "null", *_OFF)
_NO_LIMIT = (*_NONE, "unlimited")
_QUOTES = ('""', "''", "“”", "‘’")
WHO_KEEPS_QUOTES = "Docker's --env-file and kubectl's --from-env-file keep them as part of the value"


class Reader(NamedTuple):
    """How one kind of value is read, from a variable, a TOML key or an option alike."""

    parse: Callable[[str], object]
    nothing: tuple[str, ...] = ()  # The words that mean None.
    is_text: bool = False  # TOML must give a string: as a number, 1_000 or 0x10 would lose its spelling.
    is_verbatim: bool = False  # Any text can be a password, with quotes round it too.

    def read(self, text: str) -> object:
        text = text.strip()
        if text.lower() in self.nothing:
            return None
        if self.is_verbatim:
            return text
        if is_quoted(text):
            raise ValueError(f"has quotes round its value: remove them. {WHO_KEEPS_QUOTES}")
        # A path is shown in errors, so a key or a TOML file that is given in its place must stop here.
        if self.is_text and re.search("\n|-----BEGIN", text):
            raise ValueError("must be one line. For a file, give its path and not what it holds")
        # After a URL, a comment with an @ in it would name another host.
        if re.search(r"\s#", text):
            raise ValueError("has a # comment in its value: put it on a line of its own")
        return self.parse(text)


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] + text[-1] in _QUOTES


def _seconds_above_zero(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.001:
        raise ValueError("must be more than 0 seconds, and at least 1ms")
    return seconds


def _lease(text: str) -> float:
    if not 0.1 <= (seconds := parse_duration(text)) <= 86400:
        raise ValueError("must be from 0.1 to 86400 seconds")
    return seconds


def _retention(text: str) -> float:
    """Erasing cannot be undone, so what a person may have meant in two ways is refused."""
    if text.lower() in (*_OFF, "never"):
        raise ValueError("must be 0 to erase at once, or none to keep for ever: this could mean either")
    if re.fullmatch(r"[^a-z]+m\W*", text.lower()):
        raise ValueError("must be in min or d, such as 6min or 180d: here m could be minutes or months")
    return parse_duration(text)


def _count(text: str) -> int:
    return parse_count(text, 1, 1_000_000)


def _rates(text: str) -> str:
    if not parse_rates(text):  # Two unset variables leave a comma, which must not remove a stored limit.
        raise ValueError("has no rate in it: write one, such as 30/m, or none")
    return text


def _allowed(text: str) -> str:
    read_allowed(text)
    return text


def _matching(pattern: str, description: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {description}")
        return text

    return parse


def _one_of(*choices: str, synonyms: Mapping[str, tuple[str, ...]] = {}) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() in (choice, *synonyms.get(choice, ())):
                return choice
        raise ValueError(f"must be {', '.join(choices[:-1])} or {choices[-1]}")

    return parse


def _addresses(text: str) -> str:
    try:
        if parse_list(text):
            return text
    except ValueError as error:
        raise ValueError(f"cannot be read: {error}") from None
    raise ValueError("has no address in it")


def _one_address(text: str) -> str:
    if len(parse_list(_addresses(text))) > 1:
        raise ValueError("must be one address")
    return text


def _ascii_address(text: str) -> str:
    if not (spec := parse_list(_one_address(text))[0].spec).isascii():
        raise ValueError("must be ASCII before the @, so that every relay takes it")
    return spec


def _listen(text: str) -> str:
    host_and_port(text)
    return text


def host_and_port(listen: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):([0-9]{1,5})", listen)
    if not found or int(found[2]) > 65535:
        raise ValueError("must be host:port, with the host 127.0.0.1 for this machine, or 0.0.0.0 for all")
    return found[1].strip("[]"), int(found[2])


TEXT = Reader(str, is_text=True)
OPTIONAL_TEXT = Reader(str, _NONE, is_text=True)
LISTEN = Reader(_listen)

Text = Annotated[str, TEXT]
OptionalText = Annotated[str | None, OPTIONAL_TEXT]
Credential = Annotated[str | None, Reader(str, is_text=True, is_verbatim=True)]
HostName = Annotated[str | None, Reader(_matching("[!-~]{1,255}", "a host name"), _NONE, is_text=True)]
Slug = Annotated[str | None, Reader(_matching(r"[\w-]{1,50}", "a monitor's slug"), _NONE, is_text=True)]
Allowed = Annotated[str | None, Reader(_allowed, _NONE, is_text=True)]
AsciiAddress = Annotated[str | None, Reader(_ascii_address, _NONE, is_text=True)]
Address = Annotated[str | None, Reader(_one_address, _NONE, is_text=True)]
Addresses = Annotated[str | None, Reader(_addresses, _NONE, is_text=True)]
Listen = Annotated[str, LISTEN]
OptionalListen = Annotated[str | None, Reader(_listen, _NONE)]

Seconds = Annotated[float, Reader(_seconds_above_zero)]
OptionalSeconds = Annotated[float | None, Reader(_seconds_above_zero)]
SecondsOrZero = Annotated[float, Reader(parse_duration)]
Lease = Annotated[float, Reader(_lease)]
Count = Annotated[int, Reader(_count)]
CountLimit = Annotated[int | None, Reader(_count, _NO_LIMIT)]
Connections = Annotated[int | None, Reader(_count, (*_NONE, "auto"))]

Retention = Annotated[float | UnsetType | None, Reader(_retention, ("none", "null", "unlimited", "forever"))]
StoredCount = Annotated[int | UnsetType | None, Reader(_count, _NO_LIMIT)]
Rates = Annotated[str | UnsetType | None, Reader(_rates, _NO_LIMIT)]

Curve = Annotated[Literal["polynomial", "exponential"], Reader(_one_of("polynomial", "exponential"))]
_LEVELS = {"debug": ("trace",), "warning": ("warn",), "error": ("err", "critical", "fatal")}
Level = Annotated[str, Reader(_one_of("debug", "info", "warning", "error", synonyms=_LEVELS))]
Provider = Annotated[str | None, Reader(_one_of(*PROVIDERS, "auto", "none"), _NONE)]
# `none` is refused: a template prints it for a missing value, which must not turn encryption off.
_TLS = _one_of("starttls", "on", "off", "auto", synonyms={"on": _ON, "off": (*_OFF, "0")})
Tls = Annotated[Literal["starttls", "on", "off"] | None, Reader(_TLS, ("auto",))]


def from_variable(name: str, environ: Mapping[str, str], reader: Reader = OPTIONAL_TEXT) -> str | None:
    """The text of one variable, for what is needed before the other settings are read."""
    try:
        return str(reader.read(environ.get(name, "")) or "") or None
    except ValueError as error:
        raise BadSetting(f"{name} {error}") from None


def read_file(path: str) -> str:
    """A file as an editor or a secret store saves it. Raises ValueError with the cause."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it is not UTF-8") from None


def read_text(path: str) -> str:
    return read_file(path).strip()


def read_secret(name: str, given: str | None, path: str | None) -> tuple[str | None, str]:
    """A secret from the variable `name` or from the file in `name`_FILE, and the variable that gave it."""
    if not path:
        return given, name
    if given:
        raise BadSetting(f"{name} and {name}_FILE are both set: keep one")
    try:
        return read_text(path), f"{name}_FILE"
    except ValueError as error:
        raise BadSetting(f"{name}_FILE: {error}") from None
