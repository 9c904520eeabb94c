-- A row that names a template. Its INSERT fixes the version and checks the values. It also fills in the subject, which
-- lists and searches read from the row. The rest is filled in by mailer/message/template.py.

-- As long as the value is once it is escaped for HTML.
CREATE FUNCTION mailer.size_in_html(value text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN octet_length(replace(replace(replace(replace(replace(
    value, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '"', '&quot;'), '''', '&#x27;'));

CREATE FUNCTION mailer.apply_template() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    in_queue text := NEW.queue;
    t record;
    size bigint;
    value text;
    subject text[];
BEGIN
    -- The message's queue comes first, and then the caller's default one. Each is tried twice, as the lock
    -- finds nothing if the version is replaced and pruned at that very moment.
    FOR try IN 1..4 LOOP
        SELECT version, fixed_size, names, plain_uses, html_uses, subject_pieces INTO t FROM mailer.template_version
        WHERE is_current AND queue = in_queue AND lower(name COLLATE "C") = lower(NEW.template COLLATE "C") FOR KEY SHARE;
        EXIT WHEN FOUND;
        IF try = 2 THEN
            in_queue := mailer.queue_for(NULL);
        END IF;
    END LOOP;
    IF t.version IS NULL THEN
        PERFORM mailer.refuse(format('there is no template "%s" for the queue "%s": see mailer.save_template', NEW.template, NEW.queue));
    END IF;

    IF NEW.vars - t.names <> '{}' THEN  -- What the template does not use is not stored.
        NEW.vars := NEW.vars - ARRAY(SELECT jsonb_object_keys(NEW.vars - t.names));
    END IF;
    size := NEW.size::bigint + t.fixed_size;
    FOR i IN 1 .. cardinality(t.names) LOOP
        value := NEW.vars->>t.names[i];
        IF value IS NULL THEN
            PERFORM mailer.refuse(format('vars has no value for {{%s}}, which the template "%s" needs', t.names[i], NEW.template));
        END IF;
        size := size + octet_length(value)::bigint * t.plain_uses[i] + t.html_uses[i]
            * CASE WHEN t.html_uses[i] > 0 AND octet_length(value) <= 42000000 THEN mailer.size_in_html(value) ELSE octet_length(value) END;
    END LOOP;
    IF size > 42000000 THEN
        PERFORM mailer.refuse(format('a size of %s bytes, with the template filled in, is over the limit of 42 MB', size));
    END IF;

    subject := t.subject_pieces;
    FOR i IN 2 .. coalesce(cardinality(subject), 0) BY 2 LOOP
        subject[i] := NEW.vars->>subject[i];
    END LOOP;
    NEW.subject := nullif(array_to_string(subject, ''), '');
    NEW.size := size;
    NEW.template_version := t.version;
    RETURN NEW;
END $$;

-- Row-level security is checked only after the triggers. By then, a refusal would have told of another's template.
CREATE FUNCTION mailer.require_own_queue(queue text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.row_security_active('mailer.outbox'::regclass) AND NOT queue = ANY(mailer.queues_of(current_user)) THEN
        RAISE EXCEPTION 'mailer.outbox: this role was not granted the queue: see `mailer grant ROLE --queue NAME`'
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN true;
END $$;

-- Triggers fire by name, so this comes after `before_insert`.
CREATE TRIGGER fill_template BEFORE INSERT ON mailer.outbox FOR EACH ROW
WHEN (NEW.template IS NOT NULL AND mailer.require_own_queue(NEW.queue))
EXECUTE FUNCTION mailer.apply_template();
