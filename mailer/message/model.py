"""What goes into the composer, and what comes out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple


class BadMessage(ValueError):
    """The row cannot be sent. The text names the cause, and never quotes an address or a body."""


class BadAddress(BadMessage):
    """The text is not exactly one usable address."""


@dataclass(frozen=True, slots=True)
class Address:
    name: str
    spec: str  # As on the wire. The domain is lower-case ASCII; a non-ASCII local part needs SMTPUTF8.


@dataclass(slots=True)
class Attachment:
    filename: str
    content: bytes = field(repr=False)
    content_type: str | None = None
    content_id: str | None = None


class MediaType(NamedTuple):
    kind: str  # Such as "text/plain", in lower case.
    parameters: dict[str, str]  # By lower-case name. A value keeps its quotes.

    def __str__(self) -> str:
        return "; ".join([self.kind, *map("=".join, self.parameters.items())])


@dataclass(slots=True, repr=False)
class EncodedFile:
    filename: str
    content_id: str  # Without its angle brackets. It may be empty.
    label: MediaType
    encoding: str
    pieces: Iterable[bytes]
    invitation: bytes | None  # Its content, if it is one.


@dataclass(slots=True, repr=False)
class Content:
    """One outbox row. None or empty means unset."""

    from_addr: str
    reply_to: str | None
    to_addrs: Sequence[str]
    cc_addrs: Sequence[str]
    subject: str | None
    text_body: str | bytes | None  # Bytes are UTF-8.
    html_body: str | bytes | None
    headers: Mapping[str, str]
    attachments: Sequence[Attachment]
    raw: bytes | None
    message_id: str  # With its angle brackets. It overrides a Message-ID in `headers`, but not one in `raw`.
    date: datetime
    shared_files: Sequence[EncodedFile] = ()  # Its template's. They come before `attachments`.


@dataclass(slots=True)
class Payload:
    """A message ready for DATA: CRLF line ends, dot-stuffed, without the final dot."""

    chunks: list[bytes] = field(repr=False)
    size: int
    needs_8bit: bool
    needs_utf8: bool
