"""An attachment's Content-Type."""

import codecs
import re

from mailer.message import wire
from mailer.message.headers import MAX_VALUE
from mailer.message.model import Attachment, BadMessage, MediaType
from mailer.message.text import one_line

OPAQUE = "application/octet-stream"
CALENDAR = "text/calendar"
CALENDAR_FILE = "application/ics"  # What Google Calendar calls the attached copy of an invitation.

_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`{|}~-]+"
_PARAMETER = re.compile(rf' *; *({_TOKEN})=({_TOKEN}|"[ !#-\[\]-~]*")')
_MEDIA_TYPE = re.compile(rf"({_TOKEN}/{_TOKEN})(?:{_PARAMETER.pattern})*")

_LARGEST_INVITATION = 1024 * 1024  # It is sent twice over. A larger file is a whole calendar.
_FOLD = re.compile(rb"(?:\r\n|\r|\n)[ \t]")
_METHOD = re.compile(rb"[\r\n]METHOD(?:;[^:\r\n]*+)?: *([A-Z0-9-]{1,100})", re.IGNORECASE)

# Not `mimetypes`: its answers vary with the machine and with Python's version.
_BY_EXTENSION = {
    "7z": "application/x-7z-compressed",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "csv": "text/csv",
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "eml": "message/rfc822",
    "epub": "application/epub+zip",
    "gif": "image/gif",
    "gz": "application/gzip",
    "heic": "image/heic",
    "htm": "text/html",
    "html": "text/html",
    "ical": CALENDAR,
    "ics": CALENDAR,
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "json": "application/json",
    "log": "text/plain",
    "m4a": "audio/mp4",
    "md": "text/markdown",
    "mov": "video/quicktime",
    "mp3": "audio/mpeg",
    "mp4": "video/mp4",
    "odp": "application/vnd.oasis.opendocument.presentation",
    "ods": "application/vnd.oasis.opendocument.spreadsheet",
    "odt": "application/vnd.oasis.opendocument.text",
    "pdf": "application/pdf",
    "pkpass": "application/vnd.apple.pkpass",
    "png": "image/png",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "rtf": "application/rtf",
    "svg": "image/svg+xml",
    "tar": "application/x-tar",
    "tif": "image/tiff",
    "tiff": "image/tiff",
    "tsv": "text/tab-separated-values",
    "txt": "text/plain",
    "vcf": "text/vcard",
    "wav": "audio/wav",
    "webp": "image/webp",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "xml": "application/xml",
    "zip": "application/zip",
}


def media_type(attachment: Attachment) -> MediaType:
    """The type that was given, or else a guess from the file name, with what the content itself tells."""
    kind, parameters = _given(attachment.content_type) or (_guess(attachment.filename), {})
    if kind in (CALENDAR, CALENDAR_FILE) and (method := _method(attachment.content)):
        kind, parameters["method"] = CALENDAR, method  # The two must agree (RFC 6047 §2.4).
    if kind.startswith("text/") and "charset" not in parameters and (charset := _charset(attachment.content)):
        parameters["charset"] = charset
    return MediaType(kind, parameters)


def _given(content_type: str | None) -> MediaType | None:
    if not (given := one_line(content_type or "").rstrip("; ")):
        return None
    if len(given) > MAX_VALUE or not (parts := _MEDIA_TYPE.fullmatch(given)):
        raise BadMessage("an attachment's content_type is not a media type such as application/pdf")
    return MediaType(parts[1].lower(), {name.lower(): value for name, value in _PARAMETER.findall(given)})


def _guess(filename: str) -> str:
    _, dot, extension = one_line(filename[:MAX_VALUE]).rpartition(".")
    return _BY_EXTENSION.get(extension.lower(), OPAQUE) if dot else OPAQUE


def _method(calendar: bytes) -> str | None:
    found = len(calendar) <= _LARGEST_INVITATION and _METHOD.search(_FOLD.sub(b"", calendar))
    return found[1].decode().upper() if found else None


def _charset(content: bytes) -> str | None:
    """None unless it is certain. A reader can guess at a file with no label, and believes a wrong one."""
    if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and content[:4] != codecs.BOM_UTF32_LE:
        return "utf-16"
    if b"\0" in content or b"\x1b$" in content:  # Bare UTF-16 and ISO-2022-JP can pass for UTF-8.
        return None
    try:
        for _ in codecs.iterdecode(wire.slices(content), "utf-8"):
            pass
    except UnicodeDecodeError:
        return None
    return "utf-8"
