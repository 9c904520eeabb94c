-- What happens when time runs out: for a worker's lease, and for a message's `expires_at`.
-- Both wait while the database may have forgotten commits, as they would call mail unsent that was sent.

-- Closes attempts whose worker is gone. A marked one gets the outcome that its mark holds. An unmarked one is retried
-- after delays[failures + 1]. It may never have been tried, so the limit on attempts does not apply. But it may be what
-- kills workers: from the second time in a row it is tried alone, and at `most_mishaps` it fails.
CREATE FUNCTION mailer.reap(delays float8[], give_up float8, most_mishaps integer)
RETURNS TABLE (id bigint, queue text, outcome text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    p mailer.pending;
    o mailer.outcome;
BEGIN
    FOR p IN
        SELECT * FROM mailer.pending WHERE token IS NOT NULL AND lease_until < now() AND mailer.is_trusted() FOR UPDATE SKIP LOCKED
    LOOP
        o := mailer.outcome_of(coalesce(p.mark, jsonb_build_object(
            'stage', 'claim', 'outcome', 'abandoned', 'reply', 'the worker went away before the message was sent',
            'counted', true, 'failed', true, 'failing', true,
            'mishaps', p.mishaps + 1, 'lane', CASE WHEN p.mishaps > 0 THEN 'ALONE' END,
            'delay', delays[least(p.failures + 1, cardinality(delays))])));
        IF o.mishaps >= most_mishaps THEN
            o.reply := format('a worker went away %s times in a row with this message in hand; it may need more memory', o.mishaps);
        END IF;
        IF o.mishaps >= most_mishaps OR p.mark IS NULL AND p.failing_since < now() - give_up * interval '1 second' THEN
            o.outcome := 'failed';
            UPDATE mailer.recipient SET status = 'failed', reply = mailer.last_word(p.id, slot, o.reply), cause = 'worker lost'
            WHERE outbox_id = p.id AND status = 'queued';
        END IF;
        PERFORM mailer.close_attempt(p, o);
        RETURN QUERY SELECT p.id, p.queue, o.outcome;
    END LOOP;
END $$;

CREATE FUNCTION mailer.expire_one(message bigint, queue text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE mailer.recipient
    SET status = 'expired', cause = 'expired',
        reply = mailer.last_word(message, slot, 'expires_at passed' || coalesce('; the last reply was: ' || reply, ''))
    WHERE outbox_id = message AND status = 'queued';
    PERFORM mailer.refresh(message, queue);
    DELETE FROM mailer.pending WHERE id = message;
END $$;

CREATE FUNCTION mailer.expire(most integer) RETURNS TABLE (id bigint, queue text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    FOR id, queue IN
        -- Not `token IS NULL`, which would let the planner walk all of pending_to_claim.
        SELECT p.id, p.queue FROM mailer.pending p WHERE p.expires_at <= now() AND p.lease_until IS NULL AND mailer.is_trusted()
        ORDER BY p.expires_at LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM mailer.expire_one(id, queue);
        RETURN NEXT;
    END LOOP;
END $$;
