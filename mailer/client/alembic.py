"""A step for an Alembic revision."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import sqlalchemy
from alembic import op

from mailer.errors import MailerError
from mailer.store.migrations import blocking, plan

_log = logging.getLogger("alembic.mailer")  # Alembic's usual configuration shows what is under its name.


def upgrade_schema() -> None:
    """Installs the schema `mailer`, or upgrades it to this version's. Safe to repeat.

    Like Alembic's `autocommit_block`, it first commits what the run has done so far.
    """
    context = op.get_context()
    if context.dialect.name != "postgresql":
        raise MailerError(f"mailer needs PostgreSQL, and this database is {context.dialect.name}")
    if context.as_sql:
        with context.autocommit_block():
            context.impl.static_output(plan.install_if_missing().as_script().strip())
        return

    connection = op.get_bind()
    role = connection.scalar(sqlalchemy.text("SELECT nullif(current_setting('role'), 'none')"))
    # Alembic cannot commit a transaction that env.py began, and has no public way to tell of one.
    stays_open = context._in_external_transaction
    with contextlib.nullcontext() if stays_open else context.autocommit_block():
        blocking.migrate(lambda: _connect(connection.engine, role), _log.info, in_transaction=stays_open)


@contextlib.contextmanager
def _connect(engine: sqlalchemy.Engine, role: str | None) -> Iterator[Any]:
    """From a pool of its own: the engine's may have none to spare, and must not get our settings."""
    pool = engine.pool.recreate()
    with contextlib.ExitStack() as stack:
        stack.callback(pool.dispose)
        pooled = pool.connect()
        stack.callback(pooled.invalidate)
        connection: Any = pooled.dbapi_connection
        connection.rollback()  # A listener for "connect" may have begun a transaction.
        engine.dialect.set_isolation_level(connection, "AUTOCOMMIT")
        if role:
            with contextlib.closing(connection.cursor()) as cursor:
                cursor.execute('SET ROLE "{}"'.format(role.replace('"', '""')))
        yield connection
