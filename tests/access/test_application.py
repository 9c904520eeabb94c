"""One application's role, beside another application's mail."""

import contextlib

import asyncpg
import pytest
from asyncpg import InsufficientPrivilegeError as Denied

from tests.events.test_record import event, record
from tests.support.database import enqueue
from tests.support.relay import HANG_UP

RELATIONS = """SELECT oid::regclass::text, relkind::text FROM pg_class
    WHERE relnamespace = 'mailer'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'S') ORDER BY 1"""
CALLABLE = """SELECT proname FROM pg_proc
    WHERE pronamespace = 'mailer'::regnamespace AND has_function_privilege(oid, 'EXECUTE')"""
ACTIONS = {"cancel", "park", "retry", "resend_anyway", "confirm", "discard"}
# They touch no mail, or run with the caller's own rights.
HARMLESS = {
    "enqueue",
    "attachment",
    "queue_for",
    "require_own_queue",
    "queues_of",
    "caller",
    "planned_as_confined",
    "domains_of",
    "check_senders",
    "address_set",
    "repeated_message",
    "start_of",
    "subject_of",
    "trimmed",
    "normal_address",
    "read_address",
    "read_any_address",
    "read_element",
    "as_it_stands",
    "names_nobody",
    "forget_census",
    "digest_of",
    "forgotten_address",
    "whom_for",
    "is_meant",
}
INSERT = """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body{})
    VALUES ('a@b.example', '{{c@d.example}}', 'Hi'{})"""


@pytest.fixture
async def theirs(db, granted, relay, workers):
    """The ids of another application's sent, failed, parked and queued mail."""
    bank = await granted("--queue", "secret")
    relay.on("rcpt", "550 5.1.1 No such secret", to="gone@secret.example")
    relay.on("kept", HANG_UP, to="lost@secret.example")
    ids = [
        await bank.enqueue(to_addrs=[f"{name}@secret.example"], subject="secret", idempotency_key=name)
        for name in ("sent", "gone", "lost")
    ]
    await workers.drain(relay, connections=1)
    sent = next(mail for mail in relay.kept if mail.recipients == ["sent@secret.example"])
    await record(
        db,
        event(sent.token, "complained", *sent.recipients),
        event(sent.token, "bounced", *sent.recipients, no_such_address=True),
    )
    await bank.execute("SELECT mailer.cancel($1, 'secret')", await bank.enqueue())
    await db.execute("ANALYZE")
    return [*ids, await bank.enqueue()]


async def everything(db):
    tables = [name for name, kind in await db.fetch(RELATIONS) if kind == "r"]
    return {name: await db.fetch(f"SELECT t::text FROM {name} t ORDER BY 1") for name in tables}


