"""What a worker does besides delivering."""

from typing import NamedTuple
from uuid import UUID

import msgspec

from mailer.store.database import Database
from mailer.store.overview import Presence


class Pruned(NamedTuple):
    erased: int  # Messages that lost their content.
    deleted: int
    more: bool


async def report(database: Database, worker: UUID, state: Presence | None) -> None:
    """None says goodbye."""
    await database.fetch(
        "SELECT mailer.report_worker($1, $2)", worker, state and msgspec.json.encode(state).decode()
    )


async def trade_alerts(database: Database, alerts: str, *, leaving: bool) -> list[str]:
    """Takes a JSON array of alerts, and returns those that this worker is to send."""
    return [row[0] for row in await database.fetch("SELECT mailer.trade_alerts($1, $2)", alerts, leaving)]


async def prune(database: Database, most: int) -> Pruned:
    [row] = await database.fetch("SELECT erased, deleted, more FROM mailer.prune($1)", most)
    return Pruned(*row)
