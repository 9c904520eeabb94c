"""Choosing the messages for a bulk action."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from mailer.decisions import Leftovers
from mailer.store.actions import Whom
from mailer.store.database import Database
from mailer.store.filters import Filter, Query

# How an index finds the messages that have a recipient with this status.
_HAS = {"queued": "p.id IS NOT NULL", "failed": "s.failed", "parked": "s.parked"}
_TIMEOUT = 3600.0  # It looks at each recipient, which takes seconds for every 100,000.
_BESIDE_DOUBT = "it also has a parked recipient: decide on it by itself, or by its cause"


class Selection(Struct):
    ids: list[int]
    seen_at: datetime  # By the database's clock.
    unsure: list[int]  # Kept out of `ids`, as a retry could bring a second copy.
    whom: Whom
    left: Leftovers

    def settle(self, *, anyway: bool, advice: str = "") -> list[int]:
        """The ids to act on. Without `anyway`, the unsure ones are counted as left alone."""
        if anyway:
            return sorted(self.ids + self.unsure)
        self.left.count(f"an earlier attempt may have arrived{advice}", len(self.unsure))
        return self.ids


async def select(
    database: Database, action: str, wanted: Filter, send_at: datetime | None = None
) -> Selection:
    [(seen_at, statuses)] = await database.fetch(
        "SELECT now(), from_statuses FROM mailer.transitions WHERE action = $1", action
    )
    # Whoever stops queued mail also means what a worker has just picked up.
    query = Query(replace(wanted, status=None) if [wanted.status] == statuses == ["queued"] else wanted)
    whom = wanted.whom()
    if not wanted.cause:  # Mail that a rule stopped is found, and revived, only by its cause.
        query.where(f"({' OR '.join(_HAS[status] for status in statuses)})")
        if action == "retry" and not whom[0]:
            whom = replace(wanted, status="failed").whom()
    rows = await database.fetch(
        f"""SELECT recipients > 0, obstacle, may_have_arrived, has_parked, array_agg(message)
            FROM mailer.weigh({query.argument(action)}, ARRAY(SELECT o.id {query}),
                mailer.whom_for({", ".join(map(query.argument, whom))}), {query.argument(send_at)})
            GROUP BY 1, 2, 3, 4""",
        *query.args,
        timeout=_TIMEOUT,
    )
    sweeps_failures = whom == Filter(status="failed").whom()
    selection = Selection([], seen_at, [], whom, Leftovers())
    for fits, obstacle, is_unsure, has_parked, ids in rows:
        if has_parked and sweeps_failures:
            fits, obstacle = False, _BESIDE_DOUBT
        if fits:
            (selection.unsure if is_unsure else selection.ids).extend(ids)
        if obstacle:
            selection.left.count(obstacle, len(ids), in_part=fits)
    selection.ids.sort()
    return selection
