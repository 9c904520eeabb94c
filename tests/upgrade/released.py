"""A database as mailer 0.1.0 left it, at schema 13. `make_released.py` made the dump."""

import gzip
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.database import Database

DUMP = Path(__file__).with_name("schema_13.sql.gz")
OWNER = "released_owner"
# Each role with the options that `mailer grant` was given for it.
GRANTS = {
    "released_shop": ("--queue", "shop", "--queue", "news"),
    "released_sender": ("--worker",),
    "released_support": ("--operator",),
}


def url_for(role, url):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{role}:pw@{parts.hostname}:{parts.port}").geturl()


async def create_roles(url):
    """The owner is no superuser. Roles outlive a database, so they may be there already."""
    async with Database(url) as admin:
        for role in (OWNER, *GRANTS):
            if not await admin.fetchval("SELECT to_regrole($1)", role):
                await admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
        await admin.execute(f"GRANT CREATE ON DATABASE {urlsplit(url).path[1:]} TO {OWNER}")


def psql(postgres, url, script, *options):
    command = [postgres.bin / "psql", "-Xq", *options, "-f-", url]
    return subprocess.run(command, input=script, encoding="utf-8", capture_output=True)


async def restore(postgres, url):
    """Into an empty database, as a superuser."""
    await create_roles(url)
    dump = gzip.decompress(DUMP.read_bytes()).decode()
    if psql(postgres, url, "SET default_toast_compression = lz4").stderr:  # It was built without lz4.
        dump = dump.replace("SET COMPRESSION lz4", "SET COMPRESSION default")
    result = psql(postgres, url, dump, "-1", "-vON_ERROR_STOP=1")
    assert result.returncode == 0, result.stderr
