"""Limits over all workers. Rate permits themselves are taken with the claim."""

from collections.abc import Mapping
from uuid import UUID

from mailer.store.database import Database


async def refund(database: Database, relay: str, unused: Mapping[str, int]) -> None:
    """`unused` is recipients, by queue."""
    await database.fetch("SELECT mailer.refund($1, $2, $3)", relay, list(unused), list(unused.values()))


async def share_connections(
    database: Database, relay: str, worker: UUID, *, in_use: int, wanted: int, lease: float
) -> int:
    query = "SELECT mailer.share_connections($1, $2, $3, $4, $5)"
    return int(await database.value(query, relay, worker, in_use, wanted, lease))
