"""Bulk actions, which go on when the tab that asked for them is closed."""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime

import structlog

from mailer.store import actions
from mailer.store.database import Database, DatabaseError
from mailer.store.filters import Filter
from mailer.store.selection import Selection

_REMEMBERED = 200
_MOST_IDS = 2_000_000  # In the questions that nobody has answered: about 80 MB.


@dataclass
class Run:
    """A question until it is started."""

    action: str
    wanted: Filter
    selection: Selection
    send_at: datetime | None = None
    examples: list[actions.Standing] = field(default_factory=list)
    resent: actions.Earlier | None = None
    started_at: datetime | None = None
    person: str = ""
    reason: str = ""
    total: int = 0
    covered: int = 0
    changed: int = 0
    running: bool = False
    problem: str | None = None


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs: dict[str, Run] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def get(self, key: str) -> Run | None:
        return self._runs.get(key)

    def newest(self, count: int) -> list[tuple[str, Run]]:
        """Of those that were started, with their keys."""
        return [(key, run) for key, run in reversed(self._runs.items()) if run.started_at][:count]

    def add(self, run: Run) -> str:
        """Returns its key. It forgets the oldest to make room."""
        ids = 0
        for place, (key, other) in enumerate([*reversed(self._runs.items())], 1):
            ids += len(other.selection.ids) + len(other.selection.unsure)
            if not other.running and (place >= _REMEMBERED or (ids > _MOST_IDS and not other.started_at)):
                del self._runs[key]
        self._runs[key := secrets.token_hex(8)] = run
        return key

    async def start(self, run: Run, person: str, reason: str, anyway: bool) -> None:
        """Does nothing if it has been started. Waits a moment, so that a short run shows its result."""
        if run.started_at:
            return
        ids = run.selection.settle(anyway=anyway)
        run.selection.ids, run.selection.unsure = [], []  # A run is remembered for long after it has ended.
        run.started_at, run.person, run.reason = datetime.now(UTC), person, reason
        run.total, run.running = len(ids), True
        task = asyncio.create_task(self._work(run, ids))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task], timeout=0.5)

    async def stop(self) -> None:
        for task in list(self._tasks):
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def _work(self, run: Run, ids: list[int]) -> None:
        try:
            async for batch in actions.apply(
                self._database,
                run.action,
                ids,
                reason=run.reason,
                person=run.person,
                seen_at=run.selection.seen_at,
                left=run.selection.left,
                whom=run.selection.whom,
                send_at=run.send_at,
            ):
                run.covered += batch.covered
                run.changed += len(batch.changed)
        except DatabaseError as error:
            run.problem = error.summary
        finally:
            run.running = False
            structlog.get_logger().info(
                "bulk_action_ended",
                action=run.action,
                selected=run.total,
                changed=run.changed,
                not_reached=run.total - run.covered,
                error=run.problem,
            )
