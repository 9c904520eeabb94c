"""What a database has so far, and the record of its code in `mailer.installed_code`."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mailer.store import schema
from mailer.store.migrations import files
from mailer.store.migrations.definitions import Definition

# How PostgreSQL spells a definition depends on the search_path, which the caller has set.
_CATALOG = """(
    SELECT proname::text, pg_get_functiondef(oid) FROM pg_proc
    WHERE pronamespace = 'mailer'::regnamespace AND prokind IN ('f', 'p')
    UNION ALL
    SELECT relname, format('CREATE VIEW %s AS %s', oid::regclass, pg_get_viewdef(oid)) FROM pg_class
    WHERE relnamespace = 'mailer'::regnamespace AND relkind = 'v'
    UNION ALL
    SELECT relname, format('CREATE TYPE %s AS (%s)', oid::regclass, (
        SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped)) FROM pg_class c
    WHERE relnamespace = 'mailer'::regnamespace AND relkind = 'c'
    UNION ALL
    SELECT relname || '.' || tgname, pg_get_triggerdef(t.oid)
    FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid WHERE relnamespace = 'mailer'::regnamespace
    UNION ALL
    SELECT tablename || '.' || policyname, format(
        'CREATE POLICY %s ON mailer.%s AS %s FOR %s TO %s USING (%s) WITH CHECK (%s)',
        policyname, tablename, permissive, cmd, roles, qual, with_check)
    FROM pg_policies WHERE schemaname = 'mailer'
) catalog (name, sql)"""
_FINGERPRINT = "encode(sha256(convert_to(catalog.sql, 'UTF8')), 'hex')"


class Installed(NamedTuple):
    definition: Definition
    digest: str | None  # Of the definition that it was made from. None if that is not known.


class State(NamedTuple):
    versions: schema.Versions = schema.Versions(0, 0)
    tables: int = 0  # The last numbered file that was applied.
    code: Mapping[str, Installed] = {}
    broken_indexes: Collection[str] = ()  # Left by a concurrent build that was interrupted.


async def read(connection: schema.Session) -> State:
    versions = await schema.read(connection)
    if not versions.version:
        return State()
    tables = versions.version
    if await connection.fetch(f"SELECT 1 WHERE {schema.has_table('migration')}"):
        [(tables,)] = await connection.fetch("SELECT max(version) FROM mailer.migration")
    broken = await connection.fetch(
        """SELECT relname FROM pg_class c JOIN pg_index ON indexrelid = c.oid
           WHERE relnamespace = 'mailer'::regnamespace AND NOT indisvalid"""
    )
    return State(versions, tables, await _code(connection, versions.version), [name for (name,) in broken])


async def _code(connection: schema.Session, version: int) -> dict[str, Installed]:
    """Only mailer's own. What users have added to the schema is never touched."""
    if version <= schema.BASELINE:
        names = ", ".join(f"'{name}'" for name in files.names_in_baseline())
        rows = await connection.fetch(f"SELECT sql, NULL FROM {_CATALOG} WHERE name IN ({names})")
    else:
        rows = await connection.fetch(
            f"""SELECT sql, CASE WHEN fingerprint = {_FINGERPRINT} THEN digest END
                FROM {_CATALOG} JOIN mailer.installed_code USING (name)"""
        )
    found = [Installed(Definition.parse(sql), digest) for sql, digest in rows]
    return {each.definition.name: each for each in sorted(found, key=lambda each: each.definition.name)}


def record(declared: Sequence[Definition]) -> list[str]:
    """Statements that note these as all the code that is installed."""
    rows = ",\n".join(f"    ('{definition.name}', '{definition.digest}')" for definition in declared)
    return [
        "DELETE FROM mailer.installed_code",
        f"INSERT INTO mailer.installed_code\nSELECT name, digest, {_FINGERPRINT} FROM (VALUES\n{rows}\n"
        f") declared (name, digest) JOIN {_CATALOG} USING (name)",
    ]
