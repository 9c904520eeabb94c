import contextlib
import signal
import ssl

import pytest
import trustme

from mailer.demo.postgres import Postgres
from tests.support.database import Databases
from tests.support.plain_relay import PlainRelay
from tests.support.proxy import DatabaseLink
from tests.support.relay import Relay
from tests.support.sentry import Sentry
from tests.support.workers import Workers

# A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def postgres():
    """One server for each test process. A test that stops or reconfigures a server starts its own."""
    with Postgres(settings={"fsync": "off"}) as server:
        yield server


@pytest.fixture(scope="session")
def databases(postgres):
    return Databases(postgres)


@pytest.fixture
async def db(databases):
    """A fresh, migrated database."""
    async with databases.create() as database:
        yield database


@pytest.fixture
async def empty_db(databases):
    async with databases.create(migrated=False) as database:
        yield database


@pytest.fixture
async def link(db):
    """A way to `db` that can be broken: pass `database_url=link.url` to a worker."""
    async with DatabaseLink(db.url) as link:
        yield link


@pytest.fixture
def workers(db, tmp_path):
    workers = Workers(db.url, tmp_path)
    yield workers
    workers.close()


@pytest.fixture(params=[True, False], ids=["pipelining", "lockstep"])
def pipelining(request):
    return request.param


@contextlib.asynccontextmanager
async def checked_relay():
    async with Relay() as relay:
        yield relay
    assert relay.violations == []


@pytest.fixture
async def relay():
    """A scripted relay that offers PIPELINING."""
    async with checked_relay() as relay:
        yield relay


@pytest.fixture
def any_relay(relay, pipelining):
    """The scripted relay, in a test that runs twice: with PIPELINING and without."""
    relay.pipelining = pipelining
    return relay


@pytest.fixture
async def plain_relay(pipelining):
    """aiosmtpd, with PIPELINING and without."""
    async with PlainRelay(pipelining=pipelining) as relay:
        yield relay


@pytest.fixture
async def sentry():
    async with Sentry() as sentry:
        yield sentry


@pytest.fixture(scope="session")
def ca():
    return trustme.CA()


@pytest.fixture
def ca_file(ca, tmp_path):
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def certificate(ca):
    """Makes a server's TLS context, by default one that is good for a relay on loopback."""

    def make(name="127.0.0.1", **options):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        ca.issue_cert(name, **options).configure_cert(context)
        return context

    return make


@pytest.fixture
async def backup():
    async with checked_relay() as relay:
        yield relay


@pytest.fixture
def configure(tmp_path, relay, backup):
    """Writes a TOML file with the relays `main` and `backup`, and returns the settings for a worker."""

    def write(queues='[queues.default]\nrelays = ["main", "backup"]', main=""):
        path = tmp_path / "mailer.toml"
        # The backup is listed first: only a queue's own order may count.
        path.write_text(
            f'[relays.backup]\nurl = "{backup.url}"\n[relays.main]\nurl = "{relay.url}"\n{main}\n{queues}\n'
        )
        return {"config": path}

    return write
