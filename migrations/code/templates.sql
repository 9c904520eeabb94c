-- Saving, listing and pruning templates.

-- The queue that the caller means, which must be one of its own.
CREATE FUNCTION mailer.template_queue(queue text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    queue := mailer.queue_for(queue);
    IF NOT queue = ANY(mailer.queues_of(mailer.caller())) THEN
        RAISE EXCEPTION 'mailer.templates: this role was not granted the queue: see `mailer grant ROLE --queue NAME`'
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN queue;
END $$;

-- Checks a version's content, and works out the columns that follow from it.
CREATE FUNCTION mailer.measured_template(t mailer.template_version) RETURNS mailer.template_version LANGUAGE plpgsql AS $$
DECLARE
    size bigint;
    texts text;
    own_header text;
BEGIN
    t.headers := CASE WHEN NOT mailer.is_unset(t.headers) THEN mailer.checked_headers(t.headers) END;
    t.attachments := CASE WHEN NOT mailer.is_unset(t.attachments) THEN t.attachments END;
    t.files_size := CASE WHEN t.attachments IS NULL THEN 0 ELSE mailer.attachments_size(t.attachments) END;
    texts := concat_ws(' ', t.subject, t.text_body, t.html_body, t.headers);
    size := octet_length(texts)::bigint + t.files_size;
    -- The database itself reads these from each row: see `own_message_id` and `check_senders`.
    SELECT name INTO own_header FROM jsonb_object_keys(t.headers) name
    WHERE lower(name COLLATE "C") IN ('message-id', 'sender', 'resent-from', 'resent-sender');
    PERFORM mailer.refuse(problem) FROM coalesce(CASE
        WHEN t.name IS NULL OR length(t.name) > 200 THEN 'give a name of 1 to 200 characters'
        WHEN length(t.queue) > 100 THEN 'queue is over the limit of 100 characters'
        WHEN num_nonnulls(t.text_body, t.html_body, t.attachments) = 0 THEN 'no content: set text_body, html_body or attachments'
        WHEN size > 42000000 THEN format('a size of %s bytes is over the limit of 42 MB', size)
        WHEN octet_length(texts) - octet_length(replace(texts, '{{', '{')) > 10000 THEN 'placeholders are over the limit of 10,000'
        WHEN own_header IS NOT NULL THEN format('the header %s cannot be shared: give it in each message''s headers', own_header)
        WHEN NOT mailer.has_utf8_form(concat(t.name, t.queue, texts, t.attachments))
            THEN 'a byte has no UTF-8 form: check client_encoding'
    END) problem WHERE problem IS NOT NULL;

    WITH source(place, value) AS (
        VALUES ('subject', t.subject), ('text_body', t.text_body), ('html_body', t.html_body)
        UNION ALL SELECT 'the header ' || key, value FROM jsonb_each_text(t.headers)
    ), piece AS (
        SELECT place = 'html_body' AS is_html, n % 2 = 0 AS is_name, words
        FROM source, unnest(mailer.checked_pieces(value, place)) WITH ORDINALITY p(words, n) WHERE words IS NOT NULL
    )
    SELECT coalesce(array_agg(name), '{}'), coalesce(array_agg(plain), '{}'), coalesce(array_agg(html), '{}'),
        t.files_size + (SELECT coalesce(sum(octet_length(words)), 0) FROM piece WHERE NOT is_name)
            + (SELECT coalesce(sum(octet_length(name)), 0) FROM jsonb_object_keys(t.headers) name)
    INTO t.names, t.plain_uses, t.html_uses, t.fixed_size
    FROM (
        SELECT words, count(*) FILTER (WHERE NOT is_html), count(*) FILTER (WHERE is_html)
        FROM piece WHERE is_name GROUP BY words ORDER BY words) uses(name, plain, html);
    IF EXISTS (SELECT FROM unnest(t.names) name WHERE length(name) > 100) THEN
        PERFORM mailer.refuse('a placeholder''s name is over the limit of 100 characters');
    END IF;
    t.subject_pieces := mailer.pieces_of(t.subject);
    RETURN t;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE EXCEPTION 'mailer.save_template: %', regexp_replace(SQLERRM, '^mailer[.]outbox: ', '') USING ERRCODE = 'invalid_parameter_value';
END $$;

-- New mail can no longer name the template. Returns whether there was one.
CREATE FUNCTION mailer.drop_template(name text, queue text = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    in_queue constant text := mailer.template_queue(queue);
BEGIN
    UPDATE mailer.template_version t SET is_current = false
    WHERE is_current AND t.queue = in_queue AND lower(t.name COLLATE "C") = lower(mailer.trimmed(drop_template.name) COLLATE "C");
    RETURN FOUND;
END $$;

-- Returns the new version.
CREATE FUNCTION mailer.save_template(
    name text, subject text = NULL, text_body text = NULL, html_body text = NULL, headers jsonb = NULL,
    attachments jsonb = NULL, queue text = NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t mailer.template_version;
BEGIN
    SELECT mailer.trimmed(name), mailer.template_queue(queue), nullif(subject, ''), nullif(text_body, ''), nullif(html_body, ''),
        headers, attachments
    INTO t.name, t.queue, t.subject, t.text_body, t.html_body, t.headers, t.attachments;
    t := mailer.measured_template(t);
    WHILE t.version IS NULL LOOP  -- Again only if another transaction has just saved the same name.
        PERFORM mailer.drop_template(t.name, t.queue);
        INSERT INTO mailer.template_version AS saved (
            queue, name, fixed_size, files_size, names, plain_uses, html_uses, subject_pieces,
            subject, text_body, html_body, headers, attachments)
        VALUES (
            t.queue, t.name, t.fixed_size, t.files_size, t.names, t.plain_uses, t.html_uses, t.subject_pieces,
            t.subject, t.text_body, t.html_body, t.headers, t.attachments)
        ON CONFLICT DO NOTHING RETURNING saved.version INTO t.version;
    END LOOP;
    RETURN t.version;
END $$;

-- The planner cannot see into this function, so a confined role's EXPLAIN tells nothing of another's templates.
CREATE FUNCTION mailer.callers_templates() RETURNS TABLE (
    name text, queue text, version bigint, is_current boolean, saved_at timestamptz, names text[],
    subject text, text_body text, html_body text, headers jsonb, attachments jsonb
) LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT name, queue, version, is_current, saved_at, names, subject, text_body, html_body, headers, attachments
    FROM mailer.template_version WHERE (queue = ANY((SELECT mailer.queues_of(mailer.caller()))::text[])) IS NOT FALSE
$$;

CREATE VIEW mailer.templates AS SELECT * FROM mailer.callers_templates();

-- Deletes up to `most` versions that were replaced or dropped, and that no message needs. Returns how many.
CREATE FUNCTION mailer.prune_templates(most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    -- An INSERT that has yet to commit holds a lock on its version.
    unused constant bigint[] := ARRAY(
        SELECT version FROM mailer.template_version
        WHERE NOT is_current AND NOT EXISTS (SELECT FROM mailer.outbox WHERE template_version = version OFFSET 0)
        LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    -- Look again: one may have committed just before we got the lock.
    DELETE FROM mailer.template_version
    WHERE version = ANY(unused) AND NOT EXISTS (SELECT FROM mailer.outbox WHERE template_version = version OFFSET 0);
    RETURN cardinality(unused);
END $$;
