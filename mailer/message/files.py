"""An attachment, labelled and encoded."""

from dataclasses import replace

from mailer.message import wire
from mailer.message.media_types import CALENDAR, OPAQUE, media_type
from mailer.message.model import Attachment, EncodedFile, MediaType
from mailer.message.text import one_line


def encoded(attachment: Attachment) -> EncodedFile:
    """For one message: its pieces are encoded as they are read. Raises BadMessage."""
    label, pieces = media_type(attachment), wire.slices(attachment.content)
    # RFC 2045 §6.4 forbids base64 for message/* and multipart/*: those that need it go as plain files.
    if label.kind == "message/rfc822" and wire.is_7bit(attachment.content):
        encoding, pieces = "7bit", wire.with_crlf(pieces)
    else:
        encoding, pieces = "base64", wire.base64_lines(pieces)
        if label.kind.startswith(("message/", "multipart/")):
            label = MediaType(OPAQUE, {})
    content_id = one_line(attachment.content_id or "").strip("<>")
    invitation = attachment.content if label.kind == CALENDAR and "method" in label.parameters else None
    return EncodedFile(attachment.filename, content_id, label, encoding, pieces, invitation)


def encoded_once(attachment: Attachment) -> EncodedFile:
    """For any number of messages, which then share its pieces."""
    file = encoded(attachment)
    return replace(file, pieces=list(wire.gathered(file.pieces)))
