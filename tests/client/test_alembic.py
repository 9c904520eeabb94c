"""Real Alembic projects, from Alembic's own templates."""

import asyncio
import sys

import pytest

from mailer.store import schema
from tests.client.recipes import recipes, run
from tests.support.database import Database
from tests.support.pgbouncer import PgBouncer
from tests.support.waiting import eventually
from tests.upgrade import released

DRIVERS = ["psycopg", "asyncpg", "psycopg2", "pg8000"]
VERSION = "SELECT max(version) FROM mailer.schema_version"
SETTINGS = """SELECT current_user::text, current_setting('search_path') AS path,
    current_setting('lock_timeout') AS locks, current_setting('statement_timeout') AS statements,
    current_setting('idle_in_transaction_session_timeout') AS idle"""
MAIL = "SELECT mailer.enqueue('hi@shop.example', '{migrated@example.com}', 'Hi', 'Hello')"


class Project:
    def __init__(self, directory):
        self._directory = directory
        self._revisions = 0

    async def create(self, driver, url):
        await self.alembic("init", "--template", "async" if driver == "asyncpg" else "generic", "versions")
        url = url.replace("postgresql", f"postgresql+{driver}", 1)
        self.edit("alembic.ini", "driver://user:pass@localhost/dbname", url)

    def edit(self, name, old, new):
        text = (self._directory / name).read_text()
        assert old in text
        (self._directory / name).write_text(text.replace(old, new))

    def add(self, code):
        previous = str(self._revisions) if self._revisions else None
        self._revisions += 1
        (self._directory / "versions" / "versions" / f"{self._revisions}.py").write_text(
            f"{code}\nrevision, down_revision = '{self._revisions}', {previous!r}\n"
        )

    def add_sql(self, *statements):
        self.add(
            "from alembic import op\ndef upgrade():\n"
            + "".join(f"    op.execute({s!r})\n" for s in statements)
        )

    def add_step(self):
        self.add(*recipes()["Alembic"])

    async def alembic(self, *arguments, **options):
        return await run(sys.executable, "-m", "alembic", *arguments, cwd=self._directory, **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_it_installs_and_leaves_the_session_as_it_was(
    driver, project, empty_db, db, schema_of, relay, workers
):
    await project.create(driver, empty_db.url)
    project.add_sql("SET statement_timeout = '77s'", f"CREATE TABLE before AS {SETTINGS}")
    project.add_step()
    project.add_sql(f"CREATE TABLE after AS {SETTINGS}", MAIL)
    project.add_step()

    result = await project.alembic("upgrade", "head")
    await workers.drain(relay, database_url=empty_db.url)

    assert result.stderr.count(f"Applied schema version {schema.VERSION}") == 1
    assert "Traceback" not in result.stderr
    assert relay.copies == {"migrated@example.com": 1}
    assert await empty_db.fetch("TABLE public.after") == await empty_db.fetch("TABLE public.before")
    await empty_db.execute("DROP TABLE before, after, alembic_version")
    assert schema_of(empty_db.url) == schema_of(db.url)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_it_upgrades_the_released_schema_past_its_own_and_other_transactions(
    driver, project, old_db, empty_db, relay, workers
):
    await project.create(driver, empty_db.url)
    project.add_sql(MAIL)  # Its lock on the outbox is still held when the step begins.
    project.add_step()
    project.add_sql(f"CREATE TABLE after AS {SETTINGS}")
    waiting = "SELECT array_agg(pid) FROM pg_locks WHERE NOT granted"

    async with old_db.connect() as other, other.transaction():
        await other.execute("LOCK mailer.pending IN ROW EXCLUSIVE MODE")
        upgrading = asyncio.create_task(project.alembic("upgrade", "head"))
        first = await eventually(lambda: empty_db.fetchval(waiting))

        async def tries_again():
            return await empty_db.fetchval(waiting) not in (None, first)

        await eventually(tries_again)
    assert "Waiting: " in (await upgrading).stderr
    workers.start(relay, database_url=empty_db.url)

    await eventually(lambda: relay.copies.get("migrated@example.com"), 1)
    assert await old_db.fetchval(VERSION) == schema.VERSION
    assert await old_db.fetchval("SELECT bool_and(indisvalid) FROM pg_index")
    assert await empty_db.fetch("TABLE public.after") == await empty_db.fetch(SETTINGS)


async def test_it_takes_the_callers_role_and_nothing_from_the_engines_pool(project, empty_db):
    await released.create_roles(empty_db.url)
    await project.create("psycopg", empty_db.url)
    project.edit("versions/env.py", "poolclass=pool.NullPool", "pool_size=1, max_overflow=0")
    project.add_sql(f"GRANT ALL ON alembic_version TO {released.OWNER}", f"SET ROLE {released.OWNER}")
    project.add_step()

    await project.alembic("upgrade", "head")

    assert (
        await empty_db.fetchval("SELECT tableowner FROM pg_tables WHERE tablename = 'outbox'")
        == released.OWNER
    )


async def test_in_a_transaction_of_env_py_it_installs_but_does_not_upgrade(project, empty_db, postgres):
    await project.create("asyncpg", empty_db.url)
    project.edit("versions/env.py", "connectable.connect()", "connectable.begin()")
    project.add_step()
    project.add_sql(MAIL)
    project.add_step()

    await project.alembic("upgrade", "head")
    assert await empty_db.counts() == {"queued": 1}

    await empty_db.execute("DROP SCHEMA mailer CASCADE; DROP TABLE alembic_version")
    await released.restore(postgres, empty_db.url)
    assert "start them outside one" in (await project.alembic("upgrade", "head", exit_code=1)).stderr


async def test_offline_it_installs_once_and_refuses_an_older_schema(
    project, empty_db, db, postgres, schema_of
):
    await project.create("psycopg", empty_db.url)
    project.add_step()
    project.add_sql(MAIL, "CREATE TABLE unqualified ()")
    project.add_step()
    script = (await project.alembic("upgrade", "head", "--sql")).stdout

    result = released.psql(postgres, empty_db.url, script, "-vON_ERROR_STOP=1")

    assert (result.returncode, result.stderr) == (0, "")
    await empty_db.execute("DROP TABLE public.unqualified, alembic_version")
    assert schema_of(empty_db.url) == schema_of(db.url)

    await empty_db.execute("DROP SCHEMA mailer CASCADE")
    await released.restore(postgres, empty_db.url)
    assert "needs an upgrade" in released.psql(postgres, empty_db.url, script, "-vON_ERROR_STOP=1").stderr
    assert await empty_db.fetchval(VERSION) == schema.BASELINE


async def test_through_pgbouncer_it_leaves_no_setting_on_a_shared_connection(project, old_db, empty_db):
    await empty_db.execute(f"ALTER DATABASE {empty_db.url.rpartition('/')[2]} SET statement_timeout = '77s'")
    async with PgBouncer(empty_db.url) as pooler:
        await project.create("psycopg", pooler.url)
        project.add_step()

        await project.alembic("upgrade", "head")

        async with Database(pooler.url) as pooled:
            for _ in range(6):  # It hands out its connections in turn.
                unchanged = "SELECT WHERE current_setting('statement_timeout') = '77s'"
                assert await pooled.execute(unchanged) == "SELECT 1"
    assert await old_db.fetchval(VERSION) == schema.VERSION
