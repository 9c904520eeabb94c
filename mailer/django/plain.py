"""An ordinary message as columns, for the worker to compose.

Django takes several times as long to write MIME as the INSERT takes. Whatever the columns might not say in
the same way, or Django would refuse, is left to Django all the same.
"""

import re
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.utils.functional import Promise

from mailer.client import Attachment
from mailer.message import BadAddress
from mailer.message.address_list import parse_list

_CUSTOMISED = {"message", "mixed_subtype", "alternative_subtype"}
_HEADER_NAME = re.compile(
    r"(?!(from|to|cc|bcc|subject|reply-to|date|return-path|message-id|mime-version)$|content-|resent-|x-mailer-)"
    r"[a-z0-9-]{1,76}"
)
_LONGEST_HEADER = 900
# The worker makes an invitation of a calendar, and has its own rules for a message inside a message.
_FILE_TYPE = re.compile(r"(?!message/|multipart/|text/calendar|application/ics)[a-z]+/[\w.+-]+")


class _NotPlain(Exception):
    pass


def columns(message: EmailMessage) -> dict[str, Any] | None:
    """Its content, or None if it is not ordinary."""
    try:
        _require(type(message) in (EmailMessage, EmailMultiAlternatives))
        _require(_CUSTOMISED.isdisjoint(vars(message)))
        _require(str(message.encoding or settings.DEFAULT_CHARSET).lower() == "utf-8")
        for address in (message.from_email, *message.to, *message.cc):
            _header(address)
        return {
            **_bodies(message),
            "subject": _header(message.subject),
            "reply_to": _reply_to(message),
            "headers": _headers(message) or None,
            "attachments": [_attachment(each) for each in message.attachments],
        }
    except _NotPlain, BadAddress, UnicodeError:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _text(value: object) -> str:
    _require(isinstance(value, str | Promise))
    text = str(value)
    _require(text == value)  # An enum's member can differ, and Django takes now one and now the other.
    _require(b"\0" not in text.encode())  # PostgreSQL's text holds neither a NUL nor a lone surrogate.
    return text


def _header(value: object) -> str:
    text = _text(value)
    _require(text.isprintable() and len(text) <= _LONGEST_HEADER)
    _require("=?" not in text)  # Django passes encoded words on, where the worker would show them as text.
    return text


def _bodies(message: EmailMessage) -> dict[str, str]:
    versions = [(message.body, f"text/{message.content_subtype}"), *getattr(message, "alternatives", ())]
    match [(_text(content), kind) for content, kind in versions]:
        case [(text, "text/plain")] if text:
            return {"text_body": text}
        case [(html, "text/html")] if html:
            return {"html_body": html}
        case [(text, "text/plain"), (html, "text/html")] if html:
            return {"text_body": text, "html_body": html}
    raise _NotPlain


def _reply_to(message: EmailMessage) -> str | None:
    if not message.reply_to:
        return None
    text = ", ".join(map(_header, message.reply_to))
    # It often comes from a form. The worker would fail the message for one that it cannot write.
    _require(all(address.spec.isascii() for address in parse_list(text)))
    return text


def _headers(message: EmailMessage) -> dict[str, str]:
    _require(all(_HEADER_NAME.fullmatch(name.lower()) for name in message.extra_headers))
    headers = {name: _header(value) for name, value in message.extra_headers.items()}
    _require(all(value.isascii() for value in headers.values()))
    return headers


def _attachment(attachment: object) -> Attachment:
    match attachment:
        case (str(filename), bytes(content), str(kind)) if filename and _FILE_TYPE.fullmatch(kind):
            return Attachment(_header(filename), content, kind)
        case (str(filename), str(text), str(kind)) if filename and _FILE_TYPE.fullmatch(kind):
            charset = "; charset=utf-8" if kind.startswith("text/") else ""
            return Attachment(_header(filename), text.encode(), kind + charset)
    raise _NotPlain
