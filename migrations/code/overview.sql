-- Looking at all the mail at once, at a cost that does not grow with it.

-- Messages that changed in the last day, and have a recipient who expired or was suppressed. Only a message whose
-- recipients' replies differ needs them read. For list mail, a suppression is routine.
CREATE FUNCTION mailer.count_dropped() RETURNS TABLE (queue text, cause text, is_routine boolean, count bigint) LANGUAGE sql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
    WITH recent AS (
        SELECT id, queue, status, cause, mixed, was_list_mail FROM mailer.summary
        WHERE status <> 'sent' AND (cause IN ('expired', 'suppressed') OR mixed) AND changed_at > now() - interval '24 hours'
        ORDER BY changed_at  -- Only `summary_dropped` gives this order, so it is used whatever the statistics say.
    )
    SELECT queue, cause, cause = 'suppressed' AND was_list_mail, count(*) FROM (
        SELECT queue, status, cause, was_list_mail FROM recent WHERE NOT mixed
        UNION ALL
        SELECT queue, r.status, r.cause, was_list_mail
        FROM recent, LATERAL (SELECT DISTINCT status, cause FROM mailer.recipient WHERE outbox_id = recent.id) r WHERE mixed
    ) found
    WHERE status = 'expired' OR status = 'cancelled' AND cause = 'suppressed' GROUP BY 1, 2, 3
$$;

-- Counts mail that waits, awaits a decision or was lately dropped. Small counts are always fresh. Large ones are kept
-- for 15 s, or longer if they are huge; a worker renews them `ahead` of time, so that readers do not wait.
CREATE FUNCTION mailer.take_census(ahead boolean = false) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    result jsonb;
    total bigint;
BEGIN
    SELECT counts INTO result FROM mailer.census
    WHERE now() < taken_at + good_for - CASE WHEN ahead THEN interval '7 seconds' ELSE '0' END;
    IF FOUND THEN
        RETURN result;
    END IF;
    WITH queues AS (
        SELECT queue, count(*) AS total,
            count(*) FILTER (WHERE token IS NULL AND due_at <= now()) AS due,
            count(*) FILTER (WHERE token IS NULL AND due_at > now()) AS later,
            count(token) AS sending,
            min(due_at) FILTER (WHERE token IS NULL AND due_at <= now()) AS due_since
        FROM mailer.pending GROUP BY queue
    ), troubled AS (  -- Only a message whose recipients differ needs them read.
        SELECT queue, kind AS status, CASE WHEN mixed THEN ARRAY(
                SELECT DISTINCT coalesce(r.cause, '') FROM mailer.recipient r WHERE r.outbox_id = s.id AND r.status = kind ORDER BY 1
            ) ELSE ARRAY[coalesce(cause, '')] END AS causes,
            count(*), min(changed_at) AS since, max(id) AS example
        FROM (SELECT 'parked' AS kind, * FROM mailer.summary WHERE parked UNION ALL SELECT 'failed', * FROM mailer.summary WHERE failed) s
        GROUP BY 1, 2, 3
    ), dropped AS (
        SELECT * FROM mailer.count_dropped()
    ), undecided AS (
        SELECT queue, status, cause, sum(count)::bigint AS count, min(since) AS since, max(example) AS example
        FROM troubled, unnest(causes) cause GROUP BY 1, 2, 3
    )
    SELECT jsonb_build_object('counted_at', now(),
            'queues', (SELECT coalesce(jsonb_agg(q ORDER BY queue), '[]') FROM queues q),
            'troubled', (SELECT coalesce(jsonb_agg(t), '[]') FROM troubled t),
            'dropped', (SELECT coalesce(jsonb_agg(d ORDER BY cause, count DESC), '[]') FROM dropped d),
            'undecided', (SELECT coalesce(jsonb_agg(u ORDER BY status DESC, count DESC), '[]') FROM undecided u)),
        coalesce((SELECT sum(q.total) FROM queues q), 0) + coalesce((SELECT sum(count) FROM undecided), 0)
            + coalesce((SELECT sum(count) FROM dropped), 0)
    INTO result, total;
    IF total > 5000 THEN
        UPDATE mailer.census SET taken_at = now(), good_for = greatest(15, total / 20000) * interval '1 second', counts = result;
    ELSE
        UPDATE mailer.census SET taken_at = NULL WHERE taken_at IS NOT NULL;
    END IF;
    RETURN result;
END $$;

CREATE FUNCTION mailer.forget_census() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    UPDATE mailer.census SET taken_at = NULL, mailings_until = NULL WHERE taken_at IS NOT NULL OR mailings_until IS NOT NULL;
END $$;

-- Attempts in each hour of the last week. Older attempts are added to `tally` once; the newest are counted anew.
CREATE FUNCTION mailer.outcomes_by_hour() RETURNS SETOF mailer.tally
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    first constant timestamptz := date_trunc('hour', now() - interval '7 days', 'UTC');
    settled constant timestamptz := now() - interval '5 seconds';  -- time for a worker's transaction to commit
    done timestamptz;
BEGIN
    SELECT greatest(tallied_to, first) INTO done FROM mailer.census
    WHERE tallied_to < settled - interval '4 seconds' FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        INSERT INTO mailer.tally AS t
        SELECT date_trunc('hour', finished_at, 'UTC'), outcome, count(*) FROM mailer.attempt
        WHERE finished_at >= done AND finished_at < settled GROUP BY 1, 2
        ON CONFLICT (hour, outcome) DO UPDATE SET count = t.count + excluded.count;
        DELETE FROM mailer.tally WHERE hour < first;
        UPDATE mailer.census SET tallied_to = settled;
    END IF;
    RETURN QUERY
    SELECT hour, outcome, sum(count)::bigint FROM (
        SELECT * FROM mailer.tally
        UNION ALL
        SELECT date_trunc('hour', finished_at, 'UTC'), outcome, 1 FROM mailer.attempt
        WHERE finished_at >= (SELECT greatest(tallied_to, first) FROM mailer.census) AND finished_at <= now()
    ) t GROUP BY 1, 2 ORDER BY 1, 2;
END $$;

-- All that `mailer status` shows, except for `mailer.mailings`, which workers have no use for.
CREATE FUNCTION mailer.overview(ahead boolean = false) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN mailer.take_census(ahead) || jsonb_build_object(
        'now', now(),
        'settings', mailer.stored_settings(),
        'changed_unnoticed', CASE WHEN NOT mailer.is_same_run() THEN (mailer.compare_identity()).changed ELSE '{}' END,
        'roll_call', (
            SELECT to_jsonb(c) - '{known, awaited}'::text[] FROM mailer.roll_call c
            WHERE mailer.is_news(c) ORDER BY id DESC LIMIT 1),
        'workers', (SELECT coalesce(jsonb_agg(to_jsonb(w) - 'report' || w.report ORDER BY started_at), '[]') FROM mailer.live_workers w),
        'readers', mailer.describe_readers(),
        'pauses', (SELECT coalesce(jsonb_agg(p ORDER BY at), '[]') FROM mailer.pause p));
END $$;
