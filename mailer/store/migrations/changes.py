"""From the code that a database has to the code that the files declare. Only what differs is touched."""

from collections.abc import Mapping, Sequence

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
    created = _to_create(ordered, old)
    to_install = [
        each
        for each in ordered
        if each.name in created or each.uses & created or each.digest != installed[each.name].digest
    ]
    staying = {each.name for each in ordered} - created
    to_drop = in_order(each for each in old.values() if each.name not in staying)[::-1]

    # What needs no lock comes first, so that the locks are held briefly.
    under_lock: list[Definition] = []
    for each in to_install:
        if each.table or each.kind == "VIEW" or any(map(each.needs, under_lock)):
            under_lock.append(each)
    return [
        *(sql for each in to_install if each not in under_lock for sql in _install(each, old, created)),
        *_take_locks(old, [*to_install, *to_drop]),
        *(sql for each in under_lock for sql in _install(each, old, created)),
        *(_drop(each, "_old" if each.name in created else "") for each in to_drop),
    ]


def _to_create(ordered: Sequence[Definition], old: Mapping[str, Definition]) -> set[str]:
    """Those that are missing, or cannot be replaced in place."""
    created: set[str] = set()
    for each in ordered:
        same = each.name in old and old[each.name].signature == each.signature
        if not same or mentions(each.signature) & created:
            created.add(each.name)
    return created


def _install(definition: Definition, old: Mapping[str, Definition], created: set[str]) -> list[str]:
    before = old.get(definition.name)
    if not before:
        return [definition.sql]
    if definition.table:
        return [_drop(before), definition.sql]
    if definition.name in created:
        return [f"ALTER {before.kind} mailer.{before.name} RENAME TO {before.name}_old", definition.sql]
    if definition.kind == "TYPE":  # Its signature is all that there is to it.
        return []
    return [definition.sql.replace("CREATE", "CREATE OR REPLACE", 1)]


def _drop(definition: Definition, suffix: str = "") -> str:
    """Without CASCADE: if something of the user's rests on it, the upgrade fails and says so."""
    if definition.table:
        return f"DROP {definition.kind} {definition.name.partition('.')[2]} ON mailer.{definition.table}"
    return f"DROP {definition.kind} mailer.{definition.name}{suffix}"


def _take_locks(old: Mapping[str, Definition], touched: Sequence[Definition]) -> list[str]:
    names = {each.name for each in touched}
    tables = {each.table for each in touched if each.table}
    of_insert = _used_by_an_insert(old)
    # No INSERT may run half of the old code and half of the new.
    inserts = ["LOCK TABLE mailer.outbox IN SHARE MODE"] if names & of_insert else []
    # Outer views first, as a reader takes them. RESET changes nothing; LOCK would take the tables too.
    reads = [
        f"ALTER VIEW mailer.{each.name} RESET (check_option)"
        for each in reversed(in_order(old.values()))
        if each.kind == "VIEW" and each.name in names
    ]
    reads += [f"LOCK TABLE mailer.{table}" for table in sorted(tables - of_insert)]
    writes = [f"LOCK TABLE mailer.{table}" for table in sorted(tables & of_insert)]  # `outbox` sorts first.
    # Some applications insert and then read, and others read and then insert.
    return take_together([*inserts, *reads, *writes], [*reads, *inserts, *writes])


def _used_by_an_insert(code: Mapping[str, Definition]) -> set[str]:
    """The names of triggers, functions and tables."""
    triggers = [name for name, each in code.items() if each.table and "INSERT ON mailer.outbox" in each.sql]
    names = {"outbox", *triggers}
    while more := {used for name in names & code.keys() for used in code[name].uses} - names:
        names |= more
    return names
