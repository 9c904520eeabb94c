"""A message that another library finished. It may be signed, so nothing in it is re-encoded or refolded."""

import re
from collections.abc import Mapping
from itertools import chain

from mailer.message import wire
from mailer.message.model import BadMessage, Payload

MAX_HEADER_BYTES = 1024 * 1024  # Ten times what Postfix keeps of one field.

_LINE_END = rb"(?:\r\n|\r|\n)"
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:[^\r\n]*(?:%b[ \t][^\r\n]*)*%b?" % (_LINE_END, _LINE_END))
# What saving to a file may put first: a byte order mark, or an mbox separator.
_SEPARATOR = rb" +[^\s:][^\r\n]{0,998}%b" % _LINE_END  # It follows the word "From".
_FILE_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?(From%b)?" % _SEPARATOR)
_NEXT_MESSAGE = re.compile(rb"From(?<=[\r\n]From)%b[!-9;-~]{1,998}:" % _SEPARATOR)
_HEADER_AFTER_DOUBLED_CR = re.compile(rb"(?<=\r)\r+\n[!-9;-~]+:")  # Windows' text mode makes this of CRLF.
_REMOVED = {"bcc", "resent-bcc", "x-mailer-token"}


def pass_on(
    raw: bytes,
    fields: list[tuple[str, bytes]],
    body_start: int,
    required: Mapping[str, str],
    *,
    eight_bit: bool,
    utf8: bool,
) -> Payload:
    """`required` holds whole fields by lower-case name. Each is put first, unless the message has its own."""
    added = {name: field for name, field in required.items() if name in _REMOVED or not has(fields, name)}
    kept = [field for name, field in fields if name not in _REMOVED and name not in added]
    head = b"".join([*map(str.encode, added.values()), *kept])

    # Apart, or a head that now ends in a bare CR would swallow the LF that is the blank line.
    pieces = chain(wire.with_crlf(wire.slices(head)), wire.with_crlf(wire.slices(raw, body_start)))
    chunks = wire.data_chunks(pieces)
    needs_8bit = not all(chunk.isascii() for chunk in chunks)
    needs_utf8 = not head.isascii()
    if any(b"\0" in chunk for chunk in chunks):
        raise BadMessage("raw holds a NUL byte, which SMTP cannot carry: encode binary parts as base64")
    if needs_8bit and not eight_bit:
        raise BadMessage(
            "raw holds 8-bit bytes and the relay does not offer 8BITMIME: "
            "build the message with quoted-printable or base64, or use a relay that offers it"
        )
    if needs_utf8 and not utf8:
        raise BadMessage(
            "raw has non-ASCII headers and the relay does not offer SMTPUTF8: "
            "build the message with encoded words (RFC 2047), or use a relay that offers it"
        )
    return Payload(chunks, sum(map(len, chunks)), needs_8bit, needs_utf8)


def has(fields: list[tuple[str, bytes]], name: str) -> bool:
    """A field with no value does not count."""
    return any(key == name and field.partition(b":")[2].strip() for key, field in fields)


def split_message(raw: bytes) -> tuple[list[tuple[str, bytes]], int]:
    """The header fields with their lower-case names, and the offset of the blank line after them."""
    prefix = _FILE_PREFIX.match(raw)
    position = prefix.end() if prefix else 0
    fields = []
    while field := _FIELD.match(raw, position, MAX_HEADER_BYTES):
        fields.append((field[1].decode().lower(), field[0]))
        position = field.end()
    if not fields:
        raise BadMessage("raw does not start with a header: it must be a whole message, as in an .eml file")
    if position >= MAX_HEADER_BYTES - wire.MAX_LINE:
        raise BadMessage("raw has more than 1 MB of headers")
    # Readers disagree about where such a header block ends, so a Bcc further down could get through.
    if raw[position : position + 1] not in (b"", b"\r", b"\n"):
        raise BadMessage("raw has a line among its headers that is not a header: a blank line must end them")
    if _HEADER_AFTER_DOUBLED_CR.match(raw, position):
        raise BadMessage("a header ends in CR CR LF, which would put the others in the body: use CRLF or LF")
    if prefix and prefix[1] and _NEXT_MESSAGE.search(raw, position):
        raise BadMessage("raw is an mbox with more than one message: give each message on its own")
    return fields, position
