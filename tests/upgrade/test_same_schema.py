"""Every way to a version gives the same schema and the same rights."""

import contextlib
import re

import pytest

from mailer.store import schema
from mailer.store.migrations import files, migrate
from tests.support.pgbouncer import PgBouncer
from tests.upgrade import later, released
from tests.upgrade.released import GRANTS, OWNER, url_for

UP_TO_DATE = "The schema is up to date.\n"


@pytest.fixture
async def new_database(databases):
    """Makes an empty database, and returns a superuser's URL."""
    async with contextlib.AsyncExitStack() as stack:

        async def make():
            database = await stack.enter_async_context(databases.create(migrated=False))
            await released.create_roles(database.url)
            return database.url

        yield make


@pytest.fixture
def psql(postgres):
    def run(url, script):
        result = released.psql(postgres, url, script, "-vON_ERROR_STOP=1")
        assert result.returncode == 0 and "WARNING" not in result.stderr, result.stderr

    return run


@pytest.mark.parametrize("make_release", [None, later.incompatible], ids=["today", "later"])
async def test_an_install_an_upgrade_and_psql_agree(
    postgres, new_database, psql, workers, migrate_with, schema_of, tmp_path, make_release
):
    release = make_release and make_release(tmp_path / "release")
    installed, installed_by_psql, upgraded, upgraded_by_psql = [await new_database() for _ in range(4)]

    await migrate_with(release, url=url_for(OWNER, installed))
    script = (await workers.command("migrate", "--sql", pythonpath=release, database_url=None)).stdout
    assert script.isascii()  # Whatever psql takes its encoding to be.
    psql(url_for(OWNER, installed_by_psql), script)
    for url in (installed, installed_by_psql):
        for role, rights in GRANTS.items():
            await workers.command(
                "grant", role, *rights, pythonpath=release, database_url=url_for(OWNER, url)
            )

    for url in (upgraded, upgraded_by_psql):
        await released.restore(postgres, url)
    await migrate_with(release, url=url_for(OWNER, upgraded))
    before = schema_of(upgraded_by_psql)
    script = await migrate_with(release, "--sql", url=url_for(OWNER, upgraded_by_psql))
    assert schema_of(upgraded_by_psql) == before
    psql(upgraded_by_psql, script)  # As a superuser, as an administrator would.

    expected = schema_of(installed)
    assert any("security_barrier" in each for each in expected)
    assert any(each.endswith("TO released_sender") for each in expected)
    for url in (installed, installed_by_psql, upgraded, upgraded_by_psql):
        assert schema_of(url) == expected
        assert await migrate_with(release, url=url) == UP_TO_DATE
        assert schema_of(url) == expected


async def test_a_later_release_is_the_same_from_today_through_pgbouncer(
    db, empty_db, migrate_with, schema_of, tmp_path
):
    release = later.incompatible(tmp_path / "release")
    await migrate_with(release, url=empty_db.url)

    async with PgBouncer(db.url, pool_size=2) as pooler:
        await migrate_with(release, url=pooler.url)

    assert schema_of(db.url) == schema_of(empty_db.url)
    assert not any(re.search(r"add_pending|_old\b", each) for each in schema_of(db.url))


async def test_an_upgrade_keeps_each_functions_security_and_settings(old_db):
    query = "SELECT proname, (prosecdef, proconfig) FROM pg_proc WHERE pronamespace = 'mailer'::regnamespace"
    before = dict(await old_db.fetch(query))

    await migrate(old_db.url)

    after = dict(await old_db.fetch(query))
    assert len(before.keys() & after.keys()) > 50
    assert [name for name in before.keys() & after.keys() if before[name] != after[name]] == []
    for name, (is_definer, settings) in after.items():
        assert not is_definer or "search_path=pg_catalog, pg_temp" in settings, name


async def test_code_that_was_changed_by_hand_is_put_back(db, migrate_with, schema_of):
    expected = schema_of(db.url)
    await db.execute("""
        ALTER FUNCTION mailer.claim SECURITY INVOKER;
        CREATE OR REPLACE FUNCTION mailer.trimmed(value text) RETURNS text LANGUAGE sql RETURN value;
        ALTER TYPE mailer.outcome DROP ATTRIBUTE waits;
        ALTER POLICY own_queues ON mailer.outbox USING (true);
        DROP FUNCTION mailer.planned_as_confined CASCADE;
        DROP TRIGGER after_delete ON mailer.outbox""")

    await migrate_with(None)

    assert schema_of(db.url) == expected


async def test_printed_sql_refuses_a_database_that_it_was_not_made_for(
    postgres, old_db, migrate_with, schema_of
):
    upgrade = await migrate_with(None, "--sql", url=old_db.url)
    await migrate(old_db.url)
    expected = schema_of(old_db.url)

    result = released.psql(postgres, old_db.url, upgrade)  # Without ON_ERROR_STOP, it goes on to each step.

    assert result.stderr.count("run `mailer migrate --sql` again") == upgrade.count("\nCOMMIT;")
    assert schema_of(old_db.url) == expected
    assert await migrate_with(None, "--sql", url=old_db.url) == f"-- {UP_TO_DATE}"


def test_each_piece_of_code_is_declared_once_and_no_migration_has_any():
    names = [definition.name for definition in files.code()]
    assert len(names) == len(set(names))
    for migration in files.migrations():
        assert migration.version <= schema.VERSION
        for statement in migration.statements:
            assert statement.split()[1] not in (
                "FUNCTION",
                "PROCEDURE",
                "VIEW",
                "TYPE",
                "TRIGGER",
                "POLICY",
                "OR",
            )


async def test_rights_are_managed_on_all_that_an_install_makes(db):
    made = await db.fetch("""
        SELECT oid::regclass::text FROM pg_class
        WHERE relnamespace = 'mailer'::regnamespace AND relkind NOT IN ('i', 'c')
        UNION ALL SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'mailer'::regnamespace""")

    assert {row[0] for row in made} == {
        row[0] for row in await db.fetch("SELECT name FROM mailer.own_objects")
    }
