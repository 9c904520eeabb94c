"""`manage.py migrate`, `flush` and `check`."""

import tempfile
from pathlib import Path

import pytest

from mailer.demo.postgres import Postgres
from mailer.store import schema
from tests.support.waiting import eventually
from tests.upgrade import released

VERSION = "SELECT max(version) FROM mailer.schema_version"
HAS_SCHEMA = "SELECT to_regnamespace('mailer') IS NOT NULL"
SQLITE = "{'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db.sqlite3'}"
WELCOME = """
from django.core.mail import send_mail
from django.db import migrations

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_uses_mailer")]
    operations = [migrations.RunPython(lambda *_: send_mail("Hi", "Hello", None, ["new@example.com"]))]
"""


@pytest.mark.parametrize(
    "options",
    [{"pool": {"min_size": 1, "max_size": 1}}, {"assume_role": released.OWNER, "server_side_binding": True}],
    ids=["a full pool", "an assumed role"],
)
async def test_a_first_migration_can_send_mail(options, project, empty_db, relay, workers):
    await released.create_roles(empty_db.url)
    await empty_db.execute(f"GRANT CREATE ON SCHEMA public TO {released.OWNER}")
    project.configure(f"DATABASES['default']['OPTIONS'] = {options}")
    (project.directory / "shop" / "migrations" / "0002_welcome.py").write_text(WELCOME)

    result = await project.manage("migrate", DATABASE_URL=empty_db.url)
    await workers.drain(relay, database_url=empty_db.url)

    assert f"mailer: Applied schema version {schema.VERSION}" in result.stdout
    assert relay.copies == {"new@example.com": 1}
    owner = await empty_db.fetchval("SELECT tableowner FROM pg_tables WHERE tablename = 'outbox'")
    assert owner == options.get("assume_role", "postgres")
    await project.manage("makemigrations", "--check", DATABASE_URL=empty_db.url)


async def test_an_upgrade_needs_no_django_migration_and_shows_in_plan_and_check(
    project, empty_db, postgres, relay, workers
):
    project.environment["DATABASE_URL"] = empty_db.url
    assert f"Apply schema version {schema.VERSION}" in (await project.manage("migrate", "--plan")).stdout
    assert not await empty_db.fetchval(HAS_SCHEMA)
    await project.manage("migrate")
    await empty_db.execute("DROP SCHEMA mailer CASCADE")
    await released.restore(postgres, empty_db.url)

    await project.manage("migrate", "--check", exit_code=1)
    assert "Apply 0014_code_and_settings.sql" in (await project.manage("migrate", "--plan")).stdout
    assert await empty_db.fetchval(VERSION) == schema.BASELINE
    assert "No migrations to apply" in (await project.manage("migrate")).stdout

    await project.manage("migrate", "--check")
    await project.run("to('new').send()")
    workers.start(relay, database_url=empty_db.url)
    await eventually(lambda: relay.copies.get("new@example.com"), 1)


async def test_inside_a_transaction_it_refuses_to_upgrade_rather_than_wait_for_itself(project, old_db):
    await project.run(
        """
        from django.core.management import CommandError, call_command
        with raises(CommandError, match="start them outside one"), transaction.atomic():
            call_command("migrate")
        """,
        DATABASE_URL=old_db.url,
    )


async def test_a_role_that_shares_the_schema_sends_but_neither_upgrades_nor_flushes(
    project, db, relay, workers
):
    await released.create_roles(db.url)
    await db.execute("GRANT CREATE ON SCHEMA public TO released_shop")
    assert (await workers.command("grant", "released_shop", "--queue", "shop")).exit_code == 0
    await db.enqueue()
    project.environment["DATABASE_URL"] = released.url_for("released_shop", db.url)

    await project.manage("migrate")
    await project.manage("flush", "--noinput")
    await project.run("to('bob', attachments=[('a.pdf', b'%PDF')]).send(); mail_admins('Trouble', 'Look.')")
    await workers.drain(relay)

    assert relay.copies == {"ann@example.com": 1, "bob@example.com": 1, "admin@shop.example": 1}


