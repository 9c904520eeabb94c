"""Fills a migrated, empty database with a month of mail, by writing its internal tables directly.

Of the finished mail, 1% failed and 0.1% is parked. The waiting mail is the newest, and a tenth of it has been
deferred once. Message N goes to userN@example.com, but one in 50 goes to often@example.com.
Its key is order-N. Of the sent mail, 1% bounced, and half is known to be delivered.
"""

_MAIL = """
CREATE TEMPORARY VIEW mail AS
SELECT id::bigint, status,
    now() - CASE WHEN id <= {finished} THEN interval '1 hour' + interval '30 days' * (1 - id / {finished}.0)
        ELSE interval '10 minutes' END AS at,
    CASE WHEN id <= 20 THEN 'retired' WHEN id % 7 < 4 THEN 'default' WHEN id % 7 < 6 THEN 'newsletter'
        ELSE 'billing' END AS queue,
    CASE WHEN id <= 20 THEN 'trial' WHEN id % 7 < 2 THEN 'welcome' WHEN id % 7 < 4 THEN NULL
        WHEN id % 7 < 6 THEN 'campaign-' || id * 5 / {finished} ELSE 'invoice' END AS tag,
    CASE WHEN id % 50 = 1 THEN 'often' ELSE 'user' || id END || '@example.com' AS address,
    lpad(to_hex(id), 32, '0')::uuid AS token,
    id <= {finished} OR id % 10 = 0 AS tried,
    CASE status WHEN 'parked' THEN 'no final reply' WHEN 'queued' THEN 'greylisted'
        WHEN 'failed' THEN (ARRAY['unknown user', 'mailbox full', 'spam'])[id % 3 + 1] END AS cause,
    CASE status WHEN 'sent' THEN '250 2.0.0 Ok' WHEN 'parked' THEN 'timeout while waiting for the final reply'
        WHEN 'queued' THEN '451 4.7.1 Try again later'
        ELSE (ARRAY['550 5.1.1 No such user', '552 5.2.2 Mailbox full', '554 5.7.1 Spam'])[id % 3 + 1]
    END AS reply
FROM generate_series(1, {finished} + {waiting}) id, LATERAL (SELECT CASE
    WHEN id > {finished} THEN 'queued' WHEN id % {fail_every} = 0 THEN 'failed'
    WHEN id % 1000 = 555 THEN 'parked' ELSE 'sent' END AS status) s
"""
# As Django writes it. One subject in ten is not ASCII, and so is encoded.
_RAW = r"""convert_to(concat_ws(E'\r\n',
    'Content-Type: text/plain; charset="utf-8"', 'MIME-Version: 1.0', 'Content-Transfer-Encoding: 7bit',
    'Subject: ' || CASE WHEN id % 10 = 3 THEN '=?utf-8?q?Bestellbest=C3=A4tigung_' || id || '?='
        ELSE 'Order ' || id END,
    'From: Shop <hi@shop.example>', 'To: Customer <' || address || '>',
    'Date: Fri, 08 Jan 2027 12:00:00 -0000', 'Message-ID: <' || id || '@shop.example>',
    '', repeat('Thank you for your order! ', 100)), 'UTF8')"""
_ROWS = """
INSERT INTO mailer.outbox (
    id, created_at, from_addr, to_addrs, subject, text_body, raw, queue, tag, message_id_header, size,
    idempotency_key)
OVERRIDING SYSTEM VALUE
SELECT id, at, 'hi@shop.example', ARRAY[address], CONTENT, queue, TAG,
    '<' || id || '@shop.example>', 20, 'order-' || id FROM mail;

INSERT INTO mailer.recipient (outbox_id, slot, tries, token, address, status, reply, cause)
SELECT id, 1, 1, token, address, status, reply, cause FROM mail WHERE tried
UNION ALL SELECT id, 1, 0, NULL, address, status, NULL, NULL FROM mail WHERE NOT tried;

INSERT INTO mailer.attempt (outbox_id, started_at, finished_at, token, relay, stage, outcome, reply, reached)
SELECT id, at, at, token, 'default', 'dot', replace(status, 'queued', 'deferred'), reply, '{1}'
FROM mail WHERE tried;

INSERT INTO mailer.summary (
    id, changed_at, token, attempts, waiting, parked, failed, queue, status, reply, cause)
SELECT id, at, token, 1, status = 'queued', status = 'parked', status = 'failed', queue, status, reply, cause
FROM mail WHERE tried;

INSERT INTO mailer.event (outbox_id, slot, token, kind, no_such_address, at, source)
SELECT id, 1, token, CASE WHEN id % 100 = 42 THEN 'bounced' ELSE 'delivered' END, false, at, 'postfix'
FROM mail WHERE status = 'sent' AND id % 2 = 0;

INSERT INTO mailer.pending (id, due_at, size, priority, queue, sender)
SELECT id, at, 20, 0, queue, 'hi@shop.example' FROM mail WHERE status = 'queued';

SELECT setval(pg_get_serial_sequence('mailer.outbox', 'id'), max(id)) FROM mailer.outbox;
"""
_INDEXES = """
SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'mailer' AND indexdef NOT LIKE 'CREATE UNIQUE%'
"""


async def seed(connection, *, finished, waiting, fail_every=100, raw=False, tag="tag"):
    """Needs a superuser, to turn the triggers off. It leaves the tables without statistics.

    `tag` is an SQL expression, of a message's `id` and its usual `tag`.
    """
    async with connection.transaction():
        await connection.execute(
            "SET LOCAL session_replication_role = replica; SET LOCAL maintenance_work_mem = '256MB'"
        )
        indexes = await connection.fetch(_INDEXES)  # Quicker to build afterwards.
        for name, _ in indexes:
            await connection.execute(f"DROP INDEX mailer.{name}")
        await connection.execute(_MAIL.format(finished=finished, waiting=waiting, fail_every=fail_every))
        content = f"NULL, NULL, {_RAW}" if raw else "'Order ' || id, 'Thank you!', NULL"
        await connection.execute(_ROWS.replace("CONTENT", content).replace("TAG", tag) + "DROP VIEW mail")
        for _, definition in indexes:
            await connection.execute(definition)


async def forget_statistics(db):
    """As if the tables were last analyzed with none of their rows committed. Needs a superuser."""
    await db.execute("""
        DELETE FROM pg_statistic USING pg_class c
        WHERE c.oid = starelid AND relnamespace = 'mailer'::regnamespace;
        UPDATE pg_class SET reltuples = 0, relpages = 1, relallvisible = 0
        WHERE relnamespace = 'mailer'::regnamespace""")
