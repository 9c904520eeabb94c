-- Addresses that are not mailed.

CREATE FUNCTION mailer.before_suppression() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    NEW.address := mailer.normal_address(NEW.address COLLATE "default");
    NEW.queue := coalesce(mailer.trimmed(NEW.queue), '');
    NEW.reason := mailer.trimmed(NEW.reason);
    NEW.created_at := coalesce(NEW.created_at, now());
    NEW.only_lists := coalesce(NEW.only_lists, false);
    problem := CASE
        WHEN NEW.address IS NULL THEN 'address must be one address, as a@b or Name <a@b>'
        WHEN length(NEW.queue) > 100 THEN 'queue is over the limit of 100 characters'
        WHEN length(NEW.reason) > 1000 THEN 'reason is over the limit of 1,000 characters'
    END;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'mailer.suppressions: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- A row takes the place of a weaker one. ON CONFLICT DO NOTHING would otherwise drop an unsubscribe in favour of a
    -- row that ends next week.
    DELETE FROM mailer.suppressions WHERE TG_OP = 'INSERT' AND queue = NEW.queue AND address = NEW.address
        AND (coalesce(expires_at, 'infinity'), NOT only_lists) < (coalesce(NEW.expires_at, 'infinity'), NOT NEW.only_lists);
    RETURN NEW;
END $$;

CREATE TRIGGER before_write BEFORE INSERT OR UPDATE ON mailer.suppressions
FOR EACH ROW EXECUTE FUNCTION mailer.before_suppression();

-- List mail is what has a List-Unsubscribe header. `prune` notes the answer before it erases the headers.
CREATE FUNCTION mailer.is_list_mail(message bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN size IS NULL THEN (SELECT was_list_mail FROM mailer.summary WHERE id = message)
            WHEN raw IS NOT NULL THEN mailer.header_lines(raw) ~* '\nlist-unsubscribe[ \t]*:'
            ELSE EXISTS (SELECT FROM jsonb_object_keys(headers) name WHERE lower(name) = 'list-unsubscribe') END
        FROM mailer.outbox WHERE id = message) IS TRUE;
END $$;

-- A row that keeps this message from this address, or NULL.
CREATE FUNCTION mailer.suppression_of(typed text, message bigint, in_queue text) RETURNS mailer.suppressions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    normal constant text := mailer.normal_address(typed);
BEGIN
    RETURN (
        SELECT s FROM mailer.suppressions s
        WHERE queue = ANY(ARRAY['', in_queue]) AND address = normal AND (expires_at IS NULL OR expires_at > now())
            AND (NOT only_lists OR mailer.is_list_mail(message))
        LIMIT 1);
END $$;

-- The reason in a row for all queues may tell of another application's mail, so it is never quoted.
CREATE FUNCTION mailer.why_suppressed(s mailer.suppressions) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN s.queue <> '' THEN 'suppressed in this queue' || coalesce(': ' || s.reason, '')
    WHEN s.reason LIKE 'no such address%' THEN 'suppressed in all queues: no such address'
    ELSE 'suppressed in all queues'
END || format('. To lift that: DELETE FROM mailer.suppressions WHERE address = %L AND queue = %L', s.address, s.queue);

-- Cancels a message's suppressed recipients, and returns whether there were any. If nobody else is queued, its
-- `pending` row goes, which the caller has locked.
CREATE FUNCTION mailer.cancel_suppressed(message bigint, in_queue text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r record;
    any_found boolean := false;
BEGIN
    FOR r IN
        SELECT slot, mailer.suppression_of(address, message, in_queue) AS hit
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
    RETURN true;
END $$;

-- The row that a complaint, or a bounce for a dead address, calls for. Otherwise NULL.
CREATE FUNCTION mailer.suppression_for(report mailer.report, message bigint) RETURNS mailer.suppressions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    s mailer.suppressions;
    whence constant text := format('according to %s (message %s)', report.source, message);
BEGIN
    s.address := mailer.normal_address(report.recipient);
    s.created_at := least(report.at, now());
    IF report.kind = 'complained' THEN
        s.queue := (SELECT queue FROM mailer.outbox WHERE id = message);
        s.only_lists := mailer.is_list_mail(message);
        s.reason := 'complaint, ' || whence;
    -- Reports come in any order, so a later delivery may be on record already.
    ELSIF report.no_such_address AND NOT EXISTS (
        SELECT FROM (
            SELECT outbox_id, slot FROM mailer.recipient
            WHERE lower(address) = lower(mailer.bare_address(report.recipient)) ORDER BY outbox_id DESC LIMIT 100) r
        JOIN mailer.event e USING (outbox_id, slot)
        WHERE e.kind = 'delivered' AND e.token <> report.token AND e.at > s.created_at
    ) THEN
        s.queue := '';
        s.expires_at := now() + interval '30 days';  -- Mailboxes come back, and a host can be wrong for a while.
        s.reason := 'no such address, ' || whence;
    ELSE
        RETURN NULL;
    END IF;
    RETURN s;
END $$;

-- A delivery shows that an address lives, unless its bounce came later or was about the same message.
CREATE FUNCTION mailer.lift_after_delivery(report mailer.report, message bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM mailer.suppressions
    WHERE queue = '' AND address = mailer.normal_address(report.recipient) AND created_at < report.at AND expires_at IS NOT NULL
        AND reason LIKE 'no such address, according to %' AND reason NOT LIKE format('%%(message %s)', message);
END $$;
