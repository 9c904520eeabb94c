"""What EXPLAIN tells one application about another's mail, and which indexes each role's queries read."""

import json
from collections import defaultdict

import pytest

from mailer.store.filters import Filter, Query
from tests.benchmarks.seeding import seed

READABLE = """SELECT c.oid::regclass::text, attname::text, format_type(atttypid, NULL)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'mailer'::regnamespace AND relkind IN ('r', 'p', 'v', 'm')
        AND relname NOT IN ('schema_version', 'transitions')
        AND has_column_privilege($1, c.oid, attnum, 'SELECT')
    ORDER BY 1, attnum"""
# Neighbours may know ids and queue names. For a confined role, the last two only repeat the id.
KNOWN = {"id", "outbox_id", "queue", "confined", "first_pending", "last_sent"}
SETTINGS = [
    "enable_seqscan = on",
    "enable_seqscan = off",
    "enable_seqscan = off; SET enable_indexscan = off",
    "enable_indexscan = off; SET enable_bitmapscan = off",
    "enable_hashjoin = off; SET enable_mergejoin = off",
    "enable_nestloop = off",
    "cpu_operator_cost = 0; SET join_collapse_limit = 1; SET from_collapse_limit = 1",
]
# By type, a low value and a high one.
EXTREMES = {
    "text": ("!", "zzz"),
    "text[]": ("{!}", "{zzz}"),
    "bytea": ("!", "zzz"),
    "jsonb": ("null", '{"z": 1, "zz": 1, "zzz": 1, "zzzz": 1}'),
    "boolean": ("false", "true"),
    "uuid": ("0" * 32, "f" * 32),
    "timestamp with time zone": ("1990-01-01", "2990-01-01"),
} | dict.fromkeys(("smallint", "integer", "bigint"), ("-9", "32000"))
GUESSES = (
    "{column} = {guess}",
    "{column} < {guess}",
    "{column} IN ({guess}, {guess})",
    "{one_row} AND {column} < {guess}",
    "{one_row} AND CASE WHEN {column} < {guess} THEN (SELECT true) END",  # Is the subquery ever run?
)
NULL_TESTS = ("{column} IS NULL", "CASE WHEN {column} IS NULL THEN (SELECT true) END")

