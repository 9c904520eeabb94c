-- Erasing old mail and old templates, outcomes that nobody took, suppressions that have ended, and the record of who added
-- or lifted one.

-- Deletes mail whose history is past its retention, and erases the content of mail whose content is.
-- It does a batch of up to `most` at each step, and tells whether there may be `more`.
CREATE FUNCTION mailer.prune(most integer, OUT erased integer, OUT deleted integer, OUT more boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    step record;
    message bigint;
    changes integer;
BEGIN
    SELECT 0, 0, mailer.prune_feed(most) >= most INTO erased, deleted, more;
    IF more THEN  -- Those that are left would hold their messages back.
        RETURN;
    END IF;
    DELETE FROM mailer.suppressions WHERE queue = '' AND no_such_address AND address = ANY(ARRAY(
        SELECT address FROM mailer.suppressions WHERE queue = '' AND no_such_address AND created_at <= mailer.dead_addresses_since()
        ORDER BY created_at LIMIT most FOR UPDATE SKIP LOCKED));
    DELETE FROM mailer.suppression_change WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM mailer.suppression_change
        WHERE at < (SELECT now() - keep_history_seconds * interval '1 second' FROM mailer.retention)
        ORDER BY at LIMIT most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS changes = ROW_COUNT;
    FOR step IN
        SELECT v.pruned, whole, now() - keep * interval '1 second' AS before
        FROM mailer.retention, LATERAL (VALUES
            (true, true, keep_history_seconds), (false, true, keep_history_seconds), (false, false, keep_content_seconds)
        ) v(pruned, whole, keep)
        WHERE keep IS NOT NULL
    LOOP
        FOR message IN
            SELECT o.id FROM (
                SELECT id FROM mailer.summary s WHERE NOT (waiting OR parked OR failed)
                    AND pruned = step.pruned AND changed_at < step.before
                    -- A late bounce has its own time in which to be taken.
                    AND NOT (step.whole AND EXISTS (
                        SELECT FROM mailer.feed WHERE outbox_id = s.id AND reader IN (SELECT id FROM mailer.feed_reader) OFFSET 0))
                ORDER BY changed_at) s,
                LATERAL (SELECT id FROM mailer.outbox WHERE id = s.id FOR UPDATE SKIP LOCKED) o
            LIMIT most
        LOOP
            -- Look again, now that nobody else can change it.
            CONTINUE WHEN EXISTS (SELECT FROM mailer.pending WHERE id = message)
                OR (SELECT parked OR failed OR changed_at >= step.before FROM mailer.summary WHERE id = message);
            IF step.whole THEN
                DELETE FROM mailer.outbox WHERE id = message;
                deleted := deleted + 1;
            ELSE
                PERFORM mailer.allow_update(message);
                UPDATE mailer.summary SET pruned = true, was_list_mail = mailer.is_list_mail(message) WHERE id = message;
                UPDATE mailer.outbox SET size = NULL, text_body = NULL, html_body = NULL, headers = NULL,
                    attachments = NULL, raw = NULL, vars = NULL, template_version = NULL,
                    subject = coalesce(subject, mailer.subject_of(raw))
                WHERE id = message AND size IS NOT NULL;
                erased := erased + 1;
            END IF;
            -- A batch of huge messages would hold its locks for long, and time out every time.
            IF clock_timestamp() > statement_timestamp() + interval '1 second' THEN
                more := true;
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
    -- A version may have 42 MB to delete, so a batch of those is small.
    more := mailer.prune_templates(20) >= 20 OR erased + deleted >= most OR changes >= most;
END $$;
