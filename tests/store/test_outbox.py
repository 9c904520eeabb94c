"""What an application can do with mailer.outbox."""

import asyncio
import base64

import asyncpg
import pytest

from mailer.store.migrations import migrate
from tests.support.database import enqueue
from tests.support.ledger import addresses
from tests.support.waiting import eventually

SECRET = "https://shop.example/reset/s3cr3t"
RAW = f"Subject: Reset\r\n\r\n{SECRET}\r\n".encode()
CONTENT = base64.b64encode(b"file").decode()
ENQUEUE = """
    SELECT mailer.enqueue(from_addr => 'hi@shop.example', to_addrs => ARRAY['ann@example.com'],
                          subject => $1, text_body => 'Hello!', idempotency_key => $2)
"""
INSERT_ONCE = """
    INSERT INTO mailer.outbox (from_addr, to_addrs, text_body, queue, idempotency_key)
    VALUES ('hi@shop.example', ARRAY['ann@example.com'], 'Hello!', $1, $2) ON CONFLICT DO NOTHING
"""

# The columns, and a word that the error must have.
MISTAKES = {
    "no sender": ({"from_addr": None}, "from_addr"),
    "empty sender": ({"from_addr": ""}, "from_addr"),
    "no recipient": ({"to_addrs": None}, "recipient"),
    "empty recipients": ({"to_addrs": [], "cc_addrs": [], "bcc_addrs": []}, "recipient"),
    "too many recipients": ({"to_addrs": addresses(600), "bcc_addrs": addresses(401, "bcc")}, "recipients"),
    "no content": ({"subject": None, "text_body": None}, "text_body"),
    "empty content": ({"subject": "", "text_body": "", "html_body": "", "raw": b""}, "text_body"),
    "raw beside a body": ({"raw": RAW}, "raw"),
    "headers as a list": ({"headers": [SECRET]}, "headers"),
    "nested header": ({"headers": {"X-Link": {"url": SECRET}}}, "header"),
    "header name with a line break": ({"headers": {"X-A\r\nBcc": "eve@example.com"}}, "header"),
    "the token's header": ({"headers": {"x-mailer-token": SECRET}}, "header"),
    "Bcc as a header": ({"headers": {"BCC": "eve@example.com"}}, "header"),
    "Content-Type as a header": ({"headers": {"Content-Type": "text/html"}}, "header"),
    "attachments as an object": ({"attachments": {"filename": "a", "content": CONTENT}}, "attachment"),
    "attachment as a string": ({"attachments": [SECRET]}, "attachment"),
    "attachment without content": ({"attachments": [{"filename": "a.txt"}]}, "attachment"),
    "attachment without a name": ({"attachments": [{"content": CONTENT}]}, "attachment"),
    "attachment not in base64": ({"attachments": [{"filename": "a", "content": SECRET}]}, "attachment"),
    "unknown if_unsure": ({"if_unsure": "panic"}, "if_unsure"),
}


def everything_said(error):
    return " ".join(map(str, error.as_dict().values()))


async def test_a_new_row_is_queued_with_its_recipients(db):
    id = await db.enqueue(
        to_addrs=["Ann <ann@example.com>", " bob@example.com\n"],
        cc_addrs=['"Doe, Cy" <cy@example.com>'],
        bcc_addrs=["di@example.com"],
        tag="welcome",
    )

    message = await db.message(id)
    assert (message["status"], message["queue"], message["tag"]) == ("queued", "default", "welcome")
    assert (message["attempts"], message["delivery_token"], message["finished_at"]) == (0, None, None)
    assert await db.recipient_statuses(id) == {
        f"{name}@example.com": "queued" for name in ("ann", "bob", "cy", "di")
    }
    assert await db.attempts(id) == []


@pytest.mark.parametrize(("columns", "word"), MISTAKES.values(), ids=MISTAKES)
async def test_a_programmers_mistake_is_refused_by_name_without_the_rows_contents(db, columns, word):
    with pytest.raises(asyncpg.PostgresError, match=word) as refusal:
        await db.enqueue(**{"subject": SECRET, "text_body": SECRET} | columns)

    assert "s3cr3t" not in everything_said(refusal.value)
    assert "@example.com" not in everything_said(refusal.value)
    assert await db.counts() == {}


