-- The rows that the reader may see. A view reads with its owner's rights, so these filter by the reader's queues.
--
-- Filtering is not enough: the estimates and counts of EXPLAIN would tell whether a guess fits a hidden row. So for
-- a confined reader each column is masked, as `CASE WHEN shown THEN column END`. That has no statistics and matches
-- no index, and `shown` holds only for a row that has passed the filter. Ids and queue names are left bare.
--
-- For any other reader the planner folds `confined` and `shown` to constants, and is left with the bare tables.

-- One row. `sees_all` is checked at run time, so that a plan made for all queues gives a confined role nothing.
-- Each view ties that check to a column: on its own, it would keep PostgreSQL 15 from dropping unused joins.
CREATE VIEW mailer.reader AS
SELECT confined, (SELECT mailer.queues_of(current_user)) IS NULL AS sees_all FROM mailer.planned_as_confined() confined;

-- `own_id` is the id again, from a function scan, which can only run after the filter. So whatever uses it never meets
-- a hidden row, in whichever order the planner puts conditions and joins. For a reader of all queues it is the constant 0.
--
-- The key is not masked, as it must match `outbox_by_own_key`. That index is safe, because it is always read with
-- the second condition below. Any other scan tests the first before the reader's own: see the policies in roles.sql.
-- That holds only behind a security barrier, so a view that shows the key needs one.
CREATE VIEW mailer.visible AS
SELECT id,
    CASE WHEN shown THEN created_at END AS created_at, CASE WHEN shown THEN from_addr END AS from_addr,
    CASE WHEN shown THEN reply_to END AS reply_to, CASE WHEN shown THEN to_addrs END AS to_addrs,
    CASE WHEN shown THEN cc_addrs END AS cc_addrs, CASE WHEN shown THEN bcc_addrs END AS bcc_addrs,
    CASE WHEN shown THEN subject END AS subject, CASE WHEN shown THEN text_body END AS text_body,
    CASE WHEN shown THEN html_body END AS html_body, CASE WHEN shown THEN headers END AS headers,
    CASE WHEN shown THEN attachments END AS attachments, CASE WHEN shown THEN raw END AS raw,
    CASE WHEN shown THEN envelope_from END AS envelope_from, queue, CASE WHEN shown THEN priority END AS priority,
    CASE WHEN shown THEN send_at END AS send_at, CASE WHEN shown THEN expires_at END AS expires_at,
    CASE WHEN confined THEN idempotency_key || '' ELSE idempotency_key END AS idempotency_key,
    CASE WHEN shown THEN if_unsure END AS if_unsure, CASE WHEN shown THEN tag END AS tag,
    CASE WHEN shown THEN metadata END AS metadata, CASE WHEN shown THEN message_id_header END AS message_id_header,
    CASE WHEN shown THEN size END AS size, confined, own_id,
    CASE WHEN shown THEN template END AS template, CASE WHEN shown THEN vars END AS vars,
    CASE WHEN shown THEN template_version END AS template_version
FROM mailer.outbox, mailer.reader, coalesce(CASE WHEN mailer.planned_as_confined() THEN id END, 0) own_id,
    LATERAL (SELECT own_id IS NOT NULL AS shown) mask
WHERE CASE WHEN confined
    THEN (SELECT jsonb_object(own, own) FROM mailer.queues_of(current_user) own)[queue] IS NOT NULL
        AND queue || '' = ANY((SELECT mailer.queues_of(current_user)) COLLATE "default")
    ELSE CASE WHEN sees_all THEN id END IS NOT NULL END;

-- The same rows, for a LEFT JOIN that only a confined reader's masks use. The planner drops it for any other.
CREATE VIEW mailer.own_ids AS
SELECT id AS message, own_id FROM mailer.outbox, coalesce(CASE WHEN mailer.planned_as_confined() THEN id END, 0) own_id
WHERE (SELECT jsonb_object(own, own) FROM mailer.queues_of(current_user) own)[queue] IS NOT NULL;

-- Subqueries, unlike a join, cost nothing to a query that leaves their columns out.
CREATE VIEW mailer.visible_recipient AS
SELECT outbox_id, CASE WHEN shown THEN slot END AS slot, CASE WHEN shown THEN address END AS address,
    CASE WHEN shown THEN status END AS status, CASE WHEN shown THEN reply END AS reply,
    CASE WHEN shown THEN cause END AS cause, CASE WHEN shown THEN r.token END AS token,
    CASE WHEN shown AND (NOT confined OR p.id = own_id) THEN p.token END AS open_token,
    CASE WHEN shown THEN normal END AS normal,
    CASE WHEN shown THEN (SELECT kind FROM mailer.delivery d WHERE (d.outbox_id, d.slot) = (r.outbox_id, r.slot)) END AS delivery,
    CASE WHEN shown THEN (SELECT at FROM mailer.delivery d WHERE (d.outbox_id, d.slot) = (r.outbox_id, r.slot)) END AS delivery_at,
    CASE WHEN shown THEN (SELECT detail FROM mailer.delivery d WHERE (d.outbox_id, d.slot) = (r.outbox_id, r.slot)) END
        AS delivery_detail
FROM mailer.recipient r LEFT JOIN mailer.pending p ON p.id = outbox_id LEFT JOIN mailer.own_ids ON message = outbox_id,
    mailer.reader, LATERAL (SELECT NOT confined OR own_id = outbox_id AS shown) mask
WHERE CASE WHEN confined THEN own_id WHEN sees_all THEN outbox_id END IS NOT NULL;

-- What `mailer list` and the bulk actions search. It has no barrier, so that a page can stop early.
-- The last two columns are bounds on `id`, which let an index skip the history, or a backlog.
CREATE VIEW mailer.searchable AS
SELECT o.id, o.queue, o.tag, o.created_at, confined,
    CASE WHEN s_shown THEN s.status END AS status, CASE WHEN s_shown THEN s.parked END AS parked,
    CASE WHEN s_shown THEN s.failed END AS failed, CASE WHEN s_shown THEN s.mixed END AS mixed,
    CASE WHEN s_shown THEN s.reply END AS reply, CASE WHEN s_shown THEN s.cause END AS cause,
    CASE WHEN p_shown THEN p.id END AS pending_id, CASE WHEN p_shown THEN p.token END AS open_token,
    CASE WHEN confined THEN o.id ELSE (SELECT min(id) FROM mailer.pending) END AS first_pending,
    CASE WHEN confined THEN o.id ELSE (SELECT max(id) FROM mailer.summary WHERE status = 'sent') END AS last_sent
FROM mailer.visible o LEFT JOIN mailer.summary s ON s.id = o.id LEFT JOIN mailer.pending p ON p.id = o.id,
    LATERAL (SELECT NOT confined OR s.id = own_id AS s_shown, NOT confined OR p.id = own_id AS p_shown) mask;
