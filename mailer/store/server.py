"""What PostgreSQL says about itself."""

from typing import NamedTuple

from mailer.store.database import Database


class Server(NamedTuple):
    version: str
    major: int
    fsync: bool
    read_only: bool


async def describe(database: Database) -> Server:
    (row,) = await database.fetch(
        """
        SELECT split_part(current_setting('server_version'), ' ', 1),
            current_setting('server_version_num')::integer / 10000,
            current_setting('fsync')::boolean, current_setting('transaction_read_only')::boolean
        """
    )
    return Server(*row)


async def unreadable_identity(database: Database) -> list[str]:
    """The facts that would show a restore or a failover, and that this server refuses to tell."""
    return list(await database.value("SELECT unreadable FROM mailer.compare_identity()"))
