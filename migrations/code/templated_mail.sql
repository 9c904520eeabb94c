-- A row that names a template. Its INSERT fixes the version and checks the values. It also fills in the subject, which
-- lists and searches read from the row. The rest is filled in by mailer/message/template.py.

-- As long as the value is once it is escaped for HTML.
CREATE FUNCTION mailer.size_in_html(value text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN octet_length(replace(replace(replace(replace(replace(
    value, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '"', '&quot;'), '''', '&#x27;'));

-- A job may be repeated after its template has changed. Its row goes on to meet its key in the unique index, and the
-- lock makes sure that the key is still there.
CREATE FUNCTION mailer.refuse_unless_repeated(m mailer.outbox, problem text) RETURNS mailer.outbox LANGUAGE plpgsql AS $$
DECLARE
    holder constant bigint := mailer.key_holder(m.queue, m.idempotency_key);
    key text;
BEGIN
    SELECT idempotency_key INTO key FROM mailer.outbox WHERE id = holder FOR KEY SHARE;
    IF (key = m.idempotency_key) IS NOT TRUE THEN
        PERFORM mailer.refuse(problem);
    END IF;
    RETURN m;
END $$;

CREATE FUNCTION mailer.apply_template() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    in_queue text := NEW.queue;
    -- If it came from a table, this unpacks it once, and not for each value.
    vars constant jsonb := NEW.vars || '{}';
    size bigint;
    subject text[];
    needed text[];
    in_plain integer[];
    in_html integer[];
    place integer := 0;
    wanted text;
    value text;
BEGIN
    -- The message's queue comes first, and then the caller's default one. Each is tried twice, as the lock
    -- finds nothing if the version is replaced and pruned at that very moment.
    FOR try IN 1..4 LOOP
        SELECT version, NEW.size + fixed_size, subject_pieces, names, plain_uses, html_uses
        INTO NEW.template_version, size, subject, needed, in_plain, in_html FROM mailer.template_version
        WHERE is_current AND queue = in_queue AND lower(name COLLATE "C") = lower(NEW.template COLLATE "C") FOR KEY SHARE;
        EXIT WHEN FOUND;
        IF try = 2 THEN
            in_queue := mailer.queue_for(NULL);
        END IF;
    END LOOP;
    IF needed IS NULL THEN
        RETURN mailer.refuse_unless_repeated(NEW,
            format('there is no template "%s" for the queue "%s": see mailer.save_template', NEW.template, NEW.queue));
    END IF;

    FOREACH wanted IN ARRAY needed LOOP
        place := place + 1;
        value := vars->>wanted;
        IF value IS NULL THEN
            RETURN mailer.refuse_unless_repeated(NEW,
                format('vars has no value for {{%s}}, which the template "%s" needs', wanted, NEW.template));
        END IF;
        size := size + octet_length(value)::bigint * in_plain[place];
        IF in_html[place] > 0 THEN
            size := size + in_html[place] * CASE WHEN octet_length(value) > 42000000 THEN octet_length(value) ELSE mailer.size_in_html(value) END;
        END IF;
        EXIT WHEN size > 42000000;
    END LOOP;
    IF size > 42000000 THEN
        RETURN mailer.refuse_unless_repeated(NEW, 'with its template filled in, the message is over the limit of 42 MB');
    END IF;

    IF jsonb_array_length(jsonb_path_query_array(vars, 'strict $.*')) > place THEN  -- Values that it does not use are not stored.
        NEW.vars := (SELECT jsonb_object_agg(n, vars->n) FROM unnest(needed) n);
    END IF;
    NEW.subject := nullif(mailer.filled(subject, vars), '');
    NEW.size := size;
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

-- Triggers fire by name, so this comes after `before_insert` and `free_key`.
CREATE TRIGGER use_template BEFORE INSERT ON mailer.outbox FOR EACH ROW
WHEN (NEW.template IS NOT NULL AND mailer.require_own_queue(NEW.queue))
EXECUTE FUNCTION mailer.apply_template();
