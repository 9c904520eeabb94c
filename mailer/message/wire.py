"""Bytes as SMTP carries them.

Everything works on a stream of pieces. A large message is composed in a thread, where one call over all of
it would hold the GIL, and so the event loop, and would keep another whole copy in memory.
"""

from collections.abc import Iterable, Iterator

from pybase64 import encodebytes

MAX_LINE = 998  # RFC 5322 §2.1.1
PIECE = 64 * 1024
_CHUNK = 512 * 1024
_BASE64_LINE_INPUT = 57


def slices(data: str | bytes, start: int = 0) -> Iterator[bytes]:
    for offset in range(start, len(data), PIECE):
        piece = data[offset : offset + PIECE]
        yield piece.encode(errors="replace") if isinstance(piece, str) else piece


def with_crlf(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Turn each bare CR or LF into CRLF."""
    after_cr = False
    for piece in pieces:
        if after_cr:
            piece = piece.removeprefix(b"\n")  # The rest of a CRLF that was cut in two.
        after_cr = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield piece.replace(b"\n", b"\r\n")


def is_7bit(data: str | bytes) -> bool:
    """Whether this may travel unencoded: ASCII, with no NUL and no long line (RFC 2045 §2.7)."""
    column = 0
    for piece in slices(data):
        if not piece.isascii() or b"\0" in piece:
            return False
        # Leap to the last line end in reach, not to the next one. The limit leaves room for a stuffed dot.
        line_start = -column
        while (end := piece.rfind(b"\n", max(line_start, 0), line_start + MAX_LINE)) >= 0:
            line_start = end + 1
        column = len(piece) - line_start
        if column >= MAX_LINE:
            return False
    return True


def base64_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        cut = len(data) - len(data) % _BASE64_LINE_INPUT
        rest = data[cut:]
        yield encodebytes(data[:cut]).replace(b"\n", b"\r\n")
    yield encodebytes(rest).replace(b"\n", b"\r\n")


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, as a few large writes. A piece that is large already is not copied."""
    pending: list[bytes] = []
    size = 0
    for piece in pieces:
        if pending and (size >= _CHUNK or len(piece) >= _CHUNK):
            yield b"".join(pending)
            pending, size = [], 0
        pending.append(piece)
        size += len(piece)
    yield b"".join(pending)


def data_chunks(pieces: Iterable[bytes]) -> list[bytes]:
    return list(gathered(_stuffed(pieces)))


def _stuffed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Stuff dots (RFC 5321 §4.5.2), and end the last line."""
    at_line_start = True
    for piece in filter(None, pieces):
        if at_line_start and piece.startswith(b"."):
            yield b"."
        yield piece.replace(b"\n.", b"\n..") if b"." in piece else piece
        at_line_start = piece.endswith(b"\n")
    if not at_line_start:
        yield b"\r\n"
