"""From Django's EmailMessage to a row of the outbox."""

import copy
from collections.abc import Mapping
from datetime import timedelta
from enum import Enum
from typing import Any, cast

from django.core.mail import EmailMessage

from mailer.client import Columns
from mailer.django import mime, plain
from mailer.intake.options import take_options
from mailer.message import BadMessage


def row_for(message: EmailMessage) -> Columns:
    """Raises BadMessage for a bad X-Mailer header, and Django's own errors for what it would not write.

    Lazy strings are read here, in the caller's language.
    """
    options, others = _split_headers(message.extra_headers)
    message = copy.copy(message)
    message.extra_headers = others
    envelope = _envelope(message)
    # A subclass may add options as it writes the message.
    content = plain.columns(message) or take_options(mime.as_bytes(message))
    return cast(Columns, envelope | options | content)


def _envelope(message: EmailMessage) -> dict[str, Any]:
    """`recipients()` says who gets it, and a subclass may override that to add or withhold some."""
    recipients = [str(each) for each in message.recipients()]
    to = [each for each in map(str, message.to) if each in recipients]
    cc = [each for each in map(str, message.cc) if each in recipients]
    bcc = [each for each in recipients if each not in to and each not in cc]
    return {
        "from_addr": str(message.from_email),
        "to_addrs": to,
        "cc_addrs": cc or None,
        "bcc_addrs": bcc or None,
    }


def _split_headers(headers: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns that the X-Mailer headers set, and the other headers.

    Django never sees the options, so they may be numbers, datetimes or None, and it cannot refold a key.
    """
    fields, others = [], {}
    for name, value in headers.items():
        if not name.lower().startswith("x-mailer-"):
            others[name] = value
        elif value is not None:
            field = f"{name}: {_as_text(value)}"
            if "\r" in field or "\n" in field:
                raise BadMessage(f"{name}: it must not hold a line break")
            fields.append(f"{field}\r\n")
    if not fields:
        return {}, others
    options = take_options("".join(fields).encode())
    if unknown := options.pop("raw"):  # A misspelt key would otherwise be sent on, and protect nothing.
        raise BadMessage(
            f"{unknown.partition(b':')[0].decode()} is not one of X-Mailer-Queue, X-Mailer-Idempotency-Key, "
            "X-Mailer-Tag, X-Mailer-Priority and X-Mailer-Expires"
        )
    return options, others


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    return str(value.value if isinstance(value, Enum) else value)
