"""Filling a template in. The database has cut it into pieces, and has checked that no value is missing."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mailer.message.files import encoded_once
from mailer.message.model import Attachment, BadMessage, Content, EncodedFile

# As `mailer.pieces_of` gives them: a fixed text, then a name or None, and so on.
type Pieces = Sequence[str | None]


class Text:
    """A body, or a header's value."""

    def __init__(self, pieces: Pieces | None, *, is_html: bool = False) -> None:
        pieces = pieces or ()
        self._fixed = [(piece or "").encode() for piece in pieces[::2]]
        self._names = pieces[1::2]
        self._is_html = is_html
        # A list's entry and a small object's header come to about 100 bytes for each piece.
        self.size = sum(map(len, self._fixed)) + 100 * len(pieces)

    def fill(self, values: Mapping[str, str]) -> bytes:
        """In UTF-8."""
        filled = []
        for fixed, name in zip(self._fixed, self._names, strict=True):
            filled.append(fixed)
            if name:
                filled.append((html.escape(values[name]) if self._is_html else values[name]).encode())
        return b"".join(filled)


class Template:
    """One version, with all the work done that does not depend on the values. Its subject is in each row."""

    def __init__(
        self,
        text_body: Pieces | None,
        html_body: Pieces | None,
        headers: Mapping[str, Pieces],
        attachments: Sequence[Attachment] = (),
    ) -> None:
        self.text_body = Text(text_body)
        self.html_body = Text(html_body, is_html=True)
        self._headers = {name: Text(pieces) for name, pieces in headers.items()}
        self._files: list[EncodedFile] = []
        self._problem: str | None = None  # It fails each message, without the files being loaded again.
        try:
            self._files = [encoded_once(each) for each in attachments]
        except BadMessage as error:
            self._problem = str(error)
        texts = [self.text_body, self.html_body, *self._headers.values()]
        kept = (data for file in self._files for data in (*file.pieces, file.invitation or b""))
        self.size = sum(text.size for text in texts) + sum(len(data) + 500 for data in kept)  # In memory.

    def fill(self, own: Content, values: Mapping[str, str]) -> Content:
        """A row's own header replaces the template's of that name. Raises BadMessage."""
        if self._problem:
            raise BadMessage(self._problem)
        replaced = {name.lower() for name in own.headers}
        headers = {
            name: text.fill(values).decode()
            for name, text in self._headers.items()
            if name.lower() not in replaced
        }
        return replace(
            own,
            text_body=self.text_body.fill(values),
            html_body=self.html_body.fill(values),
            headers={**headers, **own.headers},
            shared_files=self._files,
        )
