"""Roles' rights."""

from msgspec import Struct

from mailer.errors import MailerError
from mailer.store.database import Database, DatabaseError


class Access(Struct):
    role: str
    queues: list[str]  # The first is its default.
    domains: list[str]  # Of its senders, in ASCII. With none, any sender is allowed.
    worker: bool
    operator: bool


async def change(database: Database, wanted: Access, *, revoke: bool) -> Access:
    """Returns all that the role then has."""
    arguments = (wanted.role, wanted.queues, wanted.domains, wanted.worker, wanted.operator, revoke)
    try:
        await database.fetch("SELECT mailer.change_access($1, $2, $3, $4, $5, $6)", *arguments)
    except DatabaseError as error:
        if error.is_denied:
            raise MailerError(
                "only the schema's owner can grant: connect as the role that migrated"
            ) from None
        raise
    rows = await database.fetch(
        "SELECT kind, queue FROM mailer.access WHERE role = $1 ORDER BY at", wanted.role
    )
    kinds = {kind for kind, _ in rows}
    return Access(
        wanted.role,
        [queue for kind, queue in rows if kind == "queue"],
        [domain for kind, domain in rows if kind == "from"],
        "worker" in kinds,
        "operator" in kinds,
    )


async def shut_out(database: Database) -> list[str]:
    """Roles that were given INSERT by hand, which stops working once any application is confined."""
    rows = await database.fetch(
        """SELECT rolname FROM pg_roles
           WHERE rolcanlogin AND has_any_column_privilege(oid, 'mailer.outbox', 'INSERT')
               AND mailer.queues_of(rolname) = '{}' ORDER BY 1"""
    )
    return [row[0] for row in rows]
