"""What a worker has lately committed, kept in case the database forgets it."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID, uuid4

import msgspec

from mailer.policy.outcome import Outcome

# A longer loss is left to a person, as decisions such as a cancel are lost with it.
_REACH = timedelta(seconds=70)
_MOST_BYTES = 32 * 1024 * 1024  # Compressed.
_BATCH_BYTES = 200_000

_encode_lines = msgspec.json.Encoder().encode_lines


class Record(msgspec.Struct):
    """The SQL type `mailer.record`."""

    outcome: Outcome
    is_mark: bool
    relay: str
    started_at: datetime
    created_at: datetime  # The message's.


class Testimony(NamedTuple):
    batches: Iterator[str]  # Each is a JSON array of records.
    remembers_all: bool
    seen: set[UUID]  # Workers.


class _Page:
    """What was committed after one beat was confirmed, and before the next was."""

    def __init__(self, beat: datetime) -> None:
        self.beat = beat
        self.seen: set[UUID] = set()
        self.packed = bytearray()


class Journal:
    def __init__(self) -> None:
        self.worker = uuid4()
        self._pages: deque[_Page] = deque()
        self._packer = zlib.compressobj(1)  # The last page's.
        self._is_whole = True  # No page has been dropped.
        self._marks: dict[UUID, Record] = {}  # Those that have no outcome yet, by token.

    @property
    def beat(self) -> datetime | None:
        """The last that the database confirmed."""
        return self._pages[-1].beat if self._pages else None

    def checked_in(self, beat: datetime, seen: Iterable[UUID]) -> None:
        if beat != self.beat:
            self._turn_page(beat)
        self._pages[-1].seen.update(seen)

    def committed(self, records: Iterable[Record]) -> None:
        outcomes = []
        for record in records:
            if record.is_mark:
                self._marks[record.outcome.token] = record
            else:
                self._marks.pop(record.outcome.token, None)
                outcomes.append(record)
        if outcomes:
            self._pages[-1].packed += self._packer.compress(_encode_lines(outcomes))

    def is_marked(self, token: UUID) -> bool:
        return token in self._marks

    def since(self, beat: datetime | None) -> Testimony:
        """All that may have been committed after this beat. None stands for the worker's start.

        That includes the end of the page before, from the time when the beat was on its way.
        """
        earlier = sum(beat is not None and page.beat < beat for page in self._pages)
        pages = list(self._pages)[max(earlier - 1, 0) :]
        packed = [bytes(page.packed) for page in pages]
        packed[-1] += self._packer.copy().flush()
        packed.append(zlib.compress(_encode_lines(self._marks.values())))
        seen = {worker for page in pages for worker in page.seen}
        return Testimony(_batches(packed), self._is_whole or earlier > 0, seen)

    def _turn_page(self, beat: datetime) -> None:
        pages = self._pages
        if pages:
            pages[-1].packed += self._packer.flush()
            self._packer = zlib.compressobj(1)
        pages.append(_Page(beat))
        # Even a restart that loses nothing asks for the last two.
        while len(pages) > 2 and (
            beat - pages[1].beat > _REACH or sum(len(page.packed) for page in pages) > _MOST_BYTES
        ):
            pages.popleft()
            self._is_whole = False


def _batches(packed: list[bytes]) -> Iterator[str]:
    for text in map(zlib.decompress, packed):
        start = 0
        while start < len(text):
            end = text.index(b"\n", min(start + _BATCH_BYTES, len(text) - 1))
            yield "[" + text[start:end].decode().replace("\n", ",") + "]"
            start = end + 1
