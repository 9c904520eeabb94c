"""Turning a provider's events or a relay's log into evidence, a chunk at a time."""

import asyncio
import codecs
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar
from uuid import UUID

from mailer.events.exim import EximLog
from mailer.events.logs import Sighting
from mailer.events.matching import match
from mailer.events.postfix import PostfixLog
from mailer.events.providers import PARSERS, Malformed
from mailer.events.providers.fields import decode
from mailer.events.splitting import Lines, Objects, Piece
from mailer.store import candidates, evidence
from mailer.store.candidates import Candidate
from mailer.store.database import Database, DatabaseError
from mailer.store.evidence import Event

_Result = TypeVar("_Result")

_LOGS: dict[str, Callable[[], PostfixLog | EximLog]] = {"postfix": PostfixLog, "exim": EximLog}
FORMATS = [*PARSERS, *_LOGS]

_RETRY_SECONDS = 0.5
_UNPLACED = (None, "ambiguous", "by_recipient")


class Reading:
    """Several files in a row are one log: a message may begin in one and end in the next."""

    def __init__(self, database: Database, format: str, warn: Callable[[str], None]) -> None:
        self.counts = Counter(
            dict.fromkeys(("read", *evidence.Recorded._fields, "ignored", "ambiguous", "malformed"), 0)
        )
        self._database = database
        self._format = format
        self._warn = warn
        self._log = _LOGS[format]() if format in _LOGS else None
        self._parsed_any = False
        self.begin("")

    @property
    def recognised(self) -> bool:
        return self._log.recognised if self._log else self._parsed_any

    def begin(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._splitter = Lines() if self._log else Objects()

    async def feed(self, chunk: bytes) -> None:
        """Returns once all that is complete so far is committed."""
        # PostgreSQL's text cannot hold a NUL.
        await self._take(self._splitter.feed(self._decoder.decode(chunk).replace("\0", "\ufffd")))

    async def end(self) -> None:
        await self._take(self._splitter.end())

    async def _take(self, pieces: Iterable[Piece]) -> None:
        events: list[Event] = []
        sightings: list[Sighting] = []
        for piece in pieces:
            if not (piece.problem or piece.text.strip()):
                continue
            self.counts["read"] += 1
            try:
                if piece.problem:
                    raise Malformed(piece.problem)
                if not self._log:
                    parsed = PARSERS[self._format](decode(piece.text))
                    events += parsed
                    self.counts["ignored"] += not parsed
                    self._parsed_any = True
                elif sighting := self._log.read(piece.text.rstrip()):
                    sightings.append(sighting)
            except ValueError as error:
                self.counts["malformed"] += 1
                self._warn(f"{self._name}, line {piece.line}: {error}")
        events += await self._matched(sightings)
        if events:
            recorded = await self._persist(lambda: evidence.record(self._database, events))
            self.counts.update(recorded._asdict())

    async def _matched(self, sightings: list[Sighting]) -> list[Event]:
        wanted = {s.arrival.message_id for s in sightings if s.arrival.match in _UNPLACED}
        found = await self._persist(lambda: candidates.by_message_id(self._database, wanted))
        events = []
        for sighting in sightings:
            if token := self._place(sighting, found.get(sighting.arrival.message_id, [])):
                events.append(
                    Event(
                        token=token,
                        kind=sighting.kind,
                        source=self._format,
                        recipient=None if sighting.kind == "accepted" else sighting.recipient,
                        at=sighting.at,
                        detail=sighting.detail,
                        no_such_address=sighting.no_such_address,
                    )
                )
        return events

    def _place(self, sighting: Sighting, attempts: list[Candidate]) -> UUID | None:
        arrival = sighting.arrival
        found = arrival.match
        if found in _UNPLACED:
            # A message is counted once, and a later line that names a recipient may yet place it.
            self.counts["ambiguous"] -= found == "ambiguous"
            found = match(sighting, attempts)
            if arrival.match == "by_recipient" or any(a.is_stand_in and a.token == found for a in attempts):
                arrival.match = "by_recipient"
            else:
                arrival.match = found
                if isinstance(found, str):
                    self.counts[found] += 1
        return found if isinstance(found, UUID) else None

    async def _persist(self, query: Callable[[], Awaitable[_Result]]) -> _Result:
        """What a pipe gave cannot be read again, so this waits for as long as the database is away."""
        warned = False
        while True:
            try:
                return await query()
            except DatabaseError as error:
                if error.is_about_the_data or error.sqlstate.startswith(
                    ("42", "3F")
                ):  # Rights, or the schema.
                    raise
                if not warned:
                    self._warn(f"{error.summary}; trying again until it works")
                    warned = True
            await asyncio.sleep(_RETRY_SECONDS)
