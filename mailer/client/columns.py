"""From Python's values to a call of `mailer.enqueue`.

Only their types are checked here, as a driver would turn a wrong one into something else without a word.
What makes a message valid is decided in SQL.
"""

import json
from collections.abc import Buffer, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal, Required, TypedDict
from uuid import UUID


@dataclass(frozen=True, slots=True)
class Attachment:
    filename: str
    content: Buffer = field(repr=False)
    content_type: str | None = None
    content_id: str | None = None  # For an image that the HTML shows as cid:ID.


class Columns(TypedDict, total=False):
    """Those of `mailer.outbox`. A str in place of several addresses is one address."""

    from_addr: Required[str]
    to_addrs: Iterable[str] | None
    cc_addrs: Iterable[str] | None
    bcc_addrs: Iterable[str] | None
    reply_to: str | None
    envelope_from: str | None
    subject: str | None
    text_body: str | None
    html_body: str | None
    headers: Mapping[str, str] | None
    attachments: Iterable[Attachment] | None
    raw: Buffer | None
    queue: str | None
    priority: int | None
    send_at: datetime | None
    expires_at: datetime | None
    idempotency_key: str | None
    if_unsure: Literal["park", "resend"] | None
    tag: str | None
    metadata: Mapping[str, Any] | None
    template: str | None
    vars: Mapping[str, Any] | None


def call(columns: Mapping[str, object], placeholder: str) -> tuple[str, list[object]]:
    """The query and its values. In `placeholder`, {} stands for a value's number, from 1."""
    values: list[object] = []

    def bind(value: object, sql_type: str) -> str:
        values.append(value)
        return f"CAST({placeholder.format(len(values))} AS {sql_type})"

    arguments = []
    for name, value in columns.items():
        if name not in _WRITERS:
            raise TypeError(f"enqueue() got an unexpected keyword argument {name!r}")
        if value is not None:
            arguments.append(f"{name} => {_WRITERS[name](name, value, bind)}")
    return f"SELECT mailer.enqueue({', '.join(arguments)})", values


type _Bind = Callable[[object, str], str]


def _wrong(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _str(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(name, "a str", value)
    return str.__str__(value)  # Of an enum's member, its value.


def _text(name: str, value: object, bind: _Bind) -> str:
    return bind(_str(name, value), "text")


def _addresses(name: str, value: object, bind: _Bind) -> str:
    if isinstance(value, str):
        value = [value] if value else []
    if not isinstance(value, Iterable) or isinstance(value, Mapping | Buffer):
        raise _wrong(name, "a list of str", value)
    return bind([_str(f"each of {name}", each) for each in value], "text[]")


def _bytes(name: str, value: object, bind: _Bind) -> str:
    if not isinstance(value, Buffer):
        raise _wrong(name, "bytes", value)
    return bind(bytes(value), "bytea")


def _integer(name: str, value: object, bind: _Bind) -> str:
    if not isinstance(value, int):
        raise _wrong(name, "an int", value)
    return bind(int(value), "integer")


# These two travel as text, so that no codec that the caller has set on the connection sees them.


def _time(name: str, value: object, bind: _Bind) -> str:
    if not isinstance(value, datetime):
        raise _wrong(name, "a datetime", value)
    if value.utcoffset() is None:
        raise ValueError(f"{name} has no time zone: use an aware datetime, such as datetime.now(UTC)")
    return f"CAST({bind(value.astimezone(UTC).isoformat(), 'text')} AS timestamptz)"


def _json(name: str, value: object, bind: _Bind) -> str:
    if not isinstance(value, Mapping):
        raise _wrong(name, "a dict", value)
    try:
        text = json.dumps(dict(value), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be written as JSON: {error}") from None
    return f"CAST({bind(text, 'text')} AS jsonb)"


def _vars(name: str, value: object, bind: _Bind) -> str:
    if isinstance(value, Mapping):
        value = {
            key: str(each) if isinstance(each, UUID | Decimal | date) else each for key, each in value.items()
        }
    return _json(name, value, bind)


def _attachments(name: str, value: object, bind: _Bind) -> str:
    if not isinstance(value, Iterable):
        raise _wrong(name, "a list of Attachment", value)
    calls = []
    for each in value:
        if not isinstance(each, Attachment):
            raise _wrong(f"each of {name}", "an Attachment", each)
        filename = _text("an attachment's filename", each.filename, bind)
        content = _bytes("an attachment's content", each.content, bind)
        content_type = _text("an attachment's content_type", each.content_type or "", bind)
        content_id = _text("an attachment's content_id", each.content_id or "", bind)
        calls.append(
            f"mailer.attachment({filename}, {content}, nullif({content_type}, ''), nullif({content_id}, ''))"
        )
    # jsonb_build_array takes only 100 arguments.
    return f"to_jsonb(ARRAY[{', '.join(calls)}])" if calls else "NULL"


_WRITERS: dict[str, Callable[[str, object, _Bind], str]] = {
    **dict.fromkeys(Columns.__annotations__, _text),
    **dict.fromkeys(("to_addrs", "cc_addrs", "bcc_addrs"), _addresses),
    **dict.fromkeys(("send_at", "expires_at"), _time),
    **dict.fromkeys(("headers", "metadata"), _json),
    "vars": _vars,
    "attachments": _attachments,
    "raw": _bytes,
    "priority": _integer,
}
