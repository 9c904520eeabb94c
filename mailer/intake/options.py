"""The `X-Mailer-*` headers, with which a finished message sets columns of its row."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from mailer.message.model import BadMessage
from mailer.message.raw import split_message
from mailer.message.text import decoded
from mailer.parsing.amounts import parse_count
from mailer.parsing.times import parse_time


def _time(text: str) -> datetime:
    """Also in the form that a Date header has."""
    with contextlib.suppress(ValueError):
        if (time := parsedate_to_datetime(text)).tzinfo:
            return time
    return parse_time(text, datetime.now(), "future")


_OPTIONS: dict[str, tuple[str, Callable[[str], object]]] = {
    "x-mailer-queue": ("queue", str),
    "x-mailer-idempotency-key": ("idempotency_key", str),
    "x-mailer-tag": ("tag", str),
    "x-mailer-priority": ("priority", lambda text: parse_count(text, -32768, 32767)),
    "x-mailer-expires": ("expires_at", _time),
}


def take_options(raw: bytes, split: tuple[list[tuple[str, bytes]], int] | None = None) -> dict[str, Any]:
    """The columns that these headers set, and as `raw` the message without them. Raises BadMessage.

    `split` is the result of `split_message`, if the caller has it already.
    """
    fields, body_start = split or split_message(raw)
    columns: dict[str, Any] = {}
    for name, field in fields:
        if name not in _OPTIONS:
            continue
        column, read = _OPTIONS[name]
        try:
            if text := decoded(b"".join(field.partition(b":")[2].splitlines()).decode()):
                if column in columns:
                    raise ValueError("it is given twice")
                columns[column] = read(text)
        except ValueError as error:
            raise BadMessage(f"{name.title()}: {error}") from None
    kept = [field for name, field in fields if name not in _OPTIONS]
    return columns | {"raw": raw if len(kept) == len(fields) else b"".join([*kept, raw[body_start:]])}
