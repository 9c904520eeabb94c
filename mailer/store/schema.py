"""The schema's version, and whether this mailer can work with the one in the database."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from mailer.errors import NoSchema, SchemaTooNew, SchemaTooOld
from mailer.store.database import Database

# migrations/README.md says when to raise each of these.
VERSION = 25  # The schema that this mailer installs.
NEEDED = 25  # The oldest schema that this mailer works with.
OLDEST_SERVED = 24  # The oldest mailer, by its VERSION, that works with the schema that this one installs.

BASELINE = 13  # The first released schema. It has neither `oldest_served` nor the table `migration`.


class Session(Protocol):
    """What reading and changing the schema needs of a connection, whatever its driver."""

    async def execute(self, statements: str, /) -> object: ...

    async def fetch(self, query: str, /) -> Sequence[Any]: ...


class Versions(NamedTuple):
    """Of the database. Both are 0 if it has no schema."""

    version: int
    oldest_served: int

    def require_served(self) -> None:
        if self.oldest_served > VERSION:
            raise SchemaTooNew(
                f"the database has schema version {self.version}, which no longer serves "
                f"this mailer's version {VERSION}: upgrade mailer"
            )


def has_table(name: str) -> str:
    """A condition in SQL. Unlike `to_regclass`, it needs no rights on the schema."""
    return f"EXISTS (SELECT FROM pg_tables WHERE schemaname = 'mailer' AND tablename = '{name}')"


async def read(connection: Session) -> Versions:
    if not await connection.fetch(f"SELECT 1 WHERE {has_table('schema_version')}"):
        return Versions(0, 0)
    rows = await connection.fetch(
        """SELECT version, coalesce((to_jsonb(v)->>'oldest_served')::integer, version)
           FROM mailer.schema_version v ORDER BY version DESC LIMIT 1"""
    )
    return Versions(*rows[0]) if rows else Versions(0, 0)


async def require_usable(database: Database) -> Versions:
    async with database.connection() as connection:
        found = await read(connection)
    found.require_served()
    if found.version < NEEDED:
        has = f"schema version {found.version}" if found.version else "no mailer schema"
        kind = SchemaTooOld if found.version else NoSchema
        raise kind(f"the database has {has}, and version {NEEDED} is needed: run `mailer migrate`")
    return found
