"""mailer's part in `manage.py migrate` and `flush`.

The schema has no Django migrations. It is brought up to date before Django runs any, so all of them can send
mail.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError
from django.db import connections, router

from mailer.django.databases import second_connection
from mailer.errors import MailerError
lazy from mailer.store.migrations import blocking

# Subscriptions, templates, grants and stored settings stay, as migrations and deployments make them.
_FLUSH = """DO $$ BEGIN
    IF (SELECT has_table_privilege(c.oid, 'TRUNCATE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = 'mailer' AND relname = 'outbox')
    THEN
        TRUNCATE mailer.outbox, mailer.suppressions, mailer.suppression_change, mailer.pause;
    END IF;
END $$"""


def upgrade(*, using: str, verbosity: int, stdout: Any = None, **_: Any) -> None:
    """Receives `pre_migrate`."""

    def report(line: str) -> None:
        if verbosity:
            (stdout or sys.stdout).write(f"  mailer: {line}\n")

    if _belongs_in(using):
        with _as_command_error():
            in_transaction = not connections[using].get_autocommit()
            blocking.migrate(lambda: _connect(using), report, in_transaction=in_transaction)


def missing(alias: str) -> list[str]:
    with _as_command_error():
        return blocking.missing(lambda: _connect(alias)) if _belongs_in(alias) else []


def flush(alias: str) -> None:
    """A role that only shares the schema empties nothing."""
    if _belongs_in(alias):
        with connections[alias].cursor() as cursor:
            cursor.execute(_FLUSH)


def _belongs_in(alias: str) -> bool:
    return connections[alias].vendor == "postgresql" and router.allow_migrate(alias, "mailer")


@contextlib.contextmanager
def _connect(alias: str) -> Iterator[Any]:
    with second_connection(connections[alias]) as second:
        yield second.connection


@contextlib.contextmanager
def _as_command_error() -> Iterator[None]:
    try:
        yield
    except MailerError as error:
        raise CommandError(f"mailer: {error}") from None
