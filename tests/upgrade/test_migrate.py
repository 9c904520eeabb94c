"""`mailer migrate` beside other sessions, and when it is interrupted."""

import asyncio
import signal

import pytest

from mailer.errors import MailerError
from mailer.store.migrations import migrate
from tests.support.database import Database, enqueue
from tests.support.waiting import eventually
from tests.upgrade import later, released

READ = "SELECT FROM mailer.messages WHERE id = 1"
INSERT = "SELECT mailer.enqueue('hi@shop.example', '{ann@example.com}', text_body => 'Hi', tag => 'busy')"
VERSIONS = "SELECT array_agg((version, oldest_served) ORDER BY version) FROM mailer.schema_version"
BLOCKED = """SELECT count(*) FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'mailer'
                 AND wait_event_type = 'Lock'"""


async def test_installing_from_several_places_at_once(empty_db, db):
    await asyncio.gather(*(migrate(empty_db.url) for _ in range(4)))

    assert await empty_db.fetchval(VERSIONS) == await db.fetchval(VERSIONS)


async def test_building_an_index_from_several_places_at_once(db, migrate_with, tmp_path):
    release = later.compatible(tmp_path / "release")

    printed = "".join(await asyncio.gather(*(migrate_with(release) for _ in range(3))))

    assert [printed.count(step) for step in ("_column.sql", "_index.sql", "the code")] == [1, 1, 1]


async def test_no_superuser_or_extension_is_needed(empty_db, relay, workers):
    await released.create_roles(empty_db.url)
    refused = await workers.command("migrate", database_url=released.url_for("released_shop", empty_db.url))
    assert "CREATE on the database" in refused.stderr
    url = released.url_for(released.OWNER, empty_db.url)

    await migrate(url)
    async with Database(url) as owner:
        await owner.enqueue()
    await workers.drain(relay, database_url=url)

    assert relay.copies == {"ann@example.com": 1}
    assert await empty_db.fetchval("SELECT array_agg(extname) FROM pg_extension") == ["plpgsql"]


async def test_a_fix_to_a_function_and_a_worker_both_go_on_during_a_dump(
    db, relay, workers, migrate_with, tmp_path
):
    release = later.Release(tmp_path / "release")
    release.edit("migrations/code/*.sql", "no sender: set", "no sender: please set")
    await db.enqueue()
    tables = await db.fetchval(
        "SELECT string_agg('mailer.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'mailer'"
    )

    # The snapshot and the locks that pg_dump holds, and those of somebody who reads a view.
    async with db.connect() as dump, dump.transaction(isolation="repeatable_read", readonly=True):
        await dump.execute(f"LOCK TABLE {tables} IN ACCESS SHARE MODE; SELECT FROM mailer.messages")
        assert "Applied the code" in await migrate_with(release)
        await workers.drain(relay)

    assert relay.copies == {"ann@example.com": 1}
    with pytest.raises(Exception, match="please set"):
        await db.enqueue(from_addr="")


async def test_it_lets_inserts_through_while_it_waits_for_a_long_transaction(old_db, workers):
    async with old_db.connect() as application, application.transaction():
        await enqueue(application)
        migrating = workers.spawn("migrate", database_url=old_db.url)
        await eventually(lambda: old_db.fetchval(BLOCKED))
        await old_db.enqueue()
        await eventually(lambda: "Waiting: other transactions" in migrating.stderr)
        assert migrating.exit_code is None

    assert await migrating.wait() == 0


async def test_when_it_gives_up_the_previous_version_still_works(old_db):
    async with old_db.connect() as application, application.transaction():
        await application.execute("SELECT FROM mailer.messages")
        with pytest.raises(MailerError, match=r"gave up waiting.*`mailer migrate` again"):
            await migrate(old_db.url, patience=0)

    # This is what 0.1.0 asks before it starts.
    assert await old_db.fetchval("SELECT max(version) FROM mailer.schema_version") == 13
    assert await old_db.status(await old_db.enqueue()) == "queued"


