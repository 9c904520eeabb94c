-- Addresses that are not mailed.

CREATE FUNCTION mailer.before_suppression() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    NEW.address := mailer.normal_address(NEW.address);
    NEW.queue := coalesce(mailer.trimmed(NEW.queue), '');
    NEW.reason := mailer.trimmed(NEW.reason);
    NEW.created_at := coalesce(NEW.created_at, now());
    NEW.only_lists := coalesce(NEW.only_lists, false);
    NEW.no_such_address := coalesce(NEW.no_such_address, false);
    problem := CASE
        WHEN NEW.address IS NULL THEN 'address must be one address, as a@b or Name <a@b>: a list, a pattern or a whole domain will not do'
        WHEN length(NEW.queue) > 100 THEN 'queue is over the limit of 100 characters'
        WHEN length(NEW.reason) > 1000 THEN 'reason is over the limit of 1,000 characters'
    END;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'mailer.suppressions: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM convert_to(concat(NEW.queue, NEW.reason), 'UTF8');  -- It raises an error for text that no client could read back.
    RETURN NEW;
END $$;

CREATE TRIGGER before_write BEFORE INSERT OR UPDATE ON mailer.suppressions
FOR EACH ROW EXECUTE FUNCTION mailer.before_suppression();

-- Spells the suppressions as this release reads them, and so the recipients that a numbered file has marked with an empty
-- `normal`. `migrate` calls it. What is no address stays as it is.
CREATE FUNCTION mailer.reread_addresses() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH misspelled AS (
        DELETE FROM mailer.suppressions
        WHERE CASE WHEN address !~ '^[a-z0-9._+-]+@[a-z0-9.-]*[a-z0-9]$'
            THEN mailer.normal_address(address) <> address AND mailer.has_utf8_form(concat(queue, reason)) END
        RETURNING *)
    INSERT INTO mailer.suppressions SELECT * FROM misspelled ON CONFLICT DO NOTHING;
    UPDATE mailer.recipient SET normal = nullif(mailer.normal_address(address), lower(address)) WHERE normal = '';
END $$;

-- List mail is what has a List-Unsubscribe header. `prune` notes the answer before it erases the headers.
CREATE FUNCTION mailer.is_list_mail(message bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN size IS NULL THEN (SELECT was_list_mail FROM mailer.summary WHERE id = message)
            WHEN raw IS NOT NULL THEN mailer.header_lines(raw) COLLATE "C" ~* '\nlist-unsubscribe[ \t]*:'
            ELSE EXISTS (SELECT FROM jsonb_object_keys(headers) name WHERE lower(name COLLATE "C") = 'list-unsubscribe') OR EXISTS (
                SELECT FROM jsonb_each_text((SELECT headers FROM mailer.template_version WHERE version = template_version))
                WHERE lower(key COLLATE "C") = 'list-unsubscribe' AND mailer.trimmed(mailer.filled(mailer.pieces_of(value), vars)) IS NOT NULL)
            END
        FROM mailer.outbox WHERE id = message) IS TRUE;
END $$;

-- A row with `no_such_address` ends after a time. Mailboxes come back, and a host can be wrong for a while.
CREATE FUNCTION mailer.dead_addresses_since() RETURNS timestamptz LANGUAGE sql STABLE RETURN now() - interval '30 days';

-- The addresses under which a person's rows are stored: their own, and the digest that `forget` leaves.
CREATE FUNCTION mailer.stored_as(normal text) RETURNS text[] LANGUAGE sql STABLE RETURN ARRAY[normal, mailer.digest_of(normal)];

-- A row that keeps this message from this address, or NULL.
CREATE FUNCTION mailer.suppression_of(normal text, message bigint, in_queue text) RETURNS mailer.suppressions
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT s FROM mailer.suppressions s
        WHERE queue = ANY(ARRAY['', in_queue]) AND address = ANY(mailer.stored_as(normal))
            AND (NOT no_such_address OR created_at > mailer.dead_addresses_since())
            AND (NOT only_lists OR mailer.is_list_mail(message))
        LIMIT 1);
END $$;

