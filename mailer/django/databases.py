"""Which of Django's databases has the outbox, and a second connection to it."""

import contextlib
from collections.abc import Iterator

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.db.backends.base.base import BaseDatabaseWrapper

lazy from mailer.django.models import Outbox

_CONNECT_SECONDS = 10  # libpq's default is to wait for ever, and psycopg's for over two minutes.


def outbox_database(alias: str | None = None) -> BaseDatabaseWrapper:
    """The caller's own connection. With no alias, the routers choose."""
    database = connections[alias or router.db_for_write(Outbox)]
    if database.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"mailer needs PostgreSQL, and the database {database.alias!r} is {database.display_name}"
        )
    return database


@contextlib.contextmanager
def second_connection(database: BaseDatabaseWrapper) -> Iterator[BaseDatabaseWrapper]:
    """With the settings that `database` has now, so under test it leads to the test database.

    It is not from the pool, which may have none to spare. It keeps the alias, by which a test that may not
    use this database is stopped.
    """
    options = {"connect_timeout": _CONNECT_SECONDS, **database.settings_dict["OPTIONS"]}
    options.pop("pool", None)
    settings = database.settings_dict | {"OPTIONS": options, "AUTOCOMMIT": True}
    with contextlib.closing(type(database)(settings, database.alias)) as second:
        second.ensure_connection()
        yield second
