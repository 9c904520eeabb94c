-- The progress of a mailing, which is all the mail with one tag. It is counted when somebody asks, so that an INSERT,
-- a delivery and a worker's `mailer.overview` pay nothing for it.

-- A tag's mail in a period. Only `outbox_by_tag` gives this order, so it is used whatever the statistics say.
-- After `=`, the planner would drop the tag from the ORDER BY, and might read all mail by its time.
CREATE FUNCTION mailer.tagged(wanted text, since timestamptz = '-infinity', until timestamptz = 'infinity')
RETURNS TABLE (id bigint, queue text) LANGUAGE sql STABLE AS $$
    SELECT id, queue FROM mailer.outbox WHERE tag = ANY(ARRAY[wanted]) AND created_at >= since AND created_at <= until
    ORDER BY tag, created_at
$$;

-- The attempts that tell which mailings move, and how fast.
CREATE VIEW mailer.last_attempts AS
SELECT outbox_id, finished_at, outcome FROM mailer.attempt
WHERE finished_at > now() - interval '1 hour' ORDER BY finished_at DESC LIMIT 2000;

-- Messages a second, given when each one finished. It goes by the last minute if that has enough to go by, and leaves
-- out what came before a break, such as a pause. A break is 10 s with no message, or ten times the usual gap if that is
-- longer. During a break there is no rate.
CREATE FUNCTION mailer.present_rate(finishes timestamptz[]) RETURNS float8 LANGUAGE sql STABLE AS $$
    WITH ages AS (
        SELECT date_part('epoch', now() - at) AS age FROM unnest(finishes) at
    ), recent AS (
        SELECT age, age - lag(age, 1, 0::float8) OVER (ORDER BY age) AS gap FROM ages
        WHERE age > 0 AND age < (SELECT CASE WHEN count(*) >= 10 THEN 60 ELSE 900 END FROM ages WHERE age < 60)
    ), breaks AS (
        SELECT age FROM recent
        WHERE gap > (SELECT greatest(10, 10 * (max(age) - min(age)) / count(*)) FROM recent)
    )
    SELECT (count(*) - 1) / max(age) FROM recent WHERE age < ALL(SELECT age FROM breaks) HAVING count(*) >= 3
$$;

