-- Checking and completing a row before it enters the outbox.
-- Mistakes are refused by RAISE, never by CHECK, whose error would print the row.

CREATE FUNCTION mailer.refuse(problem text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'mailer.outbox: %', problem USING ERRCODE = 'invalid_parameter_value';
END $$;

CREATE FUNCTION mailer.is_unset(value jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN value IS NULL OR value = 'null' OR value = '{}' OR value = '[]' OR value = '""';

CREATE FUNCTION mailer.checked_headers(headers jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    name text;
    value jsonb;
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        PERFORM mailer.refuse('headers must be a JSON object, such as {"X-Campaign": "spring"}');
    ELSIF octet_length(headers::text) > 100000 THEN
        PERFORM mailer.refuse('headers are over the limit of 100,000 bytes');
    END IF;
    FOR name, value IN SELECT btrim(h.key), h.value FROM jsonb_each(headers) h LOOP
        IF name !~ '^[!-9;-~]{1,76}$' THEN
            PERFORM mailer.refuse('a name in headers is not 1 to 76 printable ASCII characters without a space or colon');
        ELSIF lower(name COLLATE "C") IN ('from', 'to', 'cc', 'bcc', 'subject', 'reply-to', 'date', 'return-path',
                'mime-version', 'content-type', 'content-transfer-encoding', 'x-mailer-token') THEN
            PERFORM mailer.refuse(format('the header %s is reserved: use its column, or raw', name));
        ELSIF jsonb_typeof(value) IN ('object', 'array') THEN
            PERFORM mailer.refuse(format('the value of %s in headers must be a string', name));
        END IF;
    END LOOP;
    RETURN (SELECT jsonb_object_agg(btrim(h.key), h.value) FROM jsonb_each_text(headers) h
            WHERE mailer.trimmed(h.value) IS NOT NULL);
END $$;

-- Checks the attachments and returns their size once decoded.
CREATE FUNCTION mailer.attachments_size(attachments jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    item jsonb;
    n integer := 0;
    total bigint := 0;
    problem text;
    content text;
    padding integer;
BEGIN
    IF jsonb_typeof(attachments) <> 'array' THEN
        PERFORM mailer.refuse('attachments must be a JSON array, such as jsonb_build_array(mailer.attachment(...))');
    ELSIF jsonb_array_length(attachments) > 1000 THEN
        PERFORM mailer.refuse('attachments are over the limit of 1,000 files');
    END IF;
    FOR item IN SELECT jsonb_array_elements(attachments) LOOP
        n := n + 1;
        problem := CASE
            WHEN jsonb_typeof(item) <> 'object' THEN 'must be an object with filename and content'
            WHEN item - '{filename,content,content_type,content_id}'::text[] <> '{}'
                THEN 'has a key other than filename, content, content_type and content_id'
            WHEN jsonb_typeof(item->'filename') IS DISTINCT FROM 'string' THEN 'needs a filename'
            WHEN jsonb_typeof(item->'content') IS DISTINCT FROM 'string' THEN 'needs content, in base64'
            WHEN jsonb_typeof(item->'content_type') NOT IN ('string', 'null') THEN 'has a content_type that is not a string'
            WHEN jsonb_typeof(item->'content_id') NOT IN ('string', 'null') THEN 'has a content_id that is not a string'
        END;
        IF problem IS NULL THEN
            content := item->>'content';
            -- Before the slow part. 42 MB in base64, with CRLF after every 60 characters, is under 58 MB.
            IF total + octet_length(content) > 58000000 THEN
                PERFORM mailer.refuse('attachments are over the limit of 42 MB');
            END IF;
            padding := strpos(content, '=');
            BEGIN
                -- decode() can take pieces that were encoded one by one, and silently drop bytes.
                IF padding > 0 AND substr(content, padding) ~ E'[^=\\s]' THEN
                    RAISE invalid_parameter_value;
                END IF;
                total := total + octet_length(decode(content, 'base64')) + octet_length((item - 'content')::text);
            EXCEPTION WHEN invalid_parameter_value THEN
                problem := 'has content that is not base64: use the standard alphabet (+ and /, not - and _), '
                    'with = padding at the end only, and no data: prefix';
            END;
        END IF;
        IF problem IS NOT NULL THEN
            PERFORM mailer.refuse(format('item %s of attachments %s', n, problem));
        END IF;
    END LOOP;
    RETURN total;
END $$;

-- The header lines of a finished message, unfolded, each after a line feed. Bytes above 127 are written as \ooo.
CREATE FUNCTION mailer.header_lines(raw bytea) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    -- As far as the worker reads headers: a long To can put the others a long way down.
    head bytea := substring(raw FOR 1048576);
    lines text;
BEGIN
    head := substring(head FOR least(length(head),
        nullif(position(E'\\x0a0a' IN head), 0), nullif(position(E'\\x0a0d0a' IN head), 0)));
    lines := regexp_replace(encode(head, 'escape'), E'^\\\\357\\\\273\\\\277', '');  -- a byte order mark
    lines := split_part(E'\n' || translate(replace(lines, E'\r\n', E'\n'), E'\r', E'\n'), E'\n\n', 1);
    RETURN replace(replace(lines, E'\n ', ' '), E'\n\t', ' ');
END $$;

-- The Message-ID that the user chose, in `headers` or inside `raw`.
CREATE FUNCTION mailer.own_message_id(headers jsonb, raw bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id text;
BEGIN
    IF raw IS NOT NULL THEN
        id := substring(mailer.header_lines(raw) COLLATE "C" FROM E'(?i)\\nmessage-id[ \\t]*:[ \\t]*(\\S+)');
        RETURN left(replace(id, E'\\\\', E'\\'), 900);
    END IF;
    SELECT btrim(mailer.trimmed(h.value), '<>') INTO id FROM jsonb_each_text(headers) h WHERE lower(h.key COLLATE "C") = 'message-id';
    IF id !~ '^[!-;=?-~]+$' OR length(id) > 900 THEN
        PERFORM mailer.refuse('the Message-ID in headers must look like <unique@example.com>');
    END IF;
    RETURN '<' || id || '>';
END $$;

-- PL/pgSQL sets up each expression that it reaches anew in every transaction, which costs more than running it.
-- So the columns that most mail leaves unset are dealt with under an IF.
CREATE FUNCTION mailer.before_insert() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    recipients integer;
    size bigint := 0;
    domain text;
    problem text;
BEGIN
    -- ORMs send '' and {} for what is unset.
    NEW.to_addrs := nullif(NEW.to_addrs, '{}');
    NEW.subject := nullif(NEW.subject, '');
    NEW.text_body := nullif(NEW.text_body, '');
    NEW.html_body := nullif(NEW.html_body, '');
    NEW.queue := mailer.queue_for(NEW.queue);
    recipients := coalesce(cardinality(NEW.to_addrs), 0);
    IF num_nonnulls(NEW.envelope_from, NEW.reply_to, NEW.cc_addrs, NEW.bcc_addrs, NEW.raw, NEW.headers, NEW.attachments) > 0 THEN
        NEW.envelope_from := mailer.trimmed(NEW.envelope_from);
        NEW.reply_to := mailer.trimmed(NEW.reply_to);
        NEW.cc_addrs := nullif(NEW.cc_addrs, '{}');
        NEW.bcc_addrs := nullif(NEW.bcc_addrs, '{}');
        NEW.raw := nullif(NEW.raw, '');
        NEW.headers := CASE WHEN NOT mailer.is_unset(NEW.headers) THEN mailer.checked_headers(NEW.headers) END;
        NEW.attachments := CASE WHEN NOT mailer.is_unset(NEW.attachments) THEN NEW.attachments END;
        recipients := recipients + coalesce(cardinality(NEW.cc_addrs), 0) + coalesce(cardinality(NEW.bcc_addrs), 0);
        size := coalesce(octet_length(NEW.raw), 0)::bigint + coalesce(octet_length(NEW.headers::text), 0)
            + CASE WHEN NEW.attachments IS NULL THEN 0 ELSE mailer.attachments_size(NEW.attachments) END;
        problem := CASE WHEN NEW.raw IS NOT NULL
            AND num_nonnulls(NEW.subject, NEW.text_body, NEW.html_body, NEW.attachments, NEW.headers, NEW.reply_to) > 0
            THEN 'raw is a finished message: leave subject, text_body, html_body, attachments, headers and reply_to unset'
        END;
    END IF;
    IF num_nonnulls(NEW.idempotency_key, NEW.tag, NEW.metadata, NEW.send_at, nullif(NEW.if_unsure, 'park')) > 0 THEN
        NEW.idempotency_key := nullif(NEW.idempotency_key, '');
        NEW.tag := mailer.trimmed(NEW.tag);
        NEW.metadata := CASE WHEN NOT mailer.is_unset(NEW.metadata) THEN NEW.metadata END;
        NEW.if_unsure := lower(mailer.trimmed(NEW.if_unsure));
        problem := coalesce(problem, CASE
            WHEN NEW.if_unsure NOT IN ('park', 'resend') THEN 'if_unsure must be ''park'' or ''resend'''
            WHEN length(NEW.tag) > 200 THEN 'tag is over the limit of 200 characters'
            WHEN length(NEW.idempotency_key) > 500 THEN 'idempotency_key is over the limit of 500 characters'
            WHEN NEW.metadata @? 'strict $.**{101}' THEN 'metadata is nested deeper than the limit of 100 levels'
            WHEN NEW.send_at >= '9999-01-01' THEN 'send_at must be before the year 9999'
        END);
    END IF;
    IF num_nonnulls(NEW.template, NEW.vars, NEW.template_version) > 0 THEN  -- `apply_template` does the rest.
        NEW.template := mailer.trimmed(NEW.template);
        NEW.vars := CASE WHEN NOT mailer.is_unset(NEW.vars) THEN NEW.vars END;
        NEW.template_version := NULL;
        problem := coalesce(problem, CASE
            WHEN NEW.template IS NULL THEN CASE WHEN NEW.vars IS NOT NULL THEN 'vars are for a template: set template too' END
            WHEN num_nonnulls(NEW.subject, NEW.text_body, NEW.html_body, NEW.raw) > 0
                THEN 'a template has the content: leave subject, text_body, html_body and raw unset'
            WHEN length(NEW.template) > 200 THEN 'template is over the limit of 200 characters: give its name'
            WHEN jsonb_typeof(NEW.vars) <> 'object' THEN 'vars must be a JSON object, such as {"name": "Ann"}'
            WHEN NEW.vars @? 'strict $.**{101}' THEN 'vars are nested deeper than the limit of 100 levels'
        END);
    END IF;
    NEW.priority := coalesce(NEW.priority, 0);
    NEW.if_unsure := coalesce(NEW.if_unsure, 'park');

    size := size + coalesce(octet_length(NEW.text_body), 0) + coalesce(octet_length(NEW.html_body), 0) + octet_length(
        concat(NEW.subject, NEW.from_addr, NEW.reply_to, NEW.envelope_from, NEW.to_addrs, NEW.cc_addrs, NEW.bcc_addrs));
    problem := CASE
        WHEN mailer.trimmed(NEW.from_addr) IS NULL THEN 'no sender: set from_addr'
        WHEN recipients = 0 THEN 'no recipient: set to_addrs, cc_addrs or bcc_addrs'
        WHEN recipients > 1000 THEN format('%s recipients are over the limit of 1,000', recipients)
        WHEN greatest(array_ndims(NEW.to_addrs), array_ndims(NEW.cc_addrs), array_ndims(NEW.bcc_addrs)) > 1
            THEN 'to_addrs, cc_addrs and bcc_addrs must be flat arrays'
        WHEN num_nonnulls(NEW.text_body, NEW.html_body, NEW.attachments, NEW.raw, NEW.template) = 0
            THEN 'no content: set text_body, html_body, attachments, raw or template'
        WHEN size > 42000000 THEN format('a size of %s bytes is over the limit of 42 MB', size)
        WHEN length(NEW.queue) > 100 THEN 'queue is over the limit of 100 characters'
        ELSE problem
    END;
    IF problem IS NOT NULL THEN
        PERFORM mailer.refuse(problem);
    END IF;

    IF getdatabaseencoding() <> 'UTF8' THEN
        NEW := mailer.with_bytes_escaped(NEW);
    END IF;
    NEW.size := size;
    NEW.created_at := now();
    domain := split_part((mailer.read_address(NEW.from_addr, false)).normal, '@', -1);
    NEW.message_id_header := coalesce(
        CASE WHEN NEW.headers IS NOT NULL OR NEW.raw IS NOT NULL THEN mailer.own_message_id(NEW.headers, NEW.raw) END,
        concat('<', gen_random_uuid(), '@',
            coalesce(domain, 'mailer.invalid'), '>'));
    RETURN NEW;
END $$;

CREATE TRIGGER before_insert BEFORE INSERT ON mailer.outbox FOR EACH ROW EXECUTE FUNCTION mailer.before_insert();
