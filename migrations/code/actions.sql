-- A person's decisions about mail. The command and the page both call these.

CREATE FUNCTION mailer.checked_reason(reason text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF mailer.trimmed(reason) IS NULL OR length(reason) > 1000 THEN
        RAISE EXCEPTION 'give a reason of 1 to 1,000 characters: it goes on record' USING ERRCODE = 'invalid_parameter_value';
    ELSIF NOT mailer.has_utf8_form(reason) THEN
        RAISE EXCEPTION 'a byte in the reason has no UTF-8 form: check client_encoding' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN mailer.trimmed(reason);
END $$;

-- Locks a message, in the order that everybody keeps. `m` comes without its content, which may be megabytes.
CREATE FUNCTION mailer.lock_message(message bigint, OUT m mailer.outbox, OUT p mailer.pending) LANGUAGE plpgsql AS $$
BEGIN
    SELECT id, queue, priority, from_addr, send_at, expires_at, size
    INTO m.id, m.queue, m.priority, m.from_addr, m.send_at, m.expires_at, m.size
    FROM mailer.outbox WHERE id = message FOR NO KEY UPDATE;
    SELECT * INTO p FROM mailer.pending WHERE id = m.id FOR UPDATE;
END $$;

-- Locks all of these or none, until it has them all. To wait for one while holding another could deadlock with an
-- application's DELETE, which takes its rows in any order. So it waits with none of them in hand. That wait is a real
-- one, which lock_timeout can end, and so can the deadlock detector if the caller holds other locks.
CREATE FUNCTION mailer.lock_together(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    busy bigint;
BEGIN
    LOOP
        BEGIN
            PERFORM FROM mailer.outbox WHERE id = busy FOR NO KEY UPDATE;
            SELECT id INTO busy FROM (
                SELECT id FROM mailer.outbox WHERE id = ANY(ids)
                EXCEPT SELECT * FROM (SELECT id FROM mailer.outbox WHERE id = ANY(ids) FOR NO KEY UPDATE SKIP LOCKED) locked
            ) left_out LIMIT 1;
            EXIT WHEN NOT FOUND;
            RAISE SQLSTATE 'ML003';  -- Leaving the block by an error gives its locks back.
        EXCEPTION WHEN SQLSTATE 'ML003' THEN NULL;
        END;
    END LOOP;
END $$;

-- Gives these recipients of a locked message the status that an action leads to, and returns how many they were.
CREATE FUNCTION mailer.change_status(m mailer.outbox, p mailer.pending, slots integer[], t record, why text)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    changed integer;
BEGIN
    UPDATE mailer.recipient SET
        status = t.to_status,
        -- No attempt is behind this status, so no attempt's late refusal may undo it.
        token = CASE WHEN status <> 'queued' THEN token END,
        -- A relay's reply stays, as the reason that the decision was needed. The words of a rule that has ended do not.
        reply = CASE WHEN t.from_statuses = '{queued}' THEN mailer.last_word(m.id, slot, t.to_status || ': ' || why)
            WHEN status <> 'cancelled' THEN reply END,
        cause = CASE WHEN t.from_statuses = '{queued}' THEN t.to_status || ' by a person'
            WHEN status <> 'cancelled' AND t.to_status <> 'sent' THEN cause END
    WHERE outbox_id = m.id AND slot = ANY(slots);
    GET DIAGNOSTICS changed = ROW_COUNT;

    IF t.from_statuses = '{queued}' THEN
        PERFORM mailer.stop_unmarked(p, t.to_status || ': ' || why);
        PERFORM mailer.add_stand_ins(m.id);
    ELSIF t.to_status = 'queued' AND p.id IS NOT NULL THEN
        UPDATE mailer.pending SET failures = 0, failing_since = NULL, due_at = greatest(least(due_at, now()), m.send_at) WHERE id = m.id;
        PERFORM mailer.wake_workers();
    END IF;
    PERFORM mailer.reconcile(m);
    IF p.id IS NULL AND (SELECT state FROM mailer.last_roll_call) = 'parking' THEN  -- Or it would be parked again.
        UPDATE mailer.pending SET run = mailer.this_run() WHERE id = m.id;
    END IF;
    RETURN changed;
END $$;

-- Applies an action to each message that it fits, and returns those, with how many recipients changed and why others did not.
-- `seen_at` is when the person looked: a message that has changed since is left alone, so that a second
-- click cannot resend what the first one already resent and parked again. `send_at` is for `reschedule`.
CREATE FUNCTION mailer.act(
    action text, ids bigint[], reason text, person text = NULL, seen_at timestamptz = NULL, whom mailer.whom = NULL,
    send_at timestamptz = NULL
) RETURNS TABLE (message bigint, recipients integer, obstacle text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    durable text := mailer.commit_durably();
    why constant text := mailer.checked_reason(reason);
    t mailer.transitions;
    locked record;
    slots integer[];
BEGIN
    SELECT * INTO STRICT t FROM mailer.transitions x WHERE x.action = act.action;
    IF t.action = 'reschedule' THEN
        send_at := mailer.checked_send_at(send_at);
    END IF;
    ids := mailer.callers_own(ids);
    IF cardinality(ids) > 1 THEN
        PERFORM mailer.lock_together(ids);
    END IF;
    FOR message IN SELECT DISTINCT unnest(ids) ORDER BY 1 LOOP
        locked := mailer.lock_message(message);
        CONTINUE WHEN (locked.m).id IS NULL;
        CONTINUE WHEN seen_at IS NOT NULL AND t.from_statuses <> '{queued}'
            AND EXISTS (SELECT FROM mailer.summary WHERE id = message AND changed_at > seen_at);

        SELECT array_agg(slot) FILTER (WHERE c.obstacle IS NULL), min(c.obstacle) INTO slots, obstacle FROM (
            SELECT slot, CASE WHEN t.action = 'reschedule' THEN mailer.obstacle_to_moving(message, send_at) ELSE c.obstacle END AS obstacle
            FROM mailer.choices c
            WHERE c.action = t.action AND outbox_id = message AND mailer.is_meant(whom, status, cause, reply, address, normal)
            OFFSET 0) c;
        CONTINUE WHEN slots IS NULL;
        recipients := CASE WHEN t.action = 'reschedule' THEN mailer.move(locked.p, send_at, why)
            ELSE mailer.change_status(locked.m, locked.p, slots, t, why) END;
        INSERT INTO mailer.action (outbox_id, recipients, action, actor, reason)
        VALUES (message, recipients, t.action, mailer.actor(person), why);
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION mailer.act_or_refuse(action text, id bigint, reason text, send_at timestamptz = NULL)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    changed integer := (SELECT a.recipients FROM mailer.act(action, ARRAY[id], reason, send_at => send_at) a);
    refusal text;
BEGIN
    IF changed IS NOT NULL THEN
        RETURN changed;
    END IF;
    refusal := coalesce(mailer.refusal(action, id, send_at), format('message %s has just changed', id));
    RAISE EXCEPTION '%', refusal
        USING ERRCODE = CASE WHEN refusal LIKE 'there is no %' THEN 'no_data_found' ELSE 'object_not_in_prerequisite_state' END;
END $$;

-- Each of these returns how many recipients it changed.
CREATE FUNCTION mailer.cancel(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('cancel', id, reason);

CREATE FUNCTION mailer.retry(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('retry', id, reason);

CREATE FUNCTION mailer.resend_anyway(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('resend_anyway', id, reason);

CREATE FUNCTION mailer.confirm(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('confirm', id, reason);

CREATE FUNCTION mailer.discard(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('discard', id, reason);

CREATE FUNCTION mailer.park(id bigint, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('park', id, reason);