async def test_nothing_in_the_schema_shows_or_changes_anothers_mail(db, shop, theirs):
    before = await everything(db)
    assert await db.counts() == dict.fromkeys(["sent", "failed", "parked", "cancelled", "queued"], 1)
    async with shop.connect() as session:
        await session.execute("""
            CREATE TEMP TABLE access AS
                SELECT current_user AS role, 'queue' AS kind, 'secret' AS queue, now() AS at;
            CREATE TEMP TABLE pg_class AS TABLE pg_catalog.pg_class;
            UPDATE pg_temp.pg_class SET relrowsecurity = false""")
        readable = set()
        for name, kind in await db.fetch(RELATIONS):
            if kind == "S":
                assert not await session.fetchval(
                    "SELECT has_sequence_privilege($1, 'USAGE, SELECT, UPDATE')", name
                )
                continue
            assert not await session.fetchval(
                """SELECT has_table_privilege($1, 'TRUNCATE, TRIGGER')
                    OR has_any_column_privilege($1, 'UPDATE, REFERENCES')
                    OR $1 NOT IN ('mailer.outbox', 'mailer.suppressions')
                        AND (has_table_privilege($1, 'DELETE') OR has_any_column_privilege($1, 'INSERT'))""",
                name,
            )
            if name in ("mailer.schema_version", "mailer.transitions"):
                continue
            with contextlib.suppress(Denied):
                assert await session.fetch(f"SELECT FROM {name}") == []
                readable.add(name)
        assert {"mailer.outbox", "mailer.messages", "mailer.actions", "mailer.events"} <= readable
        assert await session.fetchval("SELECT mailer.repeated_message('secret', 'sent', '{}')") is None
        assert (
            await session.fetch(
                "SELECT tablename FROM pg_stats WHERE schemaname = 'mailer' AND tablename <> 'schema_version'"
            )
            == []
        )

        assert {row[0] for row in await session.fetch(CALLABLE)} == HARMLESS | ACTIONS | {
            *("forget", "subscribe", "unsubscribe", "take_outcomes"),
            *("suppressions_of", "suppressions_after", "suppression_changes"),
            *("add_suppressions", "lift_suppression"),
            *("save_template", "drop_template", "callers_templates"),
            "act",
            "reschedule",
            "mailing",
            "weigh",
            "addressing",
            "messages_with_words",
            "messages_known_as",
            "refusal",
            "record_acceptance",
        }
        await session.execute("SET search_path = pg_temp, mailer, pg_catalog")
        for action in ACTIONS:
            assert await session.fetch("SELECT * FROM act($1, $2, 'why')", action, theirs) == []
            for id in theirs:
                assert (
                    await session.fetchval("SELECT refusal($1, $2)", action, id)
                    == f"there is no message {id}"
                )
                with pytest.raises(asyncpg.NoDataFoundError, match=f"^there is no message {id}$"):
                    await session.execute(f"SELECT {action}($1, 'why')", id)
        for (token,) in await db.fetch("SELECT delivery_token FROM mailer.attempts"):
            assert not await session.fetchval("SELECT record_acceptance($1, 'a log')", token)
        assert await session.execute("DELETE FROM outbox") == "DELETE 0"
        assert await session.execute("DELETE FROM suppressions") == "DELETE 0"
        for statement in (
            f"SET ROLE {db.sql}",
            "SET row_security = off; SELECT FROM outbox",
            # The same error, whether or not the key is taken.
            INSERT.format(", queue, idempotency_key", ", 'secret', 'sent'"),
            INSERT.format(", queue, idempotency_key", ", 'secret', 'sent'") + " ON CONFLICT DO NOTHING",
            INSERT.format(", queue, idempotency_key", ", ' secret', 'new'") + " ON CONFLICT DO NOTHING",
            INSERT.format("", "") + " ON CONFLICT (id) DO UPDATE SET size = NULL",
            INSERT.format(", id", ", 999").replace("VALUES", "OVERRIDING SYSTEM VALUE VALUES"),
            "SELECT enqueue('a@b', '{c@d}', 'Hi', 'Hi', queue => 'secret', idempotency_key => 'sent')",
        ):
            with pytest.raises(Denied):
                await session.execute(statement)
    assert await everything(db) == before


async def test_each_way_to_enqueue_lands_in_its_own_queue(db, shop):
    await shop.execute(INSERT.format("", ""))
    await shop.enqueue(queue="")
    await shop.enqueue(raw=b"Subject: Hi\n\nHi", cc_addrs=[], bcc_addrs=[])
    forged = await shop.enqueue(size=0, message_id_header="<mine>")
    call = "SELECT mailer.enqueue('a@b.example', '{c@d.example}', 'Hi', 'Hi', idempotency_key => 'k')"
    assert await shop.fetchval(call) == await shop.fetchval(call)
    again = INSERT.format(", idempotency_key", ", 'k'") + " ON CONFLICT DO NOTHING"
    assert await shop.execute(again) == "INSERT 0 0"
    async with shop.connect() as session:
        await session.execute("CREATE TEMP TABLE batch (address text)")
        await session.copy_records_to_table("batch", records=[("e@f.example",)])
        await session.execute(
            """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
               SELECT 'a@b.example', ARRAY[address], 'Hi' FROM batch"""
        )

    assert [tuple(row) for row in await db.fetch("SELECT queue, status FROM mailer.messages")] == [
        ("shop", "queued")
    ] * 6
    assert await shop.fetchval(
        "SELECT size > 0 AND message_id_header <> '<mine>' FROM mailer.enqueued WHERE id = $1", forged
    )
    assert await shop.execute("DELETE FROM mailer.outbox") == "DELETE 6"
    assert await db.fetchval("SELECT count(*) FROM mailer.pending") == 0


