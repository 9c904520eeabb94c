-- A message's content, as a worker gets it.

-- Attachments' bytes come apart from their descriptions, so that the worker never parses megabytes of JSON.
CREATE FUNCTION mailer.files_in(attachments jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN ARRAY(SELECT (a - 'content')::text FROM jsonb_array_elements(attachments) a);
END $$;

CREATE FUNCTION mailer.file_contents_in(attachments jsonb) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN ARRAY(SELECT decode(a->>'content', 'base64') FROM jsonb_array_elements(attachments) a);
END $$;

-- What a worker needs to compose a message. Bodies come as bytes, which is how they leave.
CREATE VIEW mailer.content AS
SELECT o.id, o.from_addr, o.envelope_from, o.reply_to, o.to_addrs, o.cc_addrs, o.bcc_addrs, o.subject,
    convert_to(o.text_body, 'UTF8') AS text_body, convert_to(o.html_body, 'UTF8') AS html_body,
    o.headers::text, o.raw, o.message_id_header,
    coalesce((o.headers->>'Date')::timestamptz, greatest(o.created_at, o.send_at)) AS date,  -- Only `mailer.move` sets that header.
    mailer.files_in(o.attachments) AS files, mailer.file_contents_in(o.attachments) AS file_contents,
    o.template IS NOT NULL AS has_template, o.vars::text,
    CASE WHEN o.template_version IS NOT NULL
        THEN (SELECT stamp FROM mailer.template_version WHERE version = o.template_version) END AS template_stamp
FROM mailer.outbox o;

CREATE FUNCTION mailer.load(claim uuid) RETURNS SETOF mailer.content
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY SELECT * FROM mailer.content WHERE id = (SELECT id FROM mailer.pending WHERE token = claim);
END $$;

-- The template of a message that a worker has leased. `headers` is JSON, with the pieces of each value.
CREATE FUNCTION mailer.load_template(claim uuid)
RETURNS TABLE (text_body text[], html_body text[], headers text, files text[], file_contents bytea[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT mailer.pieces_of(t.text_body), mailer.pieces_of(t.html_body),
        (SELECT jsonb_object_agg(key, mailer.pieces_of(value))::text FROM jsonb_each_text(t.headers)),
        mailer.files_in(t.attachments), mailer.file_contents_in(t.attachments)
    FROM mailer.template_version t
    WHERE version = (SELECT template_version FROM mailer.outbox WHERE id = (SELECT id FROM mailer.pending WHERE token = claim));
END $$;
