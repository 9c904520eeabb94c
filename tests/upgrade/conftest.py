import re
import subprocess

import pytest

from tests.support.database import Database
from tests.upgrade import released


@pytest.fixture
async def old_db(postgres, empty_db):
    """What mailer 0.1.0 left, as its owner sees it."""
    await released.restore(postgres, empty_db.url)
    async with Database(released.url_for(released.OWNER, empty_db.url)) as database:
        yield database


@pytest.fixture
def schema_of(postgres):
    """Every definition, owner and right, as pg_dump writes them."""

    def dump(url):
        text = subprocess.check_output([postgres.bin / "pg_dump", "--schema-only", url], text=True)
        text = re.sub(r"(?m)^(--.*|\\(un)?restrict .*)\n", "", text)
        return sorted(statement.strip() for statement in re.split(r";\n(?=\n|GRANT|REVOKE)", text))

    return dump


@pytest.fixture
def migrate_with(workers):
    """Runs a release's `mailer migrate`, or this checkout's for None, and returns what it printed."""

    async def run(release, *options, url=None):
        settings = {"pythonpath": release} | ({"database_url": url} if url else {})
        process = await workers.command("migrate", *options, **settings)
        assert process.exit_code == 0, process.stderr
        return process.stdout

    return run