-- Messages in a range of ids that are anything but plainly sent, each once. Nearly all mail is sent, so a mailing's
-- sent mail is counted as what is left over, without being read.
CREATE FUNCTION mailer.unsent_between(first bigint, last bigint)
RETURNS TABLE (id bigint, kind text, queue text, due_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT id, CASE WHEN token IS NULL AND due_at > now() THEN 'later' ELSE 'due' END, queue, due_at
    FROM mailer.pending WHERE id BETWEEN first AND last
    UNION ALL
    SELECT id, CASE WHEN parked THEN 'parked' WHEN failed THEN 'failed' ELSE status END, NULL, NULL
    FROM mailer.summary WHERE status <> 'sent' AND id BETWEEN first AND last AND NOT waiting
    UNION ALL
    SELECT DISTINCT outbox_id, 'bounced', NULL, NULL::timestamptz FROM mailer.event
    WHERE kind IN ('bounced', 'complained') AND outbox_id BETWEEN first AND last GROUP BY outbox_id, slot
    -- A complaint outweighs a bounce, as in `mailer.delivery`.
    HAVING every(kind = 'bounced') AND (SELECT status FROM mailer.summary WHERE id = outbox_id) = 'sent'
$$;

-- Counts messages that belong to several mailings. `places` runs beside `ids`, and says to which.
-- One hash join serves them all, at a tenth of the cost of looking each message up.
CREATE FUNCTION mailer.count_members(ids bigint[], places integer[], first bigint, last bigint)
RETURNS TABLE (place integer, kind text, count bigint, next_at timestamptz, is_paused boolean)
LANGUAGE sql STABLE SET enable_nestloop = off SET enable_mergejoin = off SET enable_sort = off SET work_mem = '64MB' AS $$
    SELECT place, kind, sum(count)::bigint, min(next_at), bool_or(kind = 'due' AND EXISTS (
        SELECT FROM mailer.pause p WHERE p.kind = 'all' OR p.kind = 'queue' AND p.name = queue))
    FROM (
        SELECT m.place, u.kind, u.queue, count(*), min(u.due_at) AS next_at
        FROM (SELECT unnest(ids) AS id, unnest(places) AS place) m JOIN mailer.unsent_between(first, last) u USING (id)
        GROUP BY 1, 2, 3) by_queue
    GROUP BY 1, 2
$$;

-- The progress of each tag that has mail, counting what was enqueued from its entry in `sinces` on, and all that
-- still waits. A NULL there, or for `queues`, means all. Each result names its tag only by `example`, the id of a message
-- that has it.
CREATE FUNCTION mailer.count_mailings(tags text[], sinces timestamptz[], queues text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    ids bigint[] := '{}';
    places integer[] := '{}';
    totals integer[];
    examples bigint[];
    first bigint;
    last bigint;
    own record;
BEGIN
    FOR n IN 1 .. coalesce(cardinality(tags), 0) LOOP
        WITH recent AS (SELECT * FROM mailer.tagged(tags[n], coalesce(sinces[n], '-infinity')))
        SELECT array_agg(id) AS ids, count(*)::integer AS total, min(id), max(id) INTO own FROM (
            SELECT * FROM recent
            UNION ALL
            SELECT id, queue FROM mailer.pending p WHERE sinces[n] IS NOT NULL AND id < (SELECT min(id) FROM recent)
                AND (SELECT tag FROM mailer.outbox WHERE id = p.id) = tags[n]
        ) members WHERE queues IS NULL OR queue = ANY(queues);
        ids := ids || own.ids;
        places := places || array_fill(n, ARRAY[own.total]);
        totals[n] := own.total;
        examples[n] := own.max;
        first := least(first, own.min);
        last := greatest(last, own.max);
    END LOOP;
    RETURN (
        WITH counted AS MATERIALIZED (
            SELECT * FROM mailer.count_members(ids, places, first, last)
        ), finished AS MATERIALIZED (
            SELECT (SELECT tag FROM mailer.outbox WHERE id = outbox_id AND (queues IS NULL OR queue = ANY(queues))),
                max(finished_at) AS at
            FROM mailer.last_attempts
            WHERE outbox_id BETWEEN first AND last AND outcome IN ('sent', 'partial', 'failed', 'parked')
            GROUP BY outbox_id HAVING (SELECT id FROM mailer.pending WHERE id = outbox_id) IS NULL
        )
        SELECT coalesce(jsonb_agg(coalesce(c.by_kind, '{}') || jsonb_build_object(
            'example', w.example, 'since', w.since, 'counted_at', now(), 'total', w.total,
            'waiting', c.waiting, 'sent', greatest(w.total - c.unsent, 0), 'next_at', c.next_at,
            'per_second', CASE WHEN c.is_due AND NOT c.is_paused AND EXISTS (SELECT FROM mailer.live_workers)
                THEN mailer.present_rate(ARRAY(SELECT at FROM finished WHERE tag = w.tag)) END
        ) ORDER BY c.is_due DESC, c.waiting DESC, w.example DESC), '[]')
        FROM unnest(tags, sinces, totals, examples) WITH ORDINALITY w(tag, since, total, example, n), LATERAL (
            SELECT jsonb_object_agg(kind, count) AS by_kind, coalesce(sum(count), 0) AS unsent,
                coalesce(sum(count) FILTER (WHERE kind IN ('due', 'later')), 0) AS waiting,
                min(next_at) FILTER (WHERE kind = 'later') AS next_at, bool_or(kind = 'due') IS TRUE AS is_due,
                bool_or(is_paused) AS is_paused
            FROM counted WHERE place = w.n) c
        WHERE w.total > 0);
END $$;

-- The ten tags with the most waiting mail, or else with the most of the last attempts. A tag on one message is no mailing.
-- Only `outbox` has the tag, so of a backlog it reads the newest messages and a sample of about 2,000.
-- A tag that is in steady use, such as password-reset, is listed only while it has waiting mail. `since` then leaves
-- out its history, which would take long to count and say nothing of progress.
CREATE FUNCTION mailer.find_mailings() RETURNS TABLE (tag text, since timestamptz) LANGUAGE sql STABLE AS $$
    WITH sample AS (
        SELECT id, true AS waits FROM mailer.pending WHERE hashint8(id) % (SELECT count(*) / 2000 + 1 FROM mailer.pending) = 0
        UNION ALL (SELECT id, true FROM mailer.pending ORDER BY id DESC LIMIT 200)
        UNION ALL SELECT outbox_id, false FROM mailer.last_attempts
    ), seen AS (
        SELECT o.tag, count(*) FILTER (WHERE waits) AS waiting, count(*) AS met, max(sample.id) AS newest,
            date_trunc('hour', coalesce(min(o.created_at) FILTER (WHERE waits), min(o.created_at)), 'UTC') - interval '1 hour' AS start
        FROM sample, LATERAL (SELECT tag, created_at FROM mailer.outbox WHERE id = sample.id LIMIT 1) o
        WHERE o.tag IS NOT NULL GROUP BY o.tag HAVING (SELECT true FROM mailer.tagged(o.tag) OFFSET 1 LIMIT 1)
        ORDER BY waiting DESC, met DESC, newest DESC LIMIT 100
    )
    SELECT tag, CASE WHEN history.is_long THEN start END FROM seen LEFT JOIN LATERAL (
        SELECT true AS is_long FROM mailer.tagged(tag, until => start) OFFSET 10000 LIMIT 1) history ON true
    WHERE waiting > 0 OR history.is_long IS NULL ORDER BY waiting DESC, met DESC, newest DESC LIMIT 10
$$;

-- The mailings that `mailer status` lists. Large counts are kept for a while, as in `mailer.take_census`. What is kept
-- has no tag, which may be personal: each is read from its message, so `forget` and DELETE take effect at once.
CREATE FUNCTION mailer.mailings() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    progress jsonb := (SELECT mailings FROM mailer.census WHERE now() < mailings_until);
    total bigint;
BEGIN
    IF mailer.queues_of(mailer.caller()) IS NOT NULL THEN  -- A member of both support and an application.
        RETURN '[]';
    ELSIF progress IS NULL OR EXISTS (
        SELECT FROM jsonb_array_elements(progress) m
        WHERE (m->>'counted_at')::timestamptz < (SELECT max(at) FROM mailer.pause)
            OR (SELECT id FROM mailer.outbox WHERE id = (m->>'example')::bigint) IS NULL)
    THEN
        SELECT mailer.count_mailings(array_agg(tag), array_agg(since), NULL) INTO progress FROM mailer.find_mailings();
        total := greatest((SELECT sum((m->>'total')::bigint) FROM jsonb_array_elements(progress) m),
            (SELECT count(*) FROM (SELECT FROM mailer.pending LIMIT 5001) p));
        UPDATE mailer.census SET mailings = progress, mailings_until = now() + greatest(15, total / 20000) * interval '1 second'
        WHERE total > 5000;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_agg(m || jsonb_build_object('tag', o.tag) ORDER BY n), '[]')
        FROM jsonb_array_elements(progress) WITH ORDINALITY c(m, n),
            LATERAL (SELECT tag FROM mailer.outbox WHERE id = (m->>'example')::bigint LIMIT 1) o);
END $$;

-- One tag, counted now, or NULL if no mail has it. A confined role counts its own queues.
-- Of a tag with more than `most` messages, it counts from the hour in which the newest `most` begin.
CREATE FUNCTION mailer.mailing(tag text, most integer = NULL) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
SET enable_sort = off
AS $$
DECLARE
    -- As an argument, this would pass on the collation of a role's name, which no index on a tag has.
    queues constant text[] := mailer.queues_of(mailer.caller());
    since timestamptz;
BEGIN
    SELECT date_trunc('hour', o.created_at, 'UTC') INTO since FROM mailer.outbox o
    WHERE most IS NOT NULL AND o.tag = ANY(ARRAY[mailing.tag]) AND (queues IS NULL OR o.queue = ANY(queues))
    ORDER BY o.tag DESC, o.created_at DESC OFFSET most LIMIT 1;
    RETURN (mailer.count_mailings(ARRAY[tag], ARRAY[since], queues)->0) || jsonb_build_object('tag', tag);
END $$;