async def test_the_size_limit(db):
    insert = """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
                VALUES ('hi@shop.example', ARRAY['ann@example.com'], repeat('s3cr3t....', $1))"""

    await db.execute(insert, 4_000_000)
    with pytest.raises(asyncpg.PostgresError, match="42") as refusal:
        await db.execute(insert, 4_500_000)

    assert "s3cr3t" not in everything_said(refusal.value)


async def test_a_thousand_recipients_are_allowed(db):
    assert len(await db.recipients(await db.enqueue(to_addrs=addresses(1000)))) == 1000


@pytest.mark.parametrize(
    "typed", ["not an address", "a@b@c", "<", "a@example.com\r\nRCPT TO:<e@x>", "é" * 9000]
)
async def test_what_an_end_user_typed_does_not_abort_the_transaction(db, typed):
    id = await db.enqueue(to_addrs=[typed, "ann@example.com"], subject=typed, reply_to=typed)

    assert (await db.recipient_statuses(id))["ann@example.com"] == "queued"


async def test_null_and_empty_mean_unset(db, relay, workers):
    empty = dict.fromkeys(
        ["reply_to", "html_body", "envelope_from", "queue", "idempotency_key", "if_unsure", "tag"], ""
    ) | {"cc_addrs": [], "bcc_addrs": [], "headers": {}, "attachments": {}, "metadata": {}, "raw": b""}
    null = dict.fromkeys([*empty, "priority", "send_at", "expires_at"])
    json_null = dict.fromkeys(["headers", "attachments", "metadata"], "null")
    ids = [await db.enqueue(**row) for row in (empty, empty | {"attachments": []}, null, null, json_null)]

    await workers.drain(relay)

    for id in ids:
        message = await db.message(id)
        assert (message["status"], message["queue"], message["tag"]) == ("sent", "default", None)
    assert relay.copies == {"ann@example.com": len(ids)}
    for mail in relay.kept:
        assert mail.sender == "hi@shop.example"
        assert mail.message.get_content_type() == "text/plain"
        assert "Cc" not in mail.message and "Reply-To" not in mail.message


async def test_a_key_is_stored_once_in_each_queue(db):
    rows = [("a", "order-1"), ("a", "order-1"), ("b", "order-1"), (None, "order-1"), ("", "order-1")]

    stored = [await db.execute(INSERT_ONCE, queue, key) == "INSERT 0 1" for queue, key in rows]

    assert stored == [True, False, True, True, False]
    assert await db.counts() == {"queued": 3}
    assert await db.fetchval("SELECT count(*) FROM mailer.recipients") == 3
    with pytest.raises(asyncpg.UniqueViolationError):
        await db.enqueue(queue="a", idempotency_key="order-1")


async def test_an_empty_key_never_conflicts(db):
    for key in ("", "", None, None):
        await db.execute(INSERT_ONCE, "a", key)

    assert await db.counts() == {"queued": 4}


async def test_a_key_lasts_as_long_as_its_row(db, relay, workers):
    first = await db.fetchval(ENQUEUE, "First", "order-1")
    await workers.drain(relay)

    assert await db.fetchval(ENQUEUE, "Second", "order-1") == first
    assert await db.counts() == {"sent": 1}
    assert (await db.message(first))["subject"] == "First"

    await db.execute("DELETE FROM mailer.outbox")
    assert await db.fetchval(ENQUEUE, "Third", "order-1") != first


