"""The MIME tree: mixed(alternative(text, related(HTML, inline images), invitation), attachments).

A level with one member is left out. A part is a stream of pieces: its header fields, a blank line, its body.
"""

import html
import re
from binascii import b2a_qp
from codecs import BOM_UTF8
from collections.abc import Iterator
from secrets import token_hex
from urllib.parse import unquote

from mailer.message import headers, wire
from mailer.message.files import encoded
from mailer.message.media_types import CALENDAR_FILE
from mailer.message.model import Content, EncodedFile, MediaType

Part = Iterator[bytes]

_PLAIN = "Content-Type: text/plain; charset=utf-8\r\n"
_HTML = "Content-Type: text/html; charset=utf-8\r\n"
# A cid: URL ends at a space or a bracket, as in CSS and srcset, or else at the quote that ends its attribute.
_CITATIONS = [
    re.compile(rb":(?<=(?i:cid):)<?([^%b]{1,1000})" % ends) for ends in (rb"""\s"'<>()""", rb'"<>', rb"'<>")
]


def body(content: Content) -> Part:
    files = [*content.shared_files, *map(encoded, content.attachments)]
    has_ids = files and any(file.content_id for file in files)
    cited = _cited_ids(content.html_body) if has_ids and content.html_body else ()
    inline, attached = [], []
    invitation = None
    for file in files:
        label = file.label
        if file.invitation is not None and not invitation:
            # Calendars act on the alternative. The file is for other readers, and must not count as a second.
            invitation = _invitation(file.invitation, label)
            label = MediaType(CALENDAR_FILE, {})
        if file.content_id in cited:  # Readers hide an inline part that the HTML does not show.
            inline.append(_attachment(file, label, "inline"))
        else:
            attached.append(_attachment(file, label, "attachment"))

    versions = []
    if content.text_body or not content.html_body:
        versions.append(_text(_PLAIN, content.text_body or ""))
    if content.html_body:
        versions.append(_group('related; type="text/html"', [_text(_HTML, content.html_body), *inline]))
    if invitation:
        versions.append(invitation)
    return _group("mixed", [_group("alternative", versions), *attached])


def _cited_ids(page: str | bytes) -> set[str]:
    data = page.encode(errors="replace") if isinstance(page, str) else page
    ids = set()
    for url in {found[1] for citation in _CITATIONS for found in citation.finditer(data)}:
        written = url.decode(errors="replace").strip()
        ids |= {written, unquote(html.unescape(written)).strip("\"'<>,;")}  # RFC 2392 §2
    return ids - {""}


def _invitation(calendar: bytes, label: MediaType) -> Part:
    unnamed = {key: value for key, value in label.parameters.items() if not key.startswith("name")}
    return _text(headers.content_type(str(MediaType(label.kind, unnamed))), calendar.removeprefix(BOM_UTF8))


def _group(subtype: str, parts: list[Part]) -> Part:
    return parts[0] if len(parts) == 1 else _multipart(subtype, parts)


def _multipart(subtype: str, parts: list[Part]) -> Part:
    boundary = f"=_{token_hex(12)}"  # Unguessable, so no body can hold it and none need be searched.
    yield f'Content-Type: multipart/{subtype};\r\n boundary="{boundary}"\r\n'.encode()
    for part in parts:
        yield f"\r\n--{boundary}\r\n".encode()
        yield from part
    yield f"\r\n--{boundary}--\r\n".encode()


def _text(type_field: str, text: str | bytes) -> Part:
    pieces = wire.with_crlf(wire.slices(text))
    if text.isascii() and wire.is_7bit(text):
        encoding = "7bit"
    elif text.isascii() and len(text) <= wire.PIECE:
        # Base64 is quicker, but spam filters take it for a disguise when the text is all ASCII.
        encoding = "quoted-printable"
        pieces = wire.with_crlf(map(b2a_qp, pieces))
    else:
        encoding = "base64"
        pieces = wire.base64_lines(pieces)
    yield f"{type_field}Content-Transfer-Encoding: {encoding}\r\n\r\n".encode()
    yield from pieces


def _attachment(file: EncodedFile, label: MediaType, disposition: str) -> Part:
    is_named = any(key.startswith("name") for key in label.parameters)
    fields = [
        headers.content_type(str(label), "" if is_named else file.filename),
        f"Content-Transfer-Encoding: {file.encoding}\r\n",
        headers.disposition(disposition, file.filename),
    ]
    if file.content_id:
        fields.append(headers.structured("Content-ID", f"<{file.content_id}>"))
    yield "".join([*fields, "\r\n"]).encode()
    yield from file.pieces