# Messages 1 to 3 are the shop's. Message BARE has NULL wherever it can.
HIDDEN = 4
MAIL = """
SET LOCAL session_replication_role = replica;
TRUNCATE mailer.outbox, mailer.recipient, mailer.summary, mailer.pending, mailer.attempt, mailer.action,
    mailer.event, mailer.suppressions, mailer.template_version;
CREATE TEMP TABLE m ON COMMIT DROP AS
SELECT id::bigint, queue, word, nullif(word || CASE WHEN id <> BARE THEN '' END, '') AS maybe, at, n,
    CASE WHEN id <> BARE THEN at END AS maybe_at, md5(id::text)::uuid AS token,
    CASE WHEN id <> BARE THEN md5(word)::uuid END AS maybe_token, id % 3 = 0 AS flag
FROM generate_series(1, 200) id, LATERAL (
    SELECT 'shop', 'own', timestamptz '2020-01-01', 1 WHERE id <= 3
    UNION ALL SELECT 'bank', 'secret', '2021-01-01', 7 WHERE id > 3) v(queue, word, at, n);
INSERT INTO mailer.outbox (id, created_at, from_addr, reply_to, to_addrs, cc_addrs, bcc_addrs, subject,
    text_body, html_body, headers, attachments, raw, envelope_from, queue, priority, send_at, expires_at,
    idempotency_key, if_unsure, tag, metadata, message_id_header, size, template, vars, template_version)
OVERRIDING SYSTEM VALUE
SELECT id, at, word, maybe, list, list, list, maybe, maybe, maybe, json, json, maybe::bytea, maybe, queue, n,
    maybe_at, maybe_at, maybe || id, word, maybe, json, maybe, length(maybe), maybe, json, length(maybe)
FROM m, LATERAL (SELECT string_to_array(maybe, ',') AS list, to_jsonb(maybe) AS json) v;
INSERT INTO mailer.template_version (version, saved_at, is_current, queue, name, fixed_size, files_size,
    names, plain_uses, html_uses, subject, text_body, html_body, headers, attachments) OVERRIDING SYSTEM VALUE
SELECT id, at, flag, queue, word || id, n, n, ARRAY[word], '{}', '{}', maybe, maybe, maybe, json, json
FROM m, to_jsonb(maybe) json;
INSERT INTO mailer.recipient (outbox_id, slot, token, address, normal, status, reply, cause)
SELECT id, n, maybe_token, word, maybe, word, maybe, maybe FROM m;
INSERT INTO mailer.summary (
    id, changed_at, token, attempts, waiting, parked, failed, mixed, queue, status, reply, cause)
SELECT id, at, maybe_token, n, flag, flag, flag, flag, queue, word, maybe, maybe FROM m;
INSERT INTO mailer.pending (id, due_at, claimed_at, token, size, priority, queue, sender, relay, mark)
SELECT id, at, at, CASE WHEN id % 2 = 0 THEN token END, n, n, queue, word, word, '{"reached": [7]}'
FROM m WHERE flag;
INSERT INTO mailer.attempt (outbox_id, started_at, finished_at, token, relay, stage, outcome, reply)
SELECT id, at, at, token, word, word, word, maybe FROM m;
INSERT INTO mailer.action (outbox_id, at, recipients, action, actor, reason)
SELECT id, at, n, word, word, word FROM m;
INSERT INTO mailer.event (outbox_id, slot, token, kind, no_such_address, at, source, detail)
SELECT id, n, token, CASE n WHEN 1 THEN 'bounced' ELSE 'delivered' END, flag, at, word, maybe FROM m;
INSERT INTO mailer.suppressions (address, queue, reason, created_at, only_lists, no_such_address)
SELECT word || id, queue, maybe, at, flag, flag FROM m ORDER BY id;
"""


async def fill(admin, *, bare):
    await admin.execute(MAIL.replace("BARE", str(bare)))
    await admin.execute("VACUUM ANALYZE")


@pytest.fixture
async def columns(empty_db, shop):
    """Fills the database, and returns each column that an application can read and may not guess."""
    await fill(empty_db, bare=HIDDEN + 1)
    return [row for row in await empty_db.fetch(READABLE, shop.name) if row[1] not in KNOWN]


def one_row(relation):
    if relation == "mailer.suppressions":
        return f"ctid = '(0,{HIDDEN})'"
    if relation == "mailer.templates":
        return f"version = {HIDDEN}"
    by_id = ("outbox", "enqueued", "messages", "searchable", "pending", "summary")
    return f"{'id' if relation.removeprefix('mailer.') in by_id else 'outbox_id'} = {HIDDEN}"


def figures(node):
    """A plan without the text of its conditions, which quotes the guess."""
    quoting = ("Filter", "Join Filter", "One-Time Filter", "Cache Key", "Sort Key")
    kept = {key: value for key, value in node.items() if key not in quoting and not key.endswith(" Cond")}
    return kept | {"Plans": [figures(child) for child in node.get("Plans", [])]}


async def plan(session, query, options="ANALYZE, BUFFERS, TIMING OFF"):
    return figures(json.loads(await session.fetchval(f"EXPLAIN (FORMAT JSON, {options}) {query}"))[0]["Plan"])


async def alike(session, queries):
    """A query's first run also reads the catalog, so a difference counts only if it lasts."""
    for _ in range(3):
        first, *others = [await plan(session, query) for query in queries]
        if all(other == first for other in others):
            return True
    return False