async def test_routers_choose_the_database(project, empty_db, databases, relay, workers):
    project.configure(f"""
        class Router:
            def allow_migrate(self, db, app_label, **hints):
                return db == "mail" if app_label in ("mailer", "shop") else None

            def db_for_write(self, model, **hints):
                return "mail" if model._meta.app_label == "mailer" else None

        DATABASE_ROUTERS = [Router()]
        DATABASES |= {{"mail": database({empty_db.url!r}), "small": {SQLITE}}}""")

    async with databases.create(migrated=False) as default:
        project.environment["DATABASE_URL"] = default.url
        for alias in ("default", "small", "mail"):
            await project.manage("migrate", "--database", alias)
        await project.run("to('ann').send(); mail_admins('Trouble', 'Look.')")
        assert not await default.fetchval(HAS_SCHEMA)
    await workers.drain(relay, database_url=empty_db.url)

    assert relay.copies == {"ann@example.com": 1, "admin@shop.example": 1}


async def test_another_kind_of_database_is_named_as_the_cause(project):
    project.configure(f"DATABASES = {{'default': {SQLITE}, 'mail': DATABASES['default']}}")
    cause = "mailer needs PostgreSQL, and the database 'default' is SQLite"

    assert f"(mailer.E001) {cause}" in (await project.manage("migrate", exit_code=1)).stderr
    assert cause in (await project.run("to('ann').send()", exit_code=1)).stderr
    await project.run("assert EmailBackend(database='mail').send_messages([to('ann')]) == 1")
    if not project.is_lts:
        project.configure("MAILERS['default']['OPTIONS'] = {'database': 'mail'}")
        await project.run("assert to('ann').send() == 1")


async def test_flush_empties_the_outbox_only_if_confirmed_and_mail_then_flows(project, db, relay, workers):
    await project.manage("migrate")
    await db.enqueue()

    await project.manage("flush", input="no\n")
    assert await db.counts() == {"queued": 1}
    await project.manage("flush", input="yes\n")
    await project.run("to('bob').send()")
    await workers.drain(relay)

    assert relay.copies == {"bob@example.com": 1}


@pytest.mark.parametrize("position", [0, 99], ids=["before", "after"])
async def test_another_apps_migrate_command_still_runs(position, project, empty_db):
    commands = project.directory / "tenants" / "management" / "commands"
    commands.mkdir(parents=True)
    (commands / "migrate.py").write_text(
        "from django.core.management.commands import migrate\n"
        "class Command(migrate.Command):\n"
        "    def handle(self, **options): super().handle(**options); print('Tenants too')\n"
    )
    project.configure(f"INSTALLED_APPS.insert({position}, 'tenants')")

    assert "Tenants too" in (await project.manage("migrate", DATABASE_URL=empty_db.url)).stdout
    assert await empty_db.fetchval(HAS_SCHEMA)


async def test_it_migrates_and_reports_through_a_socket(project, relay, workers):
    class OnASocket(Postgres):
        def _spawn(self, directory, program, *arguments):
            more = [f"--unix_socket_directories={sockets}"] if program == "postgres" else []
            return super()._spawn(directory, program, *arguments, *more)

    with tempfile.TemporaryDirectory() as sockets:
        Path(sockets).chmod(0o777)  # The server may run as another user.
        with OnASocket({"fsync": "off"}) as server:
            project.environment["DATABASE_URL"] = server.url()
            project.configure(f"DATABASES['default']['HOST'] = {sockets!r}")

            await project.manage("migrate")
            await project.run("mail_admins('Trouble', 'Look.')")
            await workers.drain(relay, database_url=server.url())

    assert relay.copies == {"admin@shop.example": 1}