async def test_enqueue_returns_the_first_id_even_if_that_was_not_yet_committed(db):
    async with db.connect() as connection, connection.transaction():
        first = await connection.fetchval(ENQUEUE, "First", "order-1")
        second = asyncio.create_task(db.fetchval(ENQUEUE, "Second", "order-1"))
        await eventually(lambda: db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    assert await second == first
    assert await db.counts() == {"queued": 1}


async def test_enqueue_takes_every_column_by_name(db):
    id = await db.fetchval("""
        SELECT mailer.enqueue(
            from_addr => 'hi@shop.example', reply_to => 'help@shop.example',
            envelope_from => 'b@shop.test',
            to_addrs => ARRAY['a@example.com'], cc_addrs => '{b@example.com}', bcc_addrs => '{c@example.com}',
            subject => 'Hi', text_body => 'text', html_body => '<p>', headers => '{"X-A": "1"}', raw => NULL,
            attachments => jsonb_build_array(mailer.attachment('a.txt', 'file'::bytea)),
            queue => 'shop', priority => 5, send_at => now(), expires_at => now() + interval '1 day',
            idempotency_key => 'k', if_unsure => 'resend', tag => 't', metadata => '{"order": 1}')
    """)

    row = await db.fetchrow("SELECT * FROM mailer.outbox WHERE id = $1", id)
    unset = [column for column, value in row.items() if value is None]
    assert unset == ["raw", "template", "vars", "template_version"]  # These stand in for the content.
    assert (row["queue"], row["priority"], row["if_unsure"]) == ("shop", 5, "resend")


async def test_copy_and_insert_select_are_delivered(db, relay, workers):
    async with db.connect() as connection:
        await connection.copy_records_to_table(
            "outbox",
            schema_name="mailer",
            columns=["from_addr", "to_addrs", "text_body"],
            records=[("hi@shop.example", [address], "Hello!") for address in addresses(20, "copy")],
        )
    await db.execute(
        """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body)
           SELECT 'hi@shop.example', ARRAY[address], 'Hello!' FROM unnest($1::text[]) AS address""",
        addresses(20),
    )

    await workers.drain(relay)

    assert relay.copies == dict.fromkeys(addresses(20, "copy") + addresses(20), 1)
    assert await db.counts() == {"sent": 40}


async def test_update_is_refused_with_a_hint(db):
    id = await db.enqueue()

    with pytest.raises(asyncpg.PostgresError) as refusal:
        await db.execute("UPDATE mailer.outbox SET subject = 'Changed'")

    assert refusal.value.hint
    assert (await db.message(id))["subject"] == "Welcome"


async def test_an_insert_does_not_depend_on_the_search_path(db):
    async with db.connect() as connection:
        await connection.execute("SET search_path = ''")
        id = await enqueue(connection)

    assert await db.status(id) == "queued"


async def test_an_application_may_have_the_old_reading_of_backslashes(db):
    async with db.connect() as connection:
        await connection.execute("SET standard_conforming_strings = off")
        id = await enqueue(
            connection,
            to_addrs=["w@example.com", "Jörg <j@Bücher.example>\n"],
            subject=None,
            text_body=None,
            raw=b"Message-ID: <own@shop.example>\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\n\nHi",
        )
        row = await connection.fetchrow("SELECT subject, message_id_header FROM mailer.messages")
    assert tuple(row) == ("Grüße", "<own@shop.example>")
    assert set(await db.recipients(id)) == {"w@example.com", "j@Bücher.example"}


async def test_header_names_are_read_alike_where_the_small_letter_of_i_has_no_dot(db, databases):
    has_icu = """SELECT current_setting('server_version_num')::integer >= 150000
        FROM pg_collation WHERE collname = 'tr-x-icu'"""
    if not await db.fetchval(has_icu):
        pytest.skip("this server cannot make a Turkish database")
    async with databases._open("template0 ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'tr'") as turkish:
        await migrate(turkish.url)
        for columns in (
            {"headers": {"Message-ID": "<a@b>", "LIST-UNSUBSCRIBE": "<mailto:a@b>"}},
            {"raw": b"Message-ID: <a@b>\nLIST-UNSUBSCRIBE: x\n\nHi", "subject": None, "text_body": None},
        ):
            id = await turkish.enqueue(**columns)
            assert (await turkish.message(id))["message_id_header"] == "<a@b>"
            assert await turkish.fetchval("SELECT mailer.is_list_mail($1)", id)
        with pytest.raises(asyncpg.InvalidParameterValueError, match="reserved"):
            await turkish.enqueue(headers={"MIME-Version": "1.0"})