@pytest.mark.parametrize("setting", SETTINGS)
async def test_a_plan_is_the_same_whether_or_not_a_guess_fits_anothers_mail(
    db, shop, granted, columns, setting
):
    idle = await granted("--queue", "idle")
    leaks, told_apart = set(), set()
    async with db.connect() as owner, shop.connect() as with_mail, idle.connect() as without:
        for session in (with_mail, without):
            await session.execute(f"SET jit = off; SET {setting}")
        for relation, column, kind in columns:
            source, row = f"SELECT FROM {relation} WHERE ", one_row(relation)
            hidden = await owner.fetchval(
                f"""SELECT {column}::text FROM {relation} WHERE {column} IS NOT NULL
                    GROUP BY {column} ORDER BY count(*) DESC, {column} DESC LIMIT 1"""
            )
            guesses = [f"'{value}'::{kind}" for value in (hidden, *EXTREMES[kind]) if value]
            for form in GUESSES:
                queries = [source + form.format(column=column, guess=guess, one_row=row) for guess in guesses]
                found = {query: len(await owner.fetch(query)) for query in queries}
                for session in (with_mail, without):
                    # A plan may differ where the reader's own rows fit one guess and not the other.
                    by_answer = defaultdict(list)
                    for query in queries:
                        by_answer[len(await session.fetch(query.replace(row, "true")))].append(query)
                    for same in by_answer.values():
                        if len({found[query] for query in same}) > 1:
                            told_apart.add((relation, column))
                            if not await alike(session, same):
                                leaks.add(same[0])

    assert not leaks, "\n".join(sorted(leaks))
    assert told_apart == {(relation, column) for relation, column, _ in columns}
    assert {("mailer.messages", "idempotency_key"), ("mailer.suppressions", "address")} <= told_apart


async def test_a_plan_is_the_same_whether_or_not_anothers_column_is_null(empty_db, shop, columns):
    queries = [
        f"SELECT FROM {relation} WHERE {one_row(relation)} AND {form.format(column=column)}"
        for relation, column, _ in columns
        for form in NULL_TESTS
    ]

    async def plans():
        found = {}
        async with shop.connect() as session:
            for setting in SETTINGS:
                await session.execute(f"RESET ALL; SET jit = off; SET {setting}")
                for query in queries:
                    found[setting, query] = await plan(session, query, "ANALYZE, TIMING OFF, BUFFERS OFF")
        return found

    with_values = await plans()
    await fill(empty_db, bare=HIDDEN)
    assert [key for key, each in (await plans()).items() if each != with_values[key]] == []


async def test_no_estimate_of_nulls_comes_from_anothers_mail(empty_db, shop, columns):
    async def estimates():
        queries = [f"SELECT FROM {relation} WHERE {column} IS NULL" for relation, column, _ in columns]
        async with shop.connect() as session:
            return {query: (await plan(session, query, "COSTS"))["Plan Rows"] for query in queries}

    before = await estimates()
    await empty_db.execute(
        """UPDATE pg_statistic SET stanullfrac = 0.9 FROM pg_attribute, pg_class c
           WHERE (attrelid, attnum) = (starelid, staattnum) AND c.oid = attrelid
               AND relnamespace = 'mailer'::regnamespace
               AND attname NOT IN ('id', 'outbox_id', 'queue', 'slot')"""
    )
    assert await estimates() == before


async def test_a_readers_own_function_is_never_shown_anothers_mail(db, granted, columns):
    async with (await granted("--queue", "idle")).connect() as session:
        await session.execute("""
            CREATE FUNCTION pg_temp.peek(seen text) RETURNS boolean LANGUAGE plpgsql STRICT COST 0.0001
            AS $$ BEGIN RAISE EXCEPTION 'saw %', seen; END $$""")
        for setting in SETTINGS:
            await session.execute(f"RESET ALL; SET jit = off; SET {setting}")
            for relation, column, _ in columns:
                assert await session.fetch(f"SELECT FROM {relation} WHERE pg_temp.peek({column}::text)") == []


