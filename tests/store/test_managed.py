"""PostgreSQL as providers run it: behind a pooler, with TLS, and failing over."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from mailer.demo.postgres import Postgres
from mailer.errors import MailerError
from mailer.store import database as store
from mailer.store.migrations import migrate
from mailer.store.url import parse
from tests.cli.conftest import mailer  # noqa: F401
from tests.support.database import Database
from tests.support.ledger import addresses, once_each
from tests.support.pgbouncer import PgBouncer
from tests.support.programs import unavailable
from tests.support.proxy import DatabaseLink
from tests.support.relay import STALL
from tests.support.replicas import Standby
from tests.support.server import LoopbackServer
from tests.support.waiting import eventually


async def ask(url, query="SELECT 1"):
    with contextlib.closing(store.Database(url)) as database:
        return await database.value(query)


async def set_default(db, setting):
    await db.execute(f"ALTER DATABASE {urlsplit(db.url).path[1:]} SET {setting}")


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_everything_works_through_pgbouncer(empty_db, relay, workers, mailer, isolation):  # noqa: F811
    db = empty_db
    await set_default(db, "synchronous_commit = off")
    await set_default(db, f"default_transaction_isolation = '{isolation}'")
    relay.on("rcpt", "550 5.1.1 No such user", to="user0@example.com", times=1)
    async with PgBouncer(db.url, pool_size=2) as pooler:
        await asyncio.gather(migrate(pooler.url), migrate(pooler.url))
        await db.execute("""
            CREATE TABLE marks (settings text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO public.marks
                VALUES (current_setting('synchronous_commit') || ', '
                    || current_setting('transaction_isolation'));
                RETURN NULL;
            END $$;
            CREATE TRIGGER note AFTER UPDATE ON mailer.pending FOR EACH ROW WHEN (NEW.mark IS NOT NULL)
            EXECUTE FUNCTION note()""")
        await db.enqueue_each(addresses(150))
        running = [workers.start(relay, database_url=pooler.url, rate_limit="9999/d") for _ in range(2)]
        await eventually(db.counts, {"sent": 149, "failed": 1})
        for command in (
            ("list", "--status", "failed"),
            ("show", 1),
            ("retry", 1, "--reason", "why"),
            ("send", "--from", "a@b.example", "--to", "user150@example.com", "--text", "Hi", "--wait"),
            ("status",),
        ):
            result = await mailer(*command, database_url=pooler.url)
            assert result.exit_code == 0, result.output
        await eventually(db.counts, {"sent": 151})
        for worker in running:
            assert await worker.stop() == 0
            assert "database_unavailable" not in worker.stderr

    assert relay.copies == once_each(addresses(151))
    assert await db.fetchval("SELECT array_agg(DISTINCT settings) FROM marks") == ["on, read committed"]


async def test_connections_opened_at_once_all_notice_the_pooler(db):
    async with PgBouncer(db.url, pool_size=2) as pooler:
        with contextlib.closing(store.Database(pooler.url)) as database:
            numbers = await asyncio.gather(*(database.value("SELECT $1::integer", n) for n in range(100)))
    assert numbers == list(range(100))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (" postgres://u:p@h:5432/d\n", "u:p@h:5432/d?"),
        ("postgresql://u:p@h/d?sslmode=require&channel_binding=require", "u:p@h/d?sslmode=require&"),
        ("postgresql://u:p@h/d?channel_binding=require", "u:p@h/d?sslmode=require&"),
        ("postgresql://u:p@h/d?options=endpoint%3Dep-1", "u:p@h/d?options=endpoint%3Dep-1&"),
        ("postgres://u.ref:p@h:6543/d?pgbouncer=true&supa=base-pooler.x", "u.ref:p@h:6543/d?"),
        ("postgresql://u:p@h/d?schema=public&connection_limit=1", "u:p@h/d?"),
        ("postgres://u@server:p#/[@h/d?sslmode=Require", "u%40server:p%23%2F%5B@h/d?sslmode=require&"),
        ("postgresql+asyncpg://u:p%40@h/d?ssl=require", "u:p%40@h/d?sslmode=require&"),
        ("postgres://u:p@h/d?sslmode=no-verify", "u:p@h/d?sslmode=require&"),
        (
            "jdbc:postgresql://h/d?user=u@s&password=p&sslmode=require",
            "h/d?user=u%40s&password=p&sslmode=require&",
        ),
        ("postgresql://u:p@h/d?port=6432", "u:p@h:6432/d?"),
        ("postgresql://u:p@localhost:5433/d?host=/cloudsql", "u:p@%2Fcloudsql:5433/d?"),
        (
            "postgresql://u:p@/d?host=/cloudsql/project:region:name",
            "u:p@%2Fcloudsql%2Fproject%3Aregion%3Aname/d?",
        ),
    ],
)
def test_urls_as_they_are_handed_out(url, expected):
    assert parse(url).dsns == [f"postgresql://{expected}application_name=mailer"]


@pytest.mark.parametrize("hosts", ["a:1,b:2/d", "/d?host=a:1&host=b:2", "/d?host=a,b&port=1,2"])
def test_ways_to_name_several_hosts(hosts):
    assert [urlsplit(dsn).netloc for dsn in parse(f"postgresql://{hosts}").dsns] == ["a:1", "b:2"]


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("postgresql://postgres:hunter2@{}/postgres", "password authentication failed"),
        ("postgresql://postgres:hunter2?x@{}/postgres", "percent-encoded"),
        ("postgresql://postgres:hunter2@{}x/postgres", "not valid"),
        ("postgresql://postgres:hunter2@127.0.0.1:99999/postgres", "not valid"),
        ("host=127.0.0.1 password=hunter2", "write postgresql://"),
        ("postgresql://postgres:hunter2@{}/postgres?sslmode=yes", "must be one of"),
        ("postgresql://postgres:hunter2@{}/postgres?sslrootcert=/missing", "sslrootcert"),
        ("postgresql://postgres:hunter2@{}/postgres?ssl=true", "rejected SSL"),
    ],
)
async def test_an_error_names_the_cause_and_never_the_password(postgres, url, problem):
    with pytest.raises(MailerError, match=problem) as raised:
        await ask(url.format(f"127.0.0.1:{postgres.port}"))
    assert "hunter2" not in str(raised.value)


async def test_a_unix_socket(db, link):
    url = urlsplit(db.url)
    with tempfile.TemporaryDirectory(suffix=":a:b") as directory:
        async with await asyncio.start_unix_server(link._accept, f"{directory}/.s.PGSQL.5432"):
            login = f"postgresql://{url.username}:{url.password}@"
            assert await ask(f"{login}{url.path}?host={directory}") == 1
            assert await ask(f"{login}{quote(directory, safe='')}{url.path}") == 1


async def test_ipv6(db, link):
    try:
        server = await asyncio.start_server(link._accept, "::1", link.port)
    except OSError:
        unavailable("this machine has no IPv6 loopback")
    async with server:
        assert await ask(link.url.replace("127.0.0.1", "[::1]")) == 1


async def test_tls_is_verified_when_asked(ca, ca_file, monkeypatch):
    with tempfile.TemporaryDirectory() as directory:
        pem = Path(directory, "server.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        pem.chmod(0o600)
        server = Postgres({"ssl": "on", "ssl_cert_file": str(pem), "ssl_key_file": str(pem)})
        if server._owner:
            for path in (directory, pem):
                os.chown(path, server._owner.pw_uid, -1)
        with server:
            url, encrypted = server.url(), "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            for options in (
                "",
                "sslmode=require",
                f"sslmode=verify-full&sslrootcert={ca_file}",
                f"sslaccept=strict&sslcert={ca_file}",
            ):
                assert await ask(f"{url}?{options}", encrypted)
            with pytest.raises(MailerError, match="mismatch"):
                await ask(
                    f"{url.replace('127.0.0.1', 'localhost')}?sslmode=verify-full&sslrootcert={ca_file}"
                )
            by_system = (f"{url}?sslmode=verify-full", f"{url}?sslrootcert=system", f"jdbc:{url}?ssl=true")
            for each in by_system:
                with pytest.raises(MailerError, match="certificate verify failed"):
                    await ask(each)
            monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
            for each in by_system:
                assert await ask(each, encrypted)


class Silent(LoopbackServer):
    async def serve(self, reader, writer):
        await reader.read()


@pytest.mark.parametrize("way", ["several hosts", "one address"])
async def test_a_busy_worker_follows_a_failover(relay, workers, way):
    async with contextlib.AsyncExitStack() as stack:
        primary = stack.enter_context(Postgres({"fsync": "off"}))
        await migrate(primary.url())
        standby = stack.enter_context(Standby(primary))
        old, new = [await stack.enter_async_context(Database(each.url())) for each in (primary, standby)]
        await old.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        await old.execute("SELECT pg_reload_conf()")
        await eventually(lambda: old.fetchval("SELECT sync_state FROM pg_stat_replication"), "sync")
        await old.enqueue_each(addresses(100))
        link = await stack.enter_async_context(DatabaseLink(primary.url()))
        url = link.url
        if way == "several hosts":
            url = url.replace("@", f"@127.0.0.1:{standby.port},")  # The first is read-only.

        stall = relay.on("kept", STALL, when=lambda _: len(relay.kept) >= 30, times=1)
        worker = workers.start(relay, database_url=url, lease_seconds=6)
        await stall.reached()
        await asyncio.to_thread(primary.stop, "immediate")
        stall.release()
        if way == "one address":  # It moves before the standby takes writes.
            await link.lead_to(standby.url())
            await eventually(
                lambda: new.fetchval("SELECT bool_or(application_name = 'mailer') FROM pg_stat_activity")
            )
        await new.execute("SELECT pg_promote()")

        await eventually(new.counts, {"sent": 100})
        assert relay.copies == once_each(addresses(100))
        assert await worker.stop() == 0


async def test_a_dead_or_silent_host_is_passed_over(db):
    async with Silent() as silent, Silent() as dead:
        await dead.stop()
        url = db.url.replace("@", f"@127.0.0.1:{dead.port},127.0.0.1:{silent.port},")
        with contextlib.closing(store.Database(f"{url}?connect_timeout=2")) as database:
            assert await asyncio.gather(*(database.value("SELECT 1") for _ in range(3))) == [1] * 3


async def test_a_query_that_timed_out_does_not_stay_waiting_on_the_server(db):
    """Each retry behind a long lock would otherwise take one more of the server's connections."""
    waiting = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    async with db.connect() as holder, holder.transaction():
        await holder.execute("LOCK mailer.outbox")
        with contextlib.closing(store.Database(db.url)) as database:
            for _ in range(3):
                with pytest.raises(store.DatabaseError, match="no answer in time"):
                    await database.fetch("SELECT FROM mailer.outbox", timeout=0.2)
        await eventually(lambda: db.fetchval(waiting), 0)
