"""What a worker gets of a message and of its template."""

from typing import NamedTuple
from uuid import UUID

import asyncpg
import msgspec

from mailer.message import Attachment, BadMessage, Content
from mailer.message.template import Template
from mailer.store.database import Database

_NOT_UTF8 = "not UTF-8"  # The entry of `headers` in which `mailer.with_bytes_escaped` lists columns.
_VARS = msgspec.json.Decoder(dict[str, msgspec.Raw])

type Row = asyncpg.Record


class Mail(NamedTuple):
    content: Content
    envelope_from: str | None
    addresses: list[str | None]  # To, Cc and Bcc as they were typed: slot 1 is the first.


async def load(database: Database, token: UUID) -> Row | None:
    """A large message's row of `mailer.content`, unless the attempt is over."""
    rows = await database.fetch("SELECT * FROM mailer.load($1)", token)
    return rows[0] if rows else None


async def load_template(database: Database, token: UUID) -> Row | None:
    """For `template_of`, unless the attempt is over."""
    rows = await database.fetch("SELECT * FROM mailer.load_template($1)", token)
    return rows[0] if rows else None


def template_of(row: Row) -> Template:
    headers = msgspec.json.decode(row["headers"] or "{}")
    return Template(row["text_body"], row["html_body"], headers, _attachments(row))


def values_of(vars: str | None) -> dict[str, str]:
    """Each as `vars->>name` gives it, so that 1.50 is not read as a float and written as 1.5."""
    written = {name: bytes(value) for name, value in _VARS.decode(vars or "{}").items()}
    return {
        name: msgspec.json.decode(value) if value.startswith(b'"') else value.decode()
        for name, value in written.items()
    }


def mail_of(row: Row, template: Template | None) -> Mail:
    """`template` is the one with the row's `template_stamp`. Raises BadMessage."""
    headers = msgspec.json.decode(row["headers"]) if row["headers"] else {}
    if _NOT_UTF8 in headers:
        raise BadMessage(
            f"{headers[_NOT_UTF8]}: a byte has no UTF-8 form: check the application's client_encoding"
        )
    to, cc, bcc = row["to_addrs"] or [], row["cc_addrs"] or [], row["bcc_addrs"] or []
    content = Content(
        from_addr=row["from_addr"],
        reply_to=row["reply_to"],
        to_addrs=[element for element in to if element],
        cc_addrs=[element for element in cc if element],
        subject=row["subject"],
        text_body=row["text_body"],
        html_body=row["html_body"],
        headers=headers,
        attachments=_attachments(row),
        raw=row["raw"],
        message_id=row["message_id_header"],
        date=row["date"],
    )
    if template:
        content = template.fill(content, values_of(row["vars"]))
    return Mail(content, row["envelope_from"], to + cc + bcc)


def is_erased(row: Row) -> bool:
    if row["has_template"]:
        return row["template_stamp"] is None
    return not (row["text_body"] or row["html_body"] or row["files"] or row["raw"])


def _attachments(row: Row) -> list[Attachment]:
    files = map(msgspec.json.decode, row["files"] or ())
    return [
        Attachment(file["filename"], data, file.get("content_type") or None, file.get("content_id") or None)
        for file, data in zip(files, row["file_contents"] or (), strict=True)
    ]
