-- Addresses that are not mailed.

CREATE FUNCTION mailer.before_suppression() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    NEW.address := mailer.normal_address(NEW.address COLLATE "default");
    NEW.queue := coalesce(mailer.trimmed(NEW.queue), '');
    NEW.reason := mailer.trimmed(NEW.reason);
    NEW.created_at := coalesce(NEW.created_at, now());
    problem := CASE
        WHEN NEW.address IS NULL THEN 'address must be one address, as a@b or Name <a@b>'
        WHEN length(NEW.queue) > 100 THEN 'queue is over the limit of 100 characters'
        WHEN length(NEW.reason) > 1000 THEN 'reason is over the limit of 1,000 characters'
    END;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'mailer.suppressions: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER before_write BEFORE INSERT OR UPDATE ON mailer.suppressions
FOR EACH ROW EXECUTE FUNCTION mailer.before_suppression();

-- The reason in a row for all queues may tell of another application's mail, so it is never quoted.
CREATE FUNCTION mailer.why_suppressed(s mailer.suppressions) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN s.queue <> '' THEN 'suppressed in this queue' || coalesce(': ' || s.reason, '')
    WHEN s.reason LIKE 'no such address%' THEN 'suppressed in all queues: no such address'
    ELSE 'suppressed in all queues'
END || format('. To lift that for new mail: DELETE FROM mailer.suppressions WHERE address = %L AND queue = %L',
    s.address, s.queue);

-- Cancels a message's suppressed recipients, and returns whether there were any. If nobody else is queued, its
-- `pending` row goes, which the caller has locked.
CREATE FUNCTION mailer.cancel_suppressed(message bigint, in_queue text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    hit record;
BEGIN
    FOR hit IN
        SELECT r.slot, s.found FROM mailer.recipient r, LATERAL (
            SELECT s AS found FROM mailer.suppressions s
            WHERE s.address = mailer.normal_address(r.address) AND (s.queue = '' OR s.queue = in_queue) LIMIT 1) s
        WHERE r.outbox_id = message AND r.status = 'queued'
    LOOP
        UPDATE mailer.recipient SET status = 'cancelled', cause = 'suppressed', token = NULL,
            reply = mailer.last_word(message, slot, mailer.why_suppressed(hit.found))
        WHERE outbox_id = message AND slot = hit.slot;
    END LOOP;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF NOT mailer.refresh(message, in_queue) THEN
        DELETE FROM mailer.pending WHERE id = message;
    END IF;
    RETURN true;
END $$;
