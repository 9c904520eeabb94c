-- Writing to the outbox: `enqueue`, the rows that follow from an INSERT, and UPDATE and DELETE.

CREATE FUNCTION mailer.enqueue(
    from_addr text = NULL, to_addrs text[] = NULL, subject text = NULL, text_body text = NULL, html_body text = NULL,
    cc_addrs text[] = NULL, bcc_addrs text[] = NULL, reply_to text = NULL, headers jsonb = NULL,
    attachments jsonb = NULL, raw bytea = NULL, envelope_from text = NULL, queue text = NULL, priority integer = NULL,
    send_at timestamptz = NULL, expires_at timestamptz = NULL, idempotency_key text = NULL, if_unsure text = NULL,
    tag text = NULL, metadata jsonb = NULL, template text = NULL, vars jsonb = NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    new_id bigint;
BEGIN
    FOR try IN 1..10 LOOP  -- again only if the row that held the key was deleted between the two statements
        INSERT INTO mailer.outbox AS o (
            from_addr, to_addrs, subject, text_body, html_body, cc_addrs, bcc_addrs, reply_to, headers, attachments,
            raw, envelope_from, queue, priority, send_at, expires_at, idempotency_key, if_unsure, tag, metadata, template, vars)
        VALUES (
            from_addr, to_addrs, subject, text_body, html_body, cc_addrs, bcc_addrs, reply_to, headers, attachments,
            raw, envelope_from, queue, priority, send_at, expires_at, idempotency_key, if_unsure, tag, metadata, template, vars)
        ON CONFLICT DO NOTHING  -- Naming the constraint would need the right to read its columns.
        RETURNING o.id INTO new_id;
        IF NOT FOUND THEN
            new_id := mailer.repeated_message(mailer.queue_for(queue), idempotency_key, to_addrs || cc_addrs || bcc_addrs);
        END IF;
        IF new_id IS NOT NULL THEN
            RETURN new_id;
        END IF;
    END LOOP;
    RAISE EXCEPTION 'mailer.outbox: the message conflicts with another in a unique index, and not by its idempotency_key'
        USING ERRCODE = 'unique_violation';
END $$;

CREATE FUNCTION mailer.attachment(filename text, content bytea, content_type text = NULL, content_id text = NULL)
RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN jsonb_strip_nulls(jsonb_build_object(
    'filename', filename, 'content', encode(content, 'base64'), 'content_type', content_type, 'content_id', content_id));

-- PREPARE TRANSACTION fails after a NOTIFY, and an INSERT cannot know how its transaction will end. So on a server
-- that allows prepared transactions, workers poll instead.
CREATE FUNCTION mailer.may_notify() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('max_prepared_transactions') = '0';

-- These two return whether they sent a NOTIFY. Callers assign the result, which is cheaper than PERFORM.
CREATE FUNCTION mailer.wake_workers() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('mailer.wake_up') <> 1 THEN
        RETURN false;
    ELSIF NOT mailer.may_notify() THEN
        RETURN false;
    END IF;
    NOTIFY mailer;
    RETURN true;
END $$;

CREATE FUNCTION mailer.add_pending(m mailer.outbox, due_at timestamptz, run bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    sender constant text := (mailer.read_element(m.from_addr, false)).normal;
BEGIN
    INSERT INTO mailer.pending (id, queue, priority, due_at, expires_at, size, sender, run)
    VALUES (m.id, m.queue, m.priority, due_at, m.expires_at, coalesce(m.size, 0), sender, run);
    RETURN mailer.wake_workers();
END $$;

CREATE FUNCTION mailer.after_insert() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    elements text[] := ARRAY[]::text[] || NEW.to_addrs || NEW.cc_addrs || NEW.bcc_addrs;
    first mailer.address;
    notified boolean;
BEGIN
    IF cardinality(elements) > 1 THEN
        -- One row for each address. A spelling in ASCII comes first, as no worker or relay will refuse it.
        INSERT INTO mailer.recipient (outbox_id, slot, address, normal)
        SELECT DISTINCT ON (a.normal) NEW.id, slot, a.bare, nullif(a.normal, lower(a.bare))
        FROM unnest(elements) WITH ORDINALITY e(element, slot), mailer.read_element(element, true) a
        WHERE NOT mailer.names_nobody(element)
        ORDER BY a.normal, octet_length(a.bare) > length(a.bare), slot;
    END IF;
    IF NOT FOUND THEN
        first := mailer.read_element(elements[array_lower(elements, 1)], true);
        INSERT INTO mailer.recipient (outbox_id, slot, address, normal)
        VALUES (NEW.id, 1, first.bare, nullif(first.normal, lower(first.bare)));
    END IF;
    notified := mailer.add_pending(NEW, greatest(NEW.send_at, now()), mailer.this_run());
    RETURN NULL;
END $$;

CREATE TRIGGER after_insert AFTER INSERT ON mailer.outbox FOR EACH ROW EXECUTE FUNCTION mailer.after_insert();

CREATE FUNCTION mailer.refuse_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'mailer.outbox: a message cannot be updated, as it may be on its way'
        USING ERRCODE = 'feature_not_supported', HINT = 'Cancel it with mailer.cancel(id, reason), and insert a new one.';
END $$;

-- Our own functions call this before they erase a part of a message.
CREATE FUNCTION mailer.allow_update(message bigint) RETURNS text LANGUAGE sql RETURN set_config('mailer.erasing', message::text, true);

CREATE TRIGGER refuse_update BEFORE UPDATE ON mailer.outbox FOR EACH ROW
WHEN (current_setting('mailer.erasing', true) IS DISTINCT FROM OLD.id::text)
EXECUTE FUNCTION mailer.refuse_update();

CREATE FUNCTION mailer.after_delete() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE mailer.pending, mailer.recipient, mailer.attempt, mailer.summary, mailer.action, mailer.event, mailer.feed;
    ELSE
        DELETE FROM mailer.pending WHERE id = OLD.id;  -- first: it waits for a worker that is writing
        DELETE FROM mailer.recipient WHERE outbox_id = OLD.id;
        DELETE FROM mailer.attempt WHERE outbox_id = OLD.id;
        DELETE FROM mailer.summary WHERE id = OLD.id;
        DELETE FROM mailer.action WHERE outbox_id = OLD.id;
        DELETE FROM mailer.event WHERE outbox_id = OLD.id;
        -- To wait for a reader could deadlock. A row that it gives back is dropped when it is taken again.
        DELETE FROM mailer.feed WHERE ctid = ANY(ARRAY(SELECT ctid FROM mailer.feed WHERE outbox_id = OLD.id FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER after_delete AFTER DELETE ON mailer.outbox FOR EACH ROW EXECUTE FUNCTION mailer.after_delete();

CREATE TRIGGER after_truncate AFTER TRUNCATE ON mailer.outbox EXECUTE FUNCTION mailer.after_delete();
