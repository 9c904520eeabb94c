-- What applications and people read. visible.sql explains the masks, which every column needs but an id or a queue.

CREATE VIEW mailer.enqueued AS
SELECT id, created_at, from_addr, reply_to, to_addrs, cc_addrs, bcc_addrs, subject, text_body, html_body, headers,
    attachments, raw, envelope_from, queue, priority, send_at, expires_at, idempotency_key, if_unsure, tag, metadata,
    message_id_header, size, template, vars, template_version
FROM mailer.visible;

-- For a confined reader, `t` is looked up for each message. For any other it is a plain join, which can start at a status.
CREATE VIEW mailer.messages AS
SELECT o.id, o.queue, CASE WHEN shown THEN t.status END AS status, o.from_addr, o.to_addrs, o.cc_addrs, o.bcc_addrs,
    coalesce(o.subject, mailer.subject_of(o.raw)) AS subject,
    o.tag, o.metadata, o.priority, o.idempotency_key, CASE WHEN shown THEN t.attempts END AS attempts,
    CASE WHEN shown THEN t.delivery_token END AS delivery_token, o.message_id_header,
    CASE WHEN shown THEN t.next_attempt_at END AS next_attempt_at, CASE WHEN shown THEN t.last_reply END AS last_reply,
    CASE WHEN shown THEN t.cause END AS cause, o.created_at, o.send_at, o.expires_at,
    CASE WHEN shown THEN t.finished_at END AS finished_at, o.template, o.template_version
FROM mailer.visible o JOIN LATERAL (
    SELECT p.id,
        CASE WHEN s.parked THEN 'parked' WHEN p.token IS NULL THEN 'queued' ELSE 'sending' END AS status,
        coalesce(s.attempts, 0) AS attempts, coalesce(p.token, s.token) AS delivery_token,
        CASE WHEN p.token IS NULL THEN p.due_at END AS next_attempt_at,
        s.reply AS last_reply, s.cause, NULL::timestamptz AS finished_at
    FROM mailer.pending p LEFT JOIN mailer.summary s USING (id) WHERE NOT confined OR p.id = own_id
    UNION ALL
    SELECT s.id, s.status, s.attempts, s.token, NULL, s.reply, s.cause, CASE WHEN NOT s.parked THEN s.changed_at END
    FROM mailer.summary s
    WHERE NOT EXISTS (SELECT FROM mailer.pending p WHERE p.id = s.id) AND (NOT confined OR s.id = own_id)
) t ON confined OR t.id = o.id, LATERAL (SELECT NOT confined OR t.id = own_id AS shown) mask;

-- Each recipient's weightiest event. Deriving it makes the order of arrival irrelevant.
CREATE VIEW mailer.delivery AS
SELECT DISTINCT ON (outbox_id, slot) outbox_id, slot, kind, coalesce(at, recorded_at) AS at, detail FROM mailer.event e
ORDER BY outbox_id, slot, array_position('{complained,bounced,delivered}', kind), no_such_address DESC, e.at, token;

CREATE VIEW mailer.recipients AS
SELECT r.outbox_id, r.address,
    CASE WHEN r.status = 'queued' AND r.open_token IS NOT NULL THEN 'sending' ELSE r.status END AS status,
    r.reply, r.cause, r.token AS delivery_token, r.delivery, r.delivery_at, r.delivery_detail
FROM mailer.visible_recipient r;

CREATE VIEW mailer.attempts AS
SELECT outbox_id, CASE WHEN shown THEN token END AS delivery_token, CASE WHEN shown THEN relay END AS relay,
    CASE WHEN shown THEN stage END AS stage, CASE WHEN shown THEN outcome END AS outcome,
    CASE WHEN shown THEN reply END AS reply, CASE WHEN shown THEN started_at END AS started_at,
    CASE WHEN shown THEN finished_at END AS finished_at
FROM (
    SELECT outbox_id, token, relay, stage, outcome, reply, started_at, finished_at FROM mailer.attempt
    UNION ALL
    SELECT id, token, relay, CASE WHEN mark IS NULL THEN 'claim' ELSE 'dot' END, NULL, NULL, claimed_at, NULL
    FROM mailer.pending WHERE token IS NOT NULL
) a LEFT JOIN mailer.own_ids ON message = outbox_id,
    mailer.reader, LATERAL (SELECT NOT confined OR own_id = outbox_id AS shown) mask
WHERE CASE WHEN confined THEN own_id WHEN sees_all THEN outbox_id END IS NOT NULL;

CREATE VIEW mailer.actions AS
SELECT outbox_id, CASE WHEN shown THEN action END AS action, CASE WHEN shown THEN actor END AS actor,
    CASE WHEN shown THEN reason END AS reason, CASE WHEN shown THEN at END AS at,
    CASE WHEN shown THEN recipients END AS recipients
FROM mailer.action LEFT JOIN mailer.own_ids ON message = outbox_id,
    mailer.reader, LATERAL (SELECT NOT confined OR own_id = outbox_id AS shown) mask
WHERE CASE WHEN confined THEN own_id WHEN sees_all THEN outbox_id END IS NOT NULL;

CREATE VIEW mailer.events AS
SELECT e.outbox_id, CASE WHEN shown THEN r.address END AS address, CASE WHEN shown THEN e.token END AS delivery_token,
    CASE WHEN shown THEN e.kind END AS kind, CASE WHEN shown THEN e.no_such_address END AS no_such_address,
    CASE WHEN shown THEN e.source END AS source, CASE WHEN shown THEN e.detail END AS detail,
    CASE WHEN shown THEN coalesce(e.at, e.recorded_at) END AS at
FROM mailer.event e JOIN mailer.recipient r USING (outbox_id, slot) LEFT JOIN mailer.own_ids ON message = e.outbox_id,
    mailer.reader, LATERAL (SELECT NOT confined OR own_id = e.outbox_id AND own_id = r.outbox_id AS shown) mask
WHERE CASE WHEN confined THEN own_id WHEN sees_all THEN e.outbox_id END IS NOT NULL;
