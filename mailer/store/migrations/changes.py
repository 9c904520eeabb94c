"""From the code that a database has to the code that the files declare. Only what differs is touched."""

from collections.abc import Iterator, Mapping, Sequence

from mailer.store.migrations.definitions import Definition, in_order, mentions
from mailer.store.migrations.installed import Installed
from mailer.store.migrations.locks import take_together


def statements(declared: Sequence[Definition], installed: Mapping[str, Installed]) -> list[str]:
    """Empty if the code is up to date.

    If a function's or type's signature changes, the old one is renamed, and dropped only once all that used
    it has been replaced. So no view is dropped for its sake: it keeps its grants, and the views built on it.
    """
    ordered = in_order(declared)
    old = {name: each.definition for name, each in installed.items()}
    new = _to_create(ordered, old)
    changed = [
        each
        for each in ordered
        if each.name in new or each.uses & new or each.digest != installed[each.name].digest
    ]
    kept = {each.name for each in ordered} - new
    going = in_order(each for each in old.values() if each.name not in kept)[::-1]

    # What needs no lock comes first, so that the locks are held briefly.
    late: list[Definition] = []
    for each in changed:
        if each.table or each.kind == "VIEW" or any(map(each.needs, late)):
            late.append(each)
    return [
        *(sql for each in changed if each not in late for sql in _install(each, old, new)),
        *take_together(_locks(old, [*changed, *going])),
        *(sql for each in late for sql in _install(each, old, new)),
        *(_drop(each, "_old" if each.name in new else "") for each in going),
    ]


def _to_create(ordered: Sequence[Definition], old: Mapping[str, Definition]) -> set[str]:
    """Those that cannot be replaced in place."""
    new: set[str] = set()
    for each in ordered:
        same = each.name in old and old[each.name].signature == each.signature
        if not same or mentions(each.signature) & new:
            new.add(each.name)
    return new


def _install(definition: Definition, old: Mapping[str, Definition], new: set[str]) -> list[str]:
    before = old.get(definition.name)
    if not before:
        return [definition.sql]
    if definition.table:
        return [_drop(before), definition.sql]
    if definition.name in new:
        return [f"ALTER {before.kind} mailer.{before.name} RENAME TO {before.name}_old", definition.sql]
    if definition.kind == "TYPE":  # Its signature is all that there is to it.
        return []
    return [definition.sql.replace("CREATE", "CREATE OR REPLACE", 1)]


def _drop(definition: Definition, suffix: str = "") -> str:
    """Without CASCADE: if something of the user's rests on it, the upgrade fails and says so."""
    if definition.table:
        return f"DROP {definition.kind} {definition.name.partition('.')[2]} ON mailer.{definition.table}"
    return f"DROP {definition.kind} mailer.{definition.name}{suffix}"


def _locks(old: Mapping[str, Definition], touched: Sequence[Definition]) -> Iterator[str]:
    """In the order that others take them: a view before what it reads, and `outbox` before `pending`."""
    names = {each.name for each in touched}
    if names & _run_by_an_insert(old):  # No INSERT may run half of the old code and half of the new.
        yield "LOCK TABLE mailer.outbox IN SHARE MODE"
    for each in reversed(in_order(old.values())):
        if each.kind == "VIEW" and each.name in names:
            # This changes nothing. LOCK would also lock the view's tables.
            yield f"ALTER VIEW mailer.{each.name} RESET (check_option)"
    for table in sorted({each.table for each in touched if each.table}):
        yield f"LOCK TABLE mailer.{table}"


def _run_by_an_insert(code: Mapping[str, Definition]) -> set[str]:
    names = {name for name, each in code.items() if "INSERT ON mailer.outbox" in each.sql and each.table}
    while more := {used for name in names for used in code[name].uses & code.keys()} - names:
        names |= more
    return names
