"""Completing what programs hand to sendmail. They count on a mail server that knows the machine's users."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mailer.intake.addresses import RECIPIENT_HEADERS, Fields, addresses_of, checked, elements_of, values_of
from mailer.intake.columns import NULL_SENDER, Envelope
from mailer.message import Address, BadMessage, headers, parse_address
from mailer.message.address_list import members, parse_list
from mailer.message.raw import split_message
from mailer.message.text import decoded

# An mbox separator or a byte order mark, and then as many header fields as there are.
_HEAD = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:From +[^\s:].*\n(?=[!-9;-~]+:))?((?:[!-9;-~]+[ \t]*:.*\n?(?:[ \t].*\n?)*+)*+)"
)
_BLANK_LINE = re.compile(rb"^\r?$", re.MULTILINE)
_BCC = re.compile(rb"^(?:resent-)?bcc[ \t]*:", re.MULTILINE | re.IGNORECASE)
# It starts in lower case, so that the `Doe` of `Doe, Jane <jane@example.com>` is not taken for a user.
_LOCAL = re.compile(r"(?:[^<>@]*<)?[a-z_][\w.+$-]*(?P<host>@localhost(?:\.localdomain)?)?>?")
# cron copies a crontab's variables into each mail, and ours can hold passwords.
_OUR_VARIABLE = re.compile(rb"X-Cron-Env: *<MAILER_")


class NoSender(BadMessage):
    pass


class UnknownUser(BadMessage):
    pass


class Request(NamedTuple):
    """What the command line and the settings say."""

    recipients: Sequence[str]
    reads_recipients: bool  # -t
    sender: str | None  # -f
    full_name: str | None  # -F
    default_from: str | None
    local_to: str | None


def complete(raw: bytes, request: Request) -> tuple[bytes, Envelope]:
    """The message, with a real address in place of each local name, and its envelope. Raises BadMessage."""
    fields, body = _split(raw)
    fields = [(name, field) for name, field in fields if not _OUR_VARIABLE.match(field)]
    sender = _envelope_sender(request)
    fields = _with_author(fields, sender, request)

    recipients = [each for argument in request.recipients for each in members(argument, True)]
    recipients = checked(_resolved(recipients, request), "a recipient")
    for name in _recipient_headers(fields):
        elements = elements_of(fields, name)
        if request.local_to and any(map(_LOCAL.fullmatch, elements)):
            resolved = checked(_resolved(elements, request), f"the {name} header")
            fields = _replaced(fields, name, [parse_address(each, True) for each in resolved])
        if request.reads_recipients:
            recipients += checked(_resolved(elements, request), f"the {name} header")
    if not recipients:
        raise BadMessage("no recipient: the message has no address in To, Cc or Bcc")

    sender = sender or parse_address(addresses_of(fields, "From")[0]).spec
    envelope = Envelope(sender, [parse_address(each, True).spec for each in recipients])
    return b"".join([*(field for _, field in fields), body]), envelope


def _split(raw: bytes) -> tuple[Fields, bytes]:
    """As in Postfix, the first line that is no header starts the body: `echo Done | sendmail …` works."""
    head = _HEAD.match(raw)
    assert head
    fields, length = split_message(head[1]) if head[1] else ([], 0)
    body = raw[head.start(1) + length :]
    if body[:1] in (b"", b"\r", b"\n"):
        return fields, body
    blank = _BLANK_LINE.search(body)
    if _BCC.search(body, 0, blank.start() if blank else len(body)):
        raise BadMessage("a line that is not a header comes before Bcc, which every recipient would see")
    return fields, b"\n" + body


def _recipient_headers(fields: Fields) -> list[str]:
    """The To, Cc and Bcc of a message that is being resent have had it already."""
    resent = [f"Resent-{name}" for name in RECIPIENT_HEADERS.values()]
    return resent if any(elements_of(fields, name) for name in resent) else [*RECIPIENT_HEADERS.values()]


def _is_local(element: str, replacement: str | None) -> bool:
    """`root@localhost` is an address all the same, and is kept if there is nothing to put in its place."""
    found = _LOCAL.fullmatch(element.strip())
    return bool(found and (replacement or not found["host"]))


def _envelope_sender(request: Request) -> str | None:
    """None if bounces go to the From header's address, as they do for cronie's `-f root`."""
    if request.sender is None or _is_local(request.sender, request.default_from):
        return None
    if request.sender.strip() in ("", NULL_SENDER):
        return NULL_SENDER
    return parse_address(checked([request.sender], "-f", are_recipients=False)[0]).spec


def _with_author(fields: Fields, sender: str | None, request: Request) -> Fields:
    real = sender if sender not in (None, NULL_SENDER) else request.default_from
    authors = elements_of(fields, "From")
    if authors and not (len(authors) == 1 and _is_local(authors[0], real)):
        return fields
    if not real:
        raise NoSender(
            "no sender: give the message a From with a domain, use -f, or set MAILER_SENDMAIL_FROM"
        )
    address = parse_address(real)
    name = address.name or _display_name(fields) or request.full_name or ""
    return _replaced(fields, "From", [Address(decoded(name), address.spec)])


def _display_name(fields: Fields) -> str:
    """Of `root (Cron Daemon)` or `"(Cron Daemon)" <root>`."""
    found = re.search(r"\(([^()]*)\)|^([^<]*)<", "".join(values_of(fields, "From")))
    return (found[1] or found[2] or "").strip(' \t"()') if found else ""


def _resolved(elements: list[str], request: Request) -> list[str]:
    resolved = []
    for element in elements:
        if not _is_local(element, request.local_to):
            resolved.append(element)
        elif request.local_to:
            resolved += [address.spec for address in parse_list(request.local_to)]
        else:
            raise UnknownUser(
                f"{element[:200]!r} has no domain: give a whole address, or set MAILER_SENDMAIL_LOCAL_TO"
            )
    return resolved


def _replaced(fields: Fields, name: str, addresses: list[Address]) -> Fields:
    field = headers.addresses(name, dict.fromkeys(addresses)).encode()
    return [(name.lower(), field), *(each for each in fields if each[0] != name.lower())]
