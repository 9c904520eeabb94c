"""The steps from a database's schema to this mailer's. `migrate` runs them, or with --sql prints them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mailer.errors import MailerError
from mailer.store import schema
from mailer.store.migrations import changes, files, installed, locks

_CONCURRENT_INDEX = re.compile(r"CREATE (?:UNIQUE )?INDEX CONCURRENTLY (\w+)")

BEGIN = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    "SET LOCAL search_path = pg_catalog, pg_temp",
    "SET LOCAL client_min_messages = warning",
    "SET LOCAL statement_timeout = 0",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
    locks.ONE_AT_A_TIME,
]
OUT_OF_DATE = "55000"  # object_not_in_prerequisite_state


class Step(NamedTuple):
    """One transaction, and what must be done outside it first."""

    name: str
    opening: list[str]  # Begins the transaction, and fails unless the database is as the plan expects.
    outside: list[str]
    statements: list[str]

    def as_script(self) -> str:
        before = [*self.opening, "COMMIT", *self.outside] if self.outside else []
        statements = [*before, *self.opening, *self.statements, "COMMIT"]
        return f"-- {self.name}\n\n" + "".join(f"{statement};\n\n" for statement in statements)


def steps(versions: schema.Versions, code: Mapping[str, installed.Installed]) -> list[Step]:
    versions.require_served()
    if versions.tables > schema.VERSION:  # An older mailer must not put its code back.
        return []
    if not versions.tables:
        return [_install()]
    if versions.tables < schema.BASELINE:
        raise MailerError(
            f"the database has only the first {versions.tables} migrations of mailer 0.1.0: "
            "run that version's `mailer migrate` first"
        )
    found = []
    for migration in files.migrations():
        if migration.version > versions.tables:
            found.append(_change_tables(migration, versions.tables))
            versions = versions._replace(tables=migration.version)
    replacing = changes.statements(files.code(), code)
    if replacing or versions.code < schema.VERSION:
        found.append(_change_code(replacing, versions))
    return found


def _install() -> Step:
    """In one transaction: an outbox that had no triggers yet would take mail and never send it."""
    check = f"""DO $$ BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE 'mailer needs PostgreSQL 14 or later';
    ELSIF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'mailer' AND tablename = 'schema_version') THEN
        RAISE 'the database already has the schema mailer' USING ERRCODE = '{OUT_OF_DATE}';
    END IF;
END $$"""
    tables = [
        statement.replace(" INDEX CONCURRENTLY ", " INDEX ")
        for migration in files.migrations()
        for statement in migration.statements
    ]
    code = changes.statements(files.code(), {})
    statements = ["CREATE SCHEMA IF NOT EXISTS mailer", *tables, *code, *_grant_and_record()]
    return Step(f"schema version {schema.VERSION}", [*BEGIN, check], [], statements)


def _change_tables(migration: files.Migration, after: int) -> Step:
    """Statements that say CONCURRENTLY run first, outside the transaction."""
    outside, checks, inside = [], [], []
    for statement in migration.statements:
        if index := _CONCURRENT_INDEX.match(statement):
            # An interrupted build leaves an index that is not valid.
            outside += [f"DROP INDEX CONCURRENTLY IF EXISTS mailer.{index[1]}", statement]
            checks.append(_require_valid(index[1]))
        elif statement.startswith("DROP INDEX CONCURRENTLY"):
            outside.append(statement)
        else:
            inside.append(statement)
    done = f"INSERT INTO mailer.schema_version (version) VALUES ({migration.version})"
    statements = [*checks, locks.STOP_VACUUM, *locks.WAIT_BRIEFLY, *inside, done]
    return Step(migration.name, _opening(after), outside, statements)


def _change_code(replacing: list[str], versions: schema.Versions) -> Step:
    retires_workers = versions.oldest_served < schema.OLDEST_SERVED
    statements = [
        locks.STOP_VACUUM,
        locks.STOP_CLAIMS,
        *([locks.LET_WORKERS_FINISH] if retires_workers else []),
        *locks.WAIT_BRIEFLY,
        *replacing,
        *_grant_and_record(),
    ]
    opening = _opening(versions.tables, code=versions.code)
    return Step(f"the code of schema version {schema.VERSION}", opening, [], statements)


def _grant_and_record() -> list[str]:
    return [
        "DO $$ BEGIN PERFORM mailer.apply_all_access(); END $$",
        *installed.record(files.code()),
        f"INSERT INTO mailer.schema_version (version, oldest_served) "
        f"VALUES ({schema.VERSION}, {schema.OLDEST_SERVED})\n"
        "ON CONFLICT (version) DO UPDATE SET oldest_served = excluded.oldest_served",
    ]


def _opening(tables: int, *, code: int | None = None) -> list[str]:
    """It also becomes the schema's owner, so that a superuser's upgrade leaves the same owner and rights."""
    differs = f"max(version) <> {tables}"
    if code is not None:
        differs += f" OR max(version) FILTER (WHERE oldest_served IS NOT NULL) > {code}"
    check = f"""DO $$ BEGIN
    PERFORM set_config('role', tableowner, true)
    FROM pg_tables WHERE schemaname = 'mailer' AND tablename = 'schema_version';
    IF (SELECT {differs} FROM mailer.schema_version) THEN
        RAISE 'this SQL was made for a database in another state: run `mailer migrate --sql` again'
            USING ERRCODE = '{OUT_OF_DATE}';
    END IF;
END $$"""
    return [*BEGIN, check]


def _require_valid(index: str) -> str:
    return f"""DO $$ BEGIN
    IF NOT (SELECT indisvalid FROM pg_index WHERE indexrelid = 'mailer.{index}'::regclass) THEN
        RAISE 'the index {index} was not built to its end';
    END IF;
END $$"""
