"""The group commit: every connection's outcomes, marks and lease renewals go through one writer, in order.

Order is what bounds doubt: a connection's mark never commits before its previous outcome.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import NamedTuple
from uuid import UUID

import structlog

from mailer.policy.journal import Journal, Record
from mailer.policy.outcome import Lease, Outcome
from mailer.policy.stagger import Stagger
from mailer.store import outcomes
from mailer.store.claims import Claim
from mailer.store.database import Database, DatabaseError
from mailer.worker.outage import Outage

log = structlog.get_logger()

_BATCH_RECIPIENTS = 2000  # Keeps a commit far below the query timeout.
_BUSY_RETRY = 0.05
_BUSY_MARK_PATIENCE = 1.0  # A connection stands still while its mark waits for somebody's lock.
_REJECTED_RETRY = 5.0
# If checking in takes longer, the worker's connections may lead to different servers, as after a failover.
_CHECK_IN_PATIENCE = 3.0


class _Write(NamedTuple):
    outcome: Outcome
    confirmed: asyncio.Future[bool] | None = None  # Set for a mark.
    asked_at: float = 0.0


@dataclass(slots=True)
class _Held:
    """A claim that is this worker's, until its outcome is written."""

    until: float  # When its lease ends at the earliest. Once it is lost, 0 for good.
    relay: str
    started_at: datetime
    created_at: datetime

    def extend(self, until: float) -> None:
        self.until = self.until and until


class GroupCommit:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        lease: float,
        outage: Outage,
        on_change: Callable[[], None],
        reconnect: Callable[[], None],
    ) -> None:
        self._database = database
        self.journal = journal
        self.lease_seconds = lease
        self.outage = outage
        self._on_change = on_change
        self._reconnect = reconnect
        self._refused_since: float | None = None
        self._leases: dict[UUID, _Held] = {}  # By token.
        self._marks: dict[UUID, asyncio.Future[bool]] = {}
        self._writes: deque[_Write] = deque()
        self._renewals: list[UUID] = []
        self._stagger = Stagger()
        self._work = asyncio.Event()
        self.empty = asyncio.Event()  # Nothing is claimed, and nothing is left to write.
        self.empty.set()

    def __len__(self) -> int:
        return len(self._leases)

    def keep(self, claims: Iterable[Claim], relay: str, asked_at: float) -> None:
        now = datetime.now(UTC)
        for claim in claims:
            self._leases[claim.token] = _Held(asked_at + self.lease_seconds, relay, now, claim.created_at)
            self.empty.clear()

    def is_leased(self, token: UUID) -> bool:
        return monotonic() < self._leases[token].until

    def give_up_unmarked(self) -> None:
        """From now on, no dot leaves for a claim in hand unless the journal has its mark."""
        for token, held in self._leases.items():
            if not self.journal.is_marked(token):
                held.until = 0.0
        self._refuse_late_marks()

    def record(self, outcome: Outcome) -> None:
        """It stays in memory, and its lease is renewed, until it is written."""
        self._push(_Write(outcome))

    def give_back(self, claim: Lease) -> None:
        self.record(Outcome(claim.id, claim.token))

    async def mark(self, if_unanswered: Outcome) -> bool:
        """True once the mark is durable."""
        if not self._leases[if_unanswered.token].until:
            return False
        confirmed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._marks[if_unanswered.token] = confirmed
        self._push(_Write(if_unanswered, confirmed, monotonic()))
        try:
            return await confirmed
        finally:
            del self._marks[if_unanswered.token]

    async def renew_leases(self) -> None:
        while True:
            await asyncio.sleep(self.lease_seconds / 6)
            soon = monotonic() + self.lease_seconds * 2 / 3
            self._renewals = [token for token, held in self._leases.items() if 0 < held.until < soon]
            self._work.set()
            self._refuse_late_marks()

    async def write(self) -> None:
        apart = 0  # How many to write one by one, to find one that the database rejects.
        while True:
            while not self._writes and not self._renewals:
                self._work.clear()
                await self._work.wait()
                self.outage.turned_at = monotonic()
            batch = self._take(1 if apart else _BATCH_RECIPIENTS)
            try:
                await self._commit(batch)
            except DatabaseError as error:
                if error.is_about_the_data and len(batch) == 1:
                    log.error("write_rejected", id=batch[0].outcome.id, sqlstate=error.sqlstate)
                    self.outage.rejected(error)
                    self._again(batch[0], _REJECTED_RETRY)
                else:
                    self._writes.extendleft(reversed(batch))
                    apart = len(batch) + 1 if error.is_about_the_data else 0
                    await self.outage.wait(error)
            else:
                self.outage.over()
            apart = max(apart - 1, 0)

    def _refuse_late_marks(self) -> None:
        for token, confirmed in self._marks.items():
            if not self.is_leased(token) and not confirmed.done():
                confirmed.set_result(False)

    def _push(self, write: _Write) -> None:
        self._writes.append(write)
        self._work.set()

    def _take(self, room: int) -> list[_Write]:
        batch = []
        marks = self._stagger.most
        while self._writes and room > 0 and marks:
            write = self._writes.popleft()
            if not (write.confirmed and write.confirmed.done()):
                batch.append(write)
                marks -= write.confirmed is not None
                room -= len(write.outcome.slots) or 1
        return batch

    async def _commit(self, batch: list[_Write]) -> None:
        writing = {write.outcome.token for write in batch}
        renewals = [token for token in self._renewals if token in self._leases and token not in writing]
        self._renewals = []
        marks = [write.outcome for write in batch if write.confirmed]
        began = monotonic()
        lease_ends = began + self.lease_seconds
        busy, lost, must_check_in = await outcomes.exchange(
            self._database,
            [write.outcome for write in batch if not write.confirmed],
            marks,
            renewals,
            self.lease_seconds,
            self.journal.worker,
            self.journal.beat,
        )
        self._refused_since = (self._refused_since or began) if must_check_in else None
        if self._refused_since and began - self._refused_since > _CHECK_IN_PATIENCE:
            self._refused_since = None
            self._reconnect()
        self._stagger.committed(len(marks), began, monotonic())
        for token in renewals:
            if token not in busy:
                self._leases[token].extend(0.0 if token in lost else lease_ends)

        requeued, records = False, []
        for write in batch:
            token = write.outcome.token
            if token in busy:
                self._again(write, _BUSY_RETRY)
                continue
            held = self._leases[token]
            if write.confirmed is None:
                del self._leases[token]
                requeued = requeued or write.outcome.outcome != "sent"
            elif write.confirmed.done():
                continue
            else:
                held.extend(0.0 if token in lost else lease_ends)
                write.confirmed.set_result(token not in lost)
            if token not in lost:
                is_mark = write.confirmed is not None
                records.append(Record(write.outcome, is_mark, held.relay, held.started_at, held.created_at))
        self.journal.committed(records)
        if not self._leases:
            self.empty.set()
        if requeued or not self._leases:
            self._on_change()

    def _again(self, write: _Write, delay: float) -> None:
        if write.confirmed and monotonic() + delay > write.asked_at + _BUSY_MARK_PATIENCE:
            if not write.confirmed.done():
                write.confirmed.set_result(False)
        else:
            asyncio.get_running_loop().call_later(delay, self._push, write)
