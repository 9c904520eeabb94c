-- A message's content, as a worker gets it.

-- What a worker needs to compose a message. The attachments' bytes come apart from their descriptions, so
-- that the worker never parses megabytes of JSON. Bodies come as bytes, which is how they leave.
CREATE VIEW mailer.content AS
SELECT o.id, o.from_addr, o.envelope_from, o.reply_to, o.to_addrs, o.cc_addrs, o.bcc_addrs, o.subject,
    convert_to(o.text_body, 'UTF8') AS text_body, convert_to(o.html_body, 'UTF8') AS html_body,
    o.headers::text, o.raw, o.message_id_header, greatest(o.created_at, o.send_at) AS date,
    CASE WHEN o.attachments IS NOT NULL
        THEN ARRAY(SELECT (a - 'content')::text FROM jsonb_array_elements(o.attachments) a) END AS files,
    CASE WHEN o.attachments IS NOT NULL
        THEN ARRAY(SELECT decode(a->>'content', 'base64') FROM jsonb_array_elements(o.attachments) a) END AS file_contents
FROM mailer.outbox o;

CREATE FUNCTION mailer.load(claim uuid) RETURNS SETOF mailer.content
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY SELECT * FROM mailer.content WHERE id = (SELECT id FROM mailer.pending WHERE token = claim);
END $$;
