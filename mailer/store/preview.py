"""Loading a message's content for a person to read, and recording that they did."""

import asyncio
import contextlib

from mailer.message import Attachment, BadMessage
from mailer.message.media_types import OPAQUE, media_type
from mailer.message.preview import CHARACTERS, File, Preview, of_raw
from mailer.message.template import Template
from mailer.store.content import values_of
from mailer.store.database import Database

_MESSAGE = "mailer.outbox o LEFT JOIN mailer.template_version t ON t.version = o.template_version"
_FILES = "jsonb_array_elements(coalesce(t.attachments || o.attachments, t.attachments, o.attachments))"


async def record_opening(database: Database, message: int, person: str) -> bool:
    """Returns whether there is such a message."""
    return bool(await database.value("SELECT mailer.record_opening($1, $2)", message, person))


async def preview(database: Database, message: int) -> Preview | None:
    rows = await database.fetch(
        f"""SELECT raw, mailer.start_of(o.text_body, $2), mailer.start_of(o.html_body, $2),
               ARRAY(SELECT (mailer.start_of(f->>'filename', 1000), mailer.start_of(f->>'content_type', 1000),
                             mailer.start_of(f->>'content_id', 1000), octet_length(f->>'content'))
                     FROM {_FILES} f),
               mailer.pieces_of(t.text_body), mailer.pieces_of(t.html_body), vars::text
           FROM {_MESSAGE} WHERE id = $1""",
        message,
        4 * CHARACTERS + 4,  # Enough to tell that it is too long, even where PostgreSQL counts bytes.
    )
    if not rows:
        return None
    raw, text, html, described, text_pieces, html_pieces, vars = rows[0]
    if raw is not None:
        return await asyncio.to_thread(of_raw, raw)
    if text_pieces or html_pieces:
        text, html = await asyncio.to_thread(_bodies, Template(text_pieces, html_pieces, {}), vars)
    files = [File(name, _kind(name, given), id or "", size) for name, given, id, size in described]
    result = Preview(text, html, files)
    if places := list(result.images_to_load()):
        for place, content in await database.fetch(
            f"""SELECT n - 1, decode(f->>'content', 'base64')
               FROM {_MESSAGE}, {_FILES} WITH ORDINALITY a(f, n)
               WHERE id = $1 AND n - 1 = ANY($2)""",
            message,
            places,
        ):
            files[place].content = content
    return result


def _bodies(template: Template, vars: str | None) -> list[str | None]:
    values = values_of(vars)
    return [body.fill(values).decode() or None for body in (template.text_body, template.html_body)]


def _kind(name: str, given: str | None) -> str:
    with contextlib.suppress(BadMessage):
        return media_type(Attachment(name, b"", given)).kind
    return OPAQUE
