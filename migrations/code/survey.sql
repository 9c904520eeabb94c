-- Finding mail. Waiting mail falls into lines, one for each queue, lane and priority.
-- A worker surveys the heads of the lines, decides which to serve, and claims from those.

-- It looks at the lane '' of each queue, and at the lanes that `queues` and `lanes` name side by side. If those are
-- NULL, it looks at every lane. There is always one row, with no queue if nothing waits.
--   sleepy       the next INSERT will NOTIFY, on a server that `notifies`
--   stirred      somebody inserted since the last time, and so may be about to commit without a NOTIFY
--   with_newest  also find `newest`: the message that became due last
CREATE FUNCTION mailer.survey(sleepy boolean, queues text[] = NULL, lanes text[] = NULL, with_newest boolean = false)
RETURNS TABLE (
    queue text, lane text, priority smallint, due_in float8, newest bigint,
    notifies boolean, stirred boolean, paused text[], resumes bigint
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    paused := ARRAY(SELECT kind || ':' || name FROM mailer.pause);
    resumes := (SELECT last_value + is_called::integer FROM mailer.resumes);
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
            (SELECT p.queue, p.lane, p.priority, p.due_at, p.id FROM mailer.pending p
             WHERE p.token IS NULL AND (p.queue, p.lane, p.priority) > (line.queue, line.lane, line.priority)
                 AND (lanes IS NULL OR line.lane = '') ORDER BY 1, 2, 3, 4, 5 LIMIT 1)
            UNION ALL
            (SELECT p.queue, p.lane, p.priority, p.due_at, p.id FROM mailer.pending p
             WHERE p.token IS NULL AND p.queue > line.queue
                 AND NOT (lanes IS NULL OR line.lane = '') ORDER BY 1, 2, 3, 4, 5 LIMIT 1)) n
    ), named AS (
        SELECT w.queue, w.lane, -32769 AS priority, NULL::timestamptz AS due_at FROM unnest(queues, lanes) w(queue, lane)
        UNION ALL
        SELECT n.* FROM named, LATERAL (
            SELECT p.queue, p.lane, p.priority, p.due_at FROM mailer.pending p
            WHERE p.token IS NULL AND p.queue = named.queue AND p.lane = named.lane AND p.priority > named.priority
            ORDER BY 3, 4 LIMIT 1) n
    )
    SELECT l.queue, l.lane, l.priority::smallint, date_part('epoch', l.due_at - clock_timestamp()),
        coalesce(CASE WHEN with_newest THEN (
            SELECT p.id FROM mailer.pending p
            WHERE p.token IS NULL AND p.queue = l.queue AND p.lane = l.lane AND p.priority = l.priority AND p.due_at <= now()
            ORDER BY p.due_at DESC, p.id DESC LIMIT 1) END, 0),
        notifies, stirred, paused, resumes
    FROM (
        SELECT line.queue, line.lane, line.priority, line.due_at FROM line WHERE lanes IS NULL OR line.lane = ''
        UNION ALL
        SELECT * FROM named WHERE named.due_at IS NOT NULL) l;
    IF NOT FOUND THEN
        RETURN NEXT;
    END IF;
END $$;

CREATE FUNCTION mailer.set_pause(kind text, name text, paused boolean, reason text, person text)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    resumes bigint;  -- Unlike PERFORM, assigning leaves FOUND as it is.
BEGIN
    IF paused THEN
        INSERT INTO mailer.pause VALUES (kind, name, now(), mailer.actor(person), reason) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM mailer.pause p WHERE p.kind = set_pause.kind AND p.name = set_pause.name;
        resumes := nextval('mailer.resumes');
    END IF;
    NOTIFY mailer;
    RETURN FOUND;
END $$;
