-- What applications and people read. A view reads with its owner's rights, past row-level security, so each
-- one filters by the reader's queues itself. The subqueries make that one call for each query, not each row.

CREATE VIEW mailer.visible AS
SELECT id, created_at, from_addr, reply_to, to_addrs, cc_addrs, bcc_addrs, subject, text_body, html_body, headers,
    attachments, raw, envelope_from, queue, priority, send_at, expires_at, idempotency_key, if_unsure, tag, metadata,
    message_id_header, size
FROM mailer.outbox
WHERE (SELECT mailer.queues_of(current_user)) IS NULL OR mailer.is_among(queue, (SELECT mailer.queues_of(current_user)));

CREATE VIEW mailer.messages AS
SELECT o.id, o.queue, t.status, o.from_addr, o.to_addrs, o.cc_addrs, o.bcc_addrs, o.subject, o.tag, o.metadata,
    o.priority, o.idempotency_key, t.attempts, t.delivery_token, o.message_id_header, t.next_attempt_at,
    t.last_reply, t.cause, o.created_at, o.send_at, o.expires_at, t.finished_at
FROM mailer.visible o JOIN (
    SELECT p.id,
        CASE WHEN s.parked THEN 'parked' WHEN p.token IS NULL THEN 'queued' ELSE 'sending' END AS status,
        coalesce(s.attempts, 0) AS attempts, coalesce(p.token, s.token) AS delivery_token,
        CASE WHEN p.token IS NULL THEN p.due_at END AS next_attempt_at,
        s.reply AS last_reply, s.cause, NULL::timestamptz AS finished_at
    FROM mailer.pending p LEFT JOIN mailer.summary s USING (id)
    UNION ALL
    SELECT s.id, s.status, s.attempts, s.token, NULL, s.reply, s.cause, CASE WHEN NOT s.parked THEN s.changed_at END
    FROM mailer.summary s WHERE NOT EXISTS (SELECT FROM mailer.pending p WHERE p.id = s.id)
) t USING (id);

-- Each recipient's weightiest event. Deriving it makes the order of arrival irrelevant.
CREATE VIEW mailer.delivery AS
SELECT DISTINCT ON (outbox_id, slot) outbox_id, slot, kind, coalesce(at, recorded_at) AS at, detail FROM mailer.event e
ORDER BY outbox_id, slot, array_position('{complained,bounced,delivered}', kind), no_such_address DESC, e.at, token;

-- Subqueries, unlike a join, cost nothing to a query that leaves their columns out.
CREATE VIEW mailer.recipients AS
SELECT r.outbox_id, r.address,
    CASE WHEN r.status = 'queued' AND p.token IS NOT NULL THEN 'sending' ELSE r.status END AS status,
    r.reply, r.cause, r.token AS delivery_token,
    (SELECT kind FROM mailer.delivery d WHERE d.outbox_id = r.outbox_id AND d.slot = r.slot) AS delivery,
    (SELECT at FROM mailer.delivery d WHERE d.outbox_id = r.outbox_id AND d.slot = r.slot) AS delivery_at,
    (SELECT detail FROM mailer.delivery d WHERE d.outbox_id = r.outbox_id AND d.slot = r.slot) AS delivery_detail
FROM mailer.recipient r LEFT JOIN mailer.pending p ON p.id = r.outbox_id
JOIN mailer.visible v ON v.id = r.outbox_id;

CREATE VIEW mailer.attempts AS
SELECT a.* FROM (
    SELECT outbox_id, token AS delivery_token, relay, stage, outcome, reply, started_at, finished_at FROM mailer.attempt
    UNION ALL
    SELECT id, token, relay, CASE WHEN mark IS NULL THEN 'claim' ELSE 'dot' END, NULL, NULL, claimed_at, NULL
    FROM mailer.pending WHERE token IS NOT NULL
) a JOIN mailer.visible v ON v.id = a.outbox_id;

CREATE VIEW mailer.actions AS
SELECT outbox_id, action, actor, reason, at, recipients FROM mailer.action JOIN mailer.visible v ON v.id = outbox_id;

CREATE VIEW mailer.events AS
SELECT e.outbox_id, r.address, e.token AS delivery_token, e.kind, e.no_such_address, e.source, e.detail,
    coalesce(e.at, e.recorded_at) AS at
FROM mailer.event e JOIN mailer.recipient r USING (outbox_id, slot) JOIN mailer.visible v ON v.id = e.outbox_id;
