"""docs/enqueueing.md, run as printed."""

import os
import sys

import pytest

from tests.client.recipes import FETCHED, recipes, run
from tests.support.programs import require, unavailable

INVOICE = bytes(range(256))
SUBJECTS = {
    "psycopg": "Invoice 1042",
    "asyncpg": "Your code",
    "SQLAlchemy": "Spring sale",
    "psql": "Welcome",
    "node-pg": "Invoice 1043",
}


def test_every_recipe_is_run():
    elsewhere = {"Settings": 2, "Sending": 1, "Alembic": 1}  # In tests/django_app and test_alembic.py.
    assert {heading: len(code) for heading, code in recipes().items()} == dict.fromkeys(
        SUBJECTS, 1
    ) | elsewhere


@pytest.mark.parametrize("heading", SUBJECTS)
async def test_a_recipe_sends_its_mail(heading, postgres, db, relay, workers, tmp_path):
    [code] = recipes()[heading]
    (tmp_path / "invoice.pdf").write_bytes(INVOICE)
    command = {"psql": ["sh", "-c"], "node-pg": ["node", "--input-type=module", "--eval"]}
    if heading == "node-pg":
        require("node")
        if not (modules := FETCHED / "node" / "node_modules").exists():
            unavailable("node-pg is not there: run `make clients`")
        (tmp_path / "node_modules").symlink_to(modules)
    path = f"{postgres.bin}:{os.environ['PATH']}"

    for _ in range(2 if "idempotency_key" in code else 1):
        await run(
            *command.get(heading, [sys.executable, "-c"]), code, cwd=tmp_path, DATABASE_URL=db.url, PATH=path
        )
    await workers.drain(relay)

    [mail] = relay.kept
    assert (mail.recipients, mail.message["Subject"]) == (["ann@example.com"], SUBJECTS[heading])
    files = [part.get_content() for part in mail.message.iter_attachments()]
    assert files == ([INVOICE] if "invoice.pdf" in code else [])