-- The reason in a row for all queues may tell of another application's mail, so it is never quoted.
-- The command names the address only if a shell needs no quotes for it. `forget` would not know it in quotes.
CREATE FUNCTION mailer.why_suppressed(s mailer.suppressions) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN s.queue <> '' THEN 'suppressed in this queue' || coalesce(': ' || s.reason, '')
    WHEN s.no_such_address THEN 'suppressed in all queues: no such address'
    ELSE 'suppressed in all queues'
END || '. To lift that, start with: mailer suppressions ' || CASE
    WHEN s.address ~ '^[a-z0-9_][a-z0-9_.+-]*@[a-z0-9.-]+$' AND s.address NOT LIKE '%@forgotten.invalid' THEN s.address
    ELSE 'ADDRESS' END;

-- Cancels a message's suppressed recipients, and returns whether there were any. If nobody else is queued, its
-- `pending` row goes, which the caller has locked. Its summary then says whether it is list mail.
CREATE FUNCTION mailer.cancel_suppressed(message bigint, in_queue text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r record;
    any_found boolean := false;
BEGIN
    FOR r IN
        SELECT slot, mailer.suppression_of(mailer.judged(address, normal), message, in_queue) AS hit
        FROM mailer.recipient WHERE outbox_id = message AND status = 'queued'
    LOOP
        CONTINUE WHEN (r.hit).address IS NULL;
        any_found := true;
        UPDATE mailer.recipient SET status = 'cancelled', cause = 'suppressed', token = NULL,
            reply = mailer.last_word(message, slot, mailer.why_suppressed(r.hit))
        WHERE outbox_id = message AND slot = r.slot;
    END LOOP;
    IF NOT any_found THEN
        RETURN false;
    ELSIF NOT mailer.refresh(message, in_queue) THEN
        DELETE FROM mailer.pending WHERE id = message;
    END IF;
    UPDATE mailer.summary SET was_list_mail = true WHERE id = message AND mailer.is_list_mail(message);
    RETURN true;
END $$;

-- Whether mail has been delivered to an address since it last bounced as dead. Reports come in any order, so this goes
-- by their own times. A delivery of the very message that bounced was only to the next server.
CREATE FUNCTION mailer.has_come_back(normal_form text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT max(delivered_at) FILTER (WHERE bounced_at IS NULL) > coalesce(max(bounced_at), '-infinity') FROM (
            SELECT outbox_id, slot FROM mailer.addressee WHERE normal = normal_form ORDER BY outbox_id DESC LIMIT 100) r,
        LATERAL (
            SELECT max(at) FILTER (WHERE kind = 'delivered') AS delivered_at,
                max(coalesce(at, recorded_at)) FILTER (WHERE no_such_address) AS bounced_at
            FROM mailer.event WHERE outbox_id = r.outbox_id AND slot = r.slot) e
    ) IS TRUE;
END $$;

-- Adds or lifts what a new report about a message calls for. Returns whether it added a row.
CREATE FUNCTION mailer.follow_report(report mailer.report, message bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    whence constant text := format('according to %s (message %s)', report.source, message);
BEGIN
    IF report.kind = 'complained' THEN
        INSERT INTO mailer.suppressions (address, queue, only_lists, reason)
        SELECT report.recipient, queue, mailer.is_list_mail(message), 'complaint, ' || whence FROM mailer.outbox WHERE id = message
        ON CONFLICT DO NOTHING;
        RETURN FOUND;
    ELSIF report.no_such_address THEN
        INSERT INTO mailer.suppressions (address, no_such_address, reason)
        SELECT report.recipient, true, 'no such address, ' || whence WHERE NOT mailer.has_come_back(report.recipient)
        ON CONFLICT DO NOTHING;
        RETURN FOUND;
    ELSIF EXISTS (SELECT FROM mailer.suppressions WHERE queue = '' AND address = report.recipient AND no_such_address) THEN
        DELETE FROM mailer.suppressions
        WHERE queue = '' AND address = report.recipient AND no_such_address
            AND report.kind = 'delivered' AND mailer.has_come_back(report.recipient);
    END IF;
    RETURN false;
END $$;