@pytest.mark.parametrize(
    "statements",
    [(READ, INSERT), (INSERT, READ), ("SELECT FROM mailer.suppressions", INSERT)],
    ids=["read, insert", "insert, read", "suppressions, insert"],
)
async def test_it_gets_past_applications_that_are_always_in_a_transaction(old_db, statements):
    done, commits = asyncio.Event(), []

    async def application():
        async with old_db.connect() as connection:
            while not done.is_set():
                async with connection.transaction():
                    await connection.execute(statements[0])
                    await asyncio.sleep(0.02)
                    await connection.execute(statements[1])
                commits.append(True)

    async with asyncio.TaskGroup() as group:
        for _ in range(8):
            group.create_task(application())
        await eventually(lambda: len(commits) > 16)
        await migrate(old_db.url, patience=20)
        done.set()

    assert await old_db.fetchval("SELECT count(*) FROM mailer.messages WHERE tag = 'busy'") == len(commits)


async def test_it_gives_way_in_a_deadlock_with_an_application(old_db, workers):
    async with old_db.connect() as application, application.transaction():
        await application.execute("SELECT FROM mailer.messages")
        migrating = workers.spawn("migrate", database_url=old_db.url)
        await eventually(lambda: old_db.fetchval(BLOCKED))
        id = await enqueue(application)

    assert await migrating.wait() == 0
    assert await old_db.status(id) == "queued"


@pytest.mark.parametrize(
    ("holding_up", "how", "done"),
    [
        ("SELECT FROM mailer.outbox", signal.SIGINT, 0),
        ("SELECT pg_current_snapshot()", signal.SIGKILL, 1),  # An index build waits for older snapshots.
        ("SELECT pg_current_snapshot()", "the server's process", 1),
        ("SELECT pg_advisory_xact_lock(1)", signal.SIGKILL, 2),
    ],
    ids=["a table", "an index", "an index left invalid", "the code"],
)
async def test_an_interrupted_upgrade_can_be_run_again(
    db, empty_db, relay, workers, migrate_with, schema_of, tmp_path, holding_up, how, done
):
    release = later.incompatible(tmp_path / "release")
    await migrate_with(release, url=empty_db.url)
    # This holds it up at its very end, when it has replaced all the code.
    await db.execute("""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER stall AFTER INSERT ON mailer.installed_code EXECUTE FUNCTION stall()""")
    isolation = "repeatable_read" if "snapshot" in holding_up else "read_committed"

    async with db.connect() as other, other.transaction(isolation=isolation):
        await other.execute(holding_up)
        migrating = workers.spawn("migrate", pythonpath=release)
        await eventually(lambda: db.fetchval(BLOCKED))
        if isinstance(how, str):
            await db.fetch(BLOCKED.replace("count(*)", "pg_terminate_backend(pid)"))
        else:
            migrating.signal(how)
        assert await migrating.wait() != 0
    assert migrating.stdout.count("Applied") == done and "Traceback" not in migrating.stderr

    await db.execute("DROP FUNCTION stall CASCADE")
    await db.enqueue()
    await workers.drain(relay)  # Today's worker is still served.
    assert relay.copies == {"ann@example.com": 1}
    await migrate_with(release)
    assert schema_of(db.url) == schema_of(empty_db.url)
    assert await db.fetchval("SELECT bool_and(indisvalid) FROM pg_index")


async def test_it_drops_nothing_that_a_users_view_rests_on(db, workers, tmp_path):
    release = later.compatible(tmp_path / "release")
    await db.execute("CREATE VIEW ours AS SELECT mailer.queues_of(current_user) IS NULL")

    migrating = await workers.command("migrate", pythonpath=release)

    assert migrating.exit_code == 1
    assert "view public.ours depends on" in migrating.stderr
    assert await db.fetchval("TABLE ours")


async def test_an_older_mailer_leaves_a_later_schema_alone(db, migrate_with, schema_of, tmp_path):
    await migrate_with(later.compatible(tmp_path / "release"))
    expected = schema_of(db.url)

    await migrate_with(None)

    assert schema_of(db.url) == expected


async def test_half_of_the_first_releases_migrations_are_named_as_the_cause(old_db, workers):
    await old_db.execute("DELETE FROM mailer.schema_version WHERE version > 7")

    migrating = await workers.command("migrate", database_url=old_db.url)

    assert migrating.exit_code == 1
    assert "only the first 7 migrations of mailer 0.1.0" in migrating.stderr


async def test_tables_without_their_version_are_named_as_the_cause(db, workers):
    await db.execute("DELETE FROM mailer.schema_version")  # As after pg_dump --schema-only.

    migrating = await workers.command("migrate")

    assert migrating.exit_code == 1
    assert "a dump without data" in migrating.stderr
