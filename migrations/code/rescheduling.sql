-- Moving queued mail to another time. `mailer.act` does the locking and keeps the record, as for any action.

-- A time that has passed means now, so that the Date header is not backdated.
CREATE FUNCTION mailer.checked_send_at(send_at timestamptz) RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    IF (isfinite(send_at) AND send_at < '9999-01-01') IS NOT TRUE THEN
        RAISE EXCEPTION 'give a send_at that is finite and before the year 9999, or now() to send at once'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN greatest(send_at, now());
END $$;

-- What keeps a message from moving to this time. With no time, it is what keeps it from moving at all.
-- A mark stops the whole message, even if it is for some recipients only: its outcome would set the next due time.
CREATE FUNCTION mailer.obstacle_to_moving(message bigint, send_at timestamptz) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN mark IS NOT NULL THEN 'it is past stopping: the relay is taking it'
            WHEN expires_at <= statement_timestamp() THEN 'its expires_at has passed'
            WHEN expires_at <= send_at THEN 'it would expire first: the new time must be before its expires_at' END
        FROM mailer.pending WHERE id = message);
END $$;

-- Moves a message that the caller has locked, and returns how many recipients wait for it.
-- It leaves `run` alone, by which a roll call knows older mail.
CREATE FUNCTION mailer.move(p mailer.pending, new_time timestamptz, why text) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    PERFORM mailer.stop_unmarked(p, 'rescheduled: ' || why), mailer.allow_update(p.id);
    -- The Date header follows `send_at`. Once somebody may have a copy it is fixed, as mail servers know a repeat by it.
    UPDATE mailer.outbox SET send_at = new_time, headers = CASE WHEN EXISTS (
            SELECT FROM mailer.recipient WHERE outbox_id = p.id AND (status = 'sent' OR mailer.may_have_arrived(p.id, slot)))
        THEN jsonb_build_object('Date', greatest(created_at, send_at)) || coalesce(headers, '{}') ELSE headers END
    WHERE id = p.id;
    -- Otherwise the wait would count as time spent failing, and the next refusal could be the last.
    UPDATE mailer.pending SET due_at = new_time, failures = 0, failing_since = NULL WHERE id = p.id;
    PERFORM mailer.wake_workers();
    RETURN (SELECT count(*) FROM mailer.recipient WHERE outbox_id = p.id AND status = 'queued');
END $$;

-- Returns how many recipients it moved.
CREATE FUNCTION mailer.reschedule(id bigint, send_at timestamptz, reason text) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
RETURN mailer.act_or_refuse('reschedule', id, reason, send_at);
