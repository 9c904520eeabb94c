-- Finding mail. Waiting mail falls into lines, one for each queue, lane and priority.
-- A worker surveys the heads of the lines, decides which to serve, and claims from those.

-- With `sleepy`, the next INSERT will NOTIFY, on a server that `notifies`. `stirred` tells that somebody inserted since
-- the last time, and so may be about to commit without a NOTIFY. There is always one row, with no queue if nothing waits.
CREATE FUNCTION mailer.survey(sleepy boolean)
RETURNS TABLE (
    queue text, lane text, priority smallint, head bigint, due_in float8, notifies boolean, stirred boolean, paused text[]
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    paused := ARRAY(SELECT kind || ':' || name FROM mailer.pause);
    notifies := mailer.may_notify();
    stirred := sleepy AND (SELECT is_called FROM mailer.wake_up);
    IF stirred THEN
        PERFORM setval('mailer.wake_up', 1, false), set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN QUERY
    WITH RECURSIVE line AS (
        (SELECT p.queue, p.lane, p.priority, p.due_at, p.id FROM mailer.pending p
         WHERE p.token IS NULL ORDER BY 1, 2, 3, 4, 5 LIMIT 1)
        UNION ALL
        SELECT n.* FROM line, LATERAL (
            SELECT p.queue, p.lane, p.priority, p.due_at, p.id FROM mailer.pending p
            WHERE p.token IS NULL AND (p.queue, p.lane, p.priority) > (line.queue, line.lane, line.priority)
            ORDER BY 1, 2, 3, 4, 5 LIMIT 1) n)
    SELECT line.queue, line.lane, line.priority, line.id, date_part('epoch', line.due_at - clock_timestamp()),
        notifies, stirred, paused
    FROM line;
    IF NOT FOUND THEN
        RETURN NEXT;
    END IF;
END $$;

CREATE FUNCTION mailer.set_pause(kind text, name text, paused boolean, reason text, person text)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF paused THEN
        INSERT INTO mailer.pause VALUES (kind, name, now(), mailer.actor(person), reason) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM mailer.pause p WHERE p.kind = set_pause.kind AND p.name = set_pause.name;
    END IF;
    NOTIFY mailer;
    RETURN FOUND;
END $$;
