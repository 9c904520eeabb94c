import contextlib

import pytest

from mailer.intake.smtpd.access import Access
from mailer.intake.smtpd.limits import Limits
from mailer.intake.smtpd.server import serving
from tests.support.intake import Client
from tests.support.waiting import eventually


@pytest.fixture
def smtpd(workers):
    """Starts `mailer smtpd` on loopback, and returns its process, which has a `port`."""

    async def start(port=0, **settings):
        process = workers.spawn("smtpd", "--listen", f"127.0.0.1:{port}", **settings)
        await eventually(lambda: process.stdout.endswith("\n") or process.exit_code is not None)
        assert process.exit_code is None
        process.port = int(process.stdout.rpartition(":")[2])
        return process

    return start


@pytest.fixture
async def serve(db):
    """The same server in the test's own process, where its limits can be made small. Returns the port."""
    async with contextlib.AsyncExitStack() as stack:

        def start(access=None, **limits):
            server = serving(db.url, "127.0.0.1", 0, access or Access(), Limits(**limits), 0)
            return stack.enter_async_context(server)

        yield start


@pytest.fixture
async def connect():
    with contextlib.ExitStack() as stack:

        async def open(port):
            return stack.enter_context(contextlib.closing(await Client.connect(port)))

        yield open
