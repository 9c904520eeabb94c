"""Reading the message that follows DATA. aiosmtpd does that by the line, slowly, and refuses long lines."""

import asyncio
from collections.abc import Awaitable, Callable

from mailer.intake.smtpd.limits import Limits

# Nothing else ends a message. If a dot beside a bare CR or LF did, the text after it could pass for the
# commands of another message ("SMTP smuggling").
_END = b"\r\n.\r\n"


async def read_message(
    reader: asyncio.StreamReader, limits: Limits, room_for_large: Callable[[], Awaitable[object]]
) -> bytes | None:
    """None if it is too large. Even then it is read to its end, where the client expects the reply."""
    data = bytearray(b"\r\n")  # So that the first line starts as every other does.
    is_large = is_too_large = False
    while not data.endswith(_END):
        if is_too_large:
            del data[: -len(_END)]
        elif not is_large and len(data) > limits.large_bytes:
            is_large = True
            await room_for_large()
        try:
            data += await reader.readuntil(b".\r\n")
        except asyncio.LimitOverrunError as overrun:
            data += await reader.readexactly(overrun.consumed)
        is_too_large |= len(data) - len(_END) > limits.message_bytes
    if is_too_large:
        return None
    # Undoes dot-stuffing (RFC 5321 §4.5.2). Python's smtplib also doubles a dot after a bare LF.
    data = data.replace(b"\n..", b"\n.")
    return bytes(memoryview(data)[2:-3])