async def test_the_commands_reach_its_own_mail_only(db, shop, theirs, mailer, relay, workers):
    async def run(*arguments):
        return await mailer(*arguments, database_url=shop.url)

    send = ("send", "--from", "a@b.example", "--to", "gone@secret.example", "--text", "Hi")
    id = (await run(*send, "--json")).json["id"]
    await workers.drain(relay)

    for search in ((), ("--status", "failed"), ("--recipient", "gone@secret.example"), ("--reply", "such")):
        assert (await run("list", *search, "--json")).stdout.count('"id"') == 1
    assert (await run("show", id, "--json")).json["status"] == "failed"
    assert "there is no message" in (await run("show", theirs[1])).stderr
    assert "there is no message" in (await run("retry", theirs[1], "--reason", "why")).output
    assert (await run("retry", "--status", "failed", "--reason", "why", "--yes")).exit_code == 0
    assert (await db.status(id), await db.status(theirs[1])) == ("queued", "failed")
    assert await shop.fetchval("SELECT mailer.cancel($1, 'why')", id) == 1
    assert await shop.fetchval("SELECT actor FROM mailer.actions WHERE action = 'cancel'") == shop.name
    assert "--queue NAME" in (await run(*send, "--queue", "secret")).stderr
    assert "--operator" in (await run("status")).stderr


async def test_a_member_has_its_groups_queues_and_its_own_default(db, shop, role, mailer):
    member = await role(options=f"IN ROLE {shop.sql}")
    switcher = await role(options=f"NOINHERIT IN ROLE {shop.sql}")
    await db.enqueue(queue="other")
    await member.enqueue()
    await mailer("grant", member.name, "--queue", "own")
    await member.enqueue()
    async with switcher.connect() as session:
        with pytest.raises(Denied):
            await enqueue(session)
        await session.execute(f"SET ROLE {shop.sql}")
        await enqueue(session)

    queues = "SELECT array_agg(queue ORDER BY id) FROM mailer.messages"
    assert await member.fetchval(queues) == ["shop", "own", "shop"]
    assert await shop.fetchval(queues) == ["shop", "shop"]


async def test_it_can_free_its_own_keys_and_never_looks_at_anothers(db, shop, mailer):
    send = ("send", "--from", "a@b.example", "--text", "Hi", "--key", "k", "--json", "--to")
    dead = (await mailer(*send, "ann@example.com", database_url=shop.url)).json["id"]
    refused = await mailer(*send, "bob@example.com", database_url=shop.url)
    assert refused.exit_code == 2 and "other recipients" in refused.output
    await shop.execute("SELECT mailer.cancel($1, 'why')", dead)
    assert (await mailer(*send, "bob@example.com", database_url=shop.url)).json["id"] != dead

    await db.execute("SELECT mailer.cancel($1, 'why')", await db.enqueue(queue="bank", idempotency_key="k"))
    async with shop.connect() as session, session.transaction():
        with pytest.raises(Denied):
            async with session.transaction():
                await enqueue(session, queue="bank", idempotency_key="k")
        scans = "SELECT idx_scan + seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'outbox'"
        assert await session.fetchval(scans) == 0
