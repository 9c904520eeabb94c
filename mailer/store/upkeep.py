"""What a worker does besides delivering."""

from typing import NamedTuple

import msgspec

from mailer.store.database import Database
from mailer.telemetry.alerts import Alert


class Loan(msgspec.Struct):
    """An alert that this worker alone is to send."""

    alert: Alert
    until: str
    taken: bool = False  # By Sentry.


class Pruned(NamedTuple):
    erased: int  # Messages that lost their content.
    deleted: int
    more: bool


async def trade_alerts(
    database: Database,
    new: list[Alert],
    returned: Loan | None,
    seconds: float | None,
    skipped_keys: set[str],
    *,
    leaving: bool,
) -> Loan | None:
    """Hands in new alerts and the last loan. Borrows the next alert for `seconds`, unless that is None."""
    loan = await database.value(
        "SELECT mailer.trade_alerts($1, $2, $3, $4, $5)",
        msgspec.json.encode(new).decode(),
        returned and msgspec.json.encode(returned).decode(),
        seconds,
        list(skipped_keys),
        leaving,
    )
    return msgspec.json.decode(loan, type=Loan) if loan else None


async def prune(database: Database, most: int) -> Pruned:
    [row] = await database.fetch("SELECT erased, deleted, more FROM mailer.prune($1)", most)
    return Pruned(*row)
