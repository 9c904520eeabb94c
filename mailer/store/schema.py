"""The schema's version, and whether this mailer can work with the one in the database."""

from typing import NamedTuple

from mailer.errors import SchemaTooNew, SchemaTooOld
from mailer.store.database import Connection, Database

# migrations/README.md says when to raise each of these.
VERSION = 14  # The schema that this mailer installs.
NEEDED = 14  # The oldest schema that this mailer works with.
OLDEST_SERVED = 14  # The oldest mailer, by its VERSION, that works with the schema that this one installs.

BASELINE = 13  # The first released schema. It has no column `oldest_served`, and serves only itself.


class Versions(NamedTuple):
    """Of the database. All are 0 if it has no schema."""

    tables: int  # It is ahead of `code` in the middle of an upgrade.
    code: int
    oldest_served: int

    def require_served(self) -> None:
        if self.oldest_served > VERSION:
            raise SchemaTooNew(
                f"the database has schema version {self.code}, which no longer serves "
                f"this mailer's version {VERSION}: upgrade mailer"
            )


async def read(connection: Connection) -> Versions:
    if not await connection.fetchval(
        "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'mailer' AND tablename = 'schema_version')"
    ):
        return Versions(0, 0, 0)
    row = await connection.fetchrow(
        f"""SELECT coalesce(max(version), 0), coalesce(max(version) FILTER (WHERE served IS NOT NULL), 0),
                coalesce(max(served), 0)
            FROM mailer.schema_version v, coalesce((to_jsonb(v)->>'oldest_served')::integer,
                CASE WHEN version <= {BASELINE} THEN version END) served"""
    )
    assert row
    return Versions(*row)


async def require_usable(database: Database) -> Versions:
    async with database.connection() as connection:
        found = await read(connection)
    found.require_served()
    if found.code < NEEDED:
        has = f"schema version {found.code}" if found.code else "no mailer schema"
        raise SchemaTooOld(f"the database has {has}, and version {NEEDED} is needed: run `mailer migrate`")
    return found