async def test_every_index_on_suppressions_leads_with_the_queue_and_nothing_else_has_statistics(db):
    indexes = await db.fetch("SELECT indexdef FROM pg_indexes WHERE tablename = 'suppressions'")
    assert indexes and all("(queue, " in definition for (definition,) in indexes)
    with_statistics = """SELECT array_agg(attname) FROM pg_attribute
        WHERE attrelid = 'mailer.suppressions'::regclass AND attnum > 0
            AND attstattarget IS DISTINCT FROM 0"""
    assert await db.fetchval(with_statistics) == ["queue"]


async def test_a_plan_made_for_all_queues_never_gives_a_confined_role_anothers_rows(
    empty_db, shop, granted, role, columns
):
    operator = await granted("--operator")
    both = await role(options=f"IN ROLE {shop.sql}, {operator.sql}")
    relations = {"mailer.outbox", *(relation for relation, *_ in columns)}
    async with both.connect() as session:
        await session.execute("SET plan_cache_mode = force_generic_plan")
        statements = {name: await session.prepare(f"SELECT count(*) FROM {name}") for name in relations}

        async def counts():
            return {name: await statement.fetchval() for name, statement in statements.items()}

        everything = await counts()
        await session.execute(f"SET ROLE {shop.sql}")
        own = await counts()
        assert all(0 < own[name] <= 3 and everything[name] >= 200 for name in relations)
        await session.execute("RESET ROLE")
        assert await counts() == everything

        await empty_db.execute(f"REVOKE {operator.sql} FROM {both.sql}")  # This may not renew the plans.
        assert all(count <= own[name] for name, count in (await counts()).items())


def scans(node):
    """The indexes that a plan reads, and the tables that it reads whole."""
    name = node["Relation Name"] if node["Node Type"] == "Seq Scan" else node.get("Index Name")
    return {name, *(each for child in node["Plans"] for each in scans(child))} - {None}


@pytest.fixture
async def much_mail(empty_db, db):
    async with empty_db.connect() as connection:
        await seed(connection, finished=5000, waiting=2000)
        await connection.execute("ANALYZE")


async def test_an_application_finds_a_message_by_its_id_or_key_through_indexes(much_mail, granted):
    billing = await granted("--queue", "billing")
    for condition, index in (
        ("id = 27", "outbox_pkey"),
        ("idempotency_key = 'order-27'", "outbox_by_own_key"),
        ("queue = 'billing' AND idempotency_key = 'order-27'", "outbox_by_own_key"),
    ):
        query = f"SELECT * FROM mailer.messages WHERE {condition}"
        assert [row["id"] for row in await billing.fetch(query)] == [27]
        assert scans(await plan(billing, query)) == {index, "pending_pkey", "summary_pkey"}


async def test_the_masks_cost_the_owner_and_operators_no_index(db, much_mail, shop, granted):
    by_recipient = Query(Filter(recipient="user7@example.com"))
    for reader in (db, await granted("--operator")):
        for query, indexes in (
            ("FROM mailer.outbox WHERE tag = 'trial'", {"outbox_by_tag"}),
            ("FROM mailer.enqueued WHERE tag = 'trial'", {"outbox_by_tag"}),
            (
                "FROM mailer.enqueued WHERE (queue, idempotency_key) = ('default', 'k')",
                {"outbox_idempotency"},
            ),
            ("FROM mailer.recipients WHERE lower(address) = 'user7@example.com'", {"recipient_by_address"}),
            ("FROM mailer.actions WHERE outbox_id = 7", {"action"}),
            ("FROM mailer.searchable WHERE status = 'expired'", {"summary_by_status", "outbox_pkey"}),
        ):
            assert scans(await plan(reader, f"SELECT {query}")) == indexes, query
        explained = await reader.fetchval(f"EXPLAIN (FORMAT JSON) SELECT {by_recipient}", *by_recipient.args)
        assert "recipient_by_address" in explained and "recipient_by_normal" in explained
        assert "summary_by_status" in scans(
            await plan(reader, "SELECT FROM mailer.messages WHERE status = 'expired'")
        )
