-- What relays and providers report: acceptance, and then delivery, a bounce or a complaint.

-- Evidence from outside that the relay took an attempt. Returns whether that was news.
CREATE FUNCTION mailer.record_acceptance(delivery_token uuid, source text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    durable text := mailer.commit_durably();
    why constant text := mailer.checked_reason(source);
    reply constant text := 'accepted, according to ' || why;
    locked record;
    p mailer.pending;
    a mailer.attempt;
    unanswered mailer.outcome;
    n integer;
BEGIN
    locked := mailer.lock_message((mailer.callers_own(ARRAY[coalesce(
        (SELECT outbox_id FROM mailer.attempt WHERE token = delivery_token),
        (SELECT id FROM mailer.pending WHERE token = delivery_token))]))[1]);
    p := locked.p;
    IF p.token = delivery_token AND p.mark IS NOT NULL THEN  -- The evidence came before the reply.
        unanswered := mailer.outcome_of(p.mark);
        unanswered.statuses := array_replace(unanswered.statuses, 'parked', 'queued');  -- Or readers would hear that it was parked.
        PERFORM mailer.close_attempt(p, unanswered);
        p := NULL;
    END IF;
    SELECT * INTO a FROM mailer.attempt WHERE token = delivery_token AND outbox_id = (locked.m).id;
    IF a.reached IS NULL OR a.outcome IN ('sent', 'partial') THEN
        RETURN false;
    END IF;
    n := cardinality(a.reached);
    PERFORM mailer.correct_attempt(locked.m, p, a, mailer.outcome_of(jsonb_build_object(
        'outcome', CASE WHEN EXISTS (
            SELECT FROM mailer.recipient WHERE outbox_id = a.outbox_id AND token = a.token AND slot <> ALL(a.reached)
        ) THEN 'partial' ELSE 'sent' END,
        'stage', 'dot', 'reply', reply, 'reached', a.reached, 'slots', a.reached,
        'statuses', array_fill('sent'::text, ARRAY[n]), 'replies', array_fill(reply, ARRAY[n]))));
    INSERT INTO mailer.action (outbox_id, recipients, action, actor, reason)
    VALUES (a.outbox_id, n, 'record_acceptance', mailer.caller(), why);
    RETURN true;
END $$;

CREATE TYPE mailer.report AS (
    token uuid, kind text, source text, recipient text, at timestamptz, detail text, no_such_address boolean,
    if_alone boolean  -- The reply may have been about another recipient of the attempt, if it had one.
);

-- What a report would change in `event`: a row for each recipient whom it names and its attempt's dot was for.
-- From here on, its `recipient` is in the normal spelling.
CREATE FUNCTION mailer.news_in(report mailer.report) RETURNS TABLE (message bigint, slot integer, is_first boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT r.outbox_id, r.slot, e.kind IS NULL
    FROM mailer.attempt a, LATERAL (  -- OFFSET keeps it one look-up, however many recipients the message has.
        SELECT t.outbox_id, t.slot FROM mailer.addressee t WHERE t.normal = report.recipient AND t.outbox_id = a.outbox_id OFFSET 0) r
    LEFT JOIN mailer.event e ON (e.outbox_id, e.slot, e.token, e.kind, e.no_such_address)
        = (r.outbox_id, r.slot, report.token, report.kind, report.no_such_address)
    WHERE a.token = report.token AND r.slot = ANY(a.reached)
        AND (e.kind IS NULL
            OR (coalesce(report.at, 'infinity'), report.detail IS NULL, report.detail, report.source)
                < (coalesce(e.at, 'infinity'), e.detail IS NULL, e.detail, e.source)) IS TRUE;
END $$;

-- Records a batch of reports. It returns the tokens that no attempt has, and counts as `ambiguous` the bounces and
-- complaints that it can pin on no recipient.
-- It locks only the messages that it has news for. It can then still meet a
-- suppression in somebody's open transaction: rather than deadlock it fails, and the caller repeats it.
CREATE FUNCTION mailer.record_events(
    reports mailer.report[],
    OUT settled integer, OUT noted integer, OUT suppressed integer, OUT ambiguous integer, OUT unknown uuid[]
)
LANGUAGE plpgsql SET lock_timeout = '200ms' SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    report mailer.report;
    fresh mailer.report[] := '{}';
    ids bigint[] := '{}';
    noted_reports mailer.report[] := '{}';
    about bigint[] := '{}';  -- the message of each
    tried record;
    news record;
    is_new boolean;
BEGIN
    SELECT 0, 0, 0, '{}' INTO settled, noted, ambiguous, unknown;
    FOREACH report IN ARRAY reports LOOP
        -- One statement, as the attempt may be moving from one table to the other.
        SELECT outbox_id AS id, reached IS NOT NULL AND outcome NOT IN ('sent', 'partial') AS unsettled,
            cardinality(reached) AS recipients, reached[1] AS first_slot INTO tried
        FROM mailer.attempt WHERE token = report.token
        UNION ALL SELECT id, mark IS NOT NULL, jsonb_array_length(mark->'reached'), (mark->'reached'->>0)::integer
        FROM mailer.pending WHERE token = report.token;
        IF NOT FOUND THEN
            unknown := unknown || report.token;
            CONTINUE;
        END IF;
        CONTINUE WHEN report.kind = 'accepted' AND NOT tried.unsettled;
        -- A complaint that hides who made it is from the only recipient.
        report.recipient := mailer.normal_address(CASE WHEN report.kind = 'complained' AND report.recipient IS NULL AND tried.recipients = 1
            THEN (SELECT normal FROM mailer.addressee WHERE outbox_id = tried.id AND slot = tried.first_slot)
            ELSE report.recipient END);
        IF report.kind IN ('bounced', 'complained') AND NOT EXISTS (
            SELECT FROM mailer.addressee WHERE normal = report.recipient AND outbox_id = tried.id
        ) THEN
            ambiguous := ambiguous + 1;
        END IF;
        report.no_such_address := report.no_such_address AND (report.if_alone AND tried.recipients > 1) IS NOT TRUE;
        IF tried.unsettled OR EXISTS (SELECT FROM mailer.news_in(report)) THEN
            fresh := fresh || report;
            ids := ids || tried.id;
        END IF;
    END LOOP;

    PERFORM mailer.commit_durably(), mailer.lock_together(ids);
    FOREACH report IN ARRAY fresh LOOP
        IF NOT EXISTS (SELECT FROM mailer.attempt WHERE token = report.token AND outcome IN ('sent', 'partial')) THEN
            settled := settled + mailer.record_acceptance(report.token, report.source)::integer;
        END IF;
        CONTINUE WHEN report.kind = 'accepted';
        is_new := false;
        FOR news IN SELECT * FROM mailer.news_in(report) LOOP
            PERFORM mailer.announce_report(report, news.message, news.slot);
            INSERT INTO mailer.event (outbox_id, slot, token, kind, no_such_address, at, source, detail)
            VALUES (news.message, news.slot, report.token, report.kind, report.no_such_address,
                report.at, report.source, report.detail)
            ON CONFLICT ON CONSTRAINT event_pkey
            DO UPDATE SET at = excluded.at, source = excluded.source, detail = excluded.detail;
            is_new := is_new OR news.is_first;
        END LOOP;
        CONTINUE WHEN NOT is_new;
        noted := noted + 1;
        noted_reports := noted_reports || report;
        about := about || news.message;
    END LOOP;

    -- In one order, so that two batches seldom wait for each other.
    SELECT count(*) FILTER (WHERE mailer.follow_report(noted_reports[n], about[n])) INTO suppressed
    FROM (SELECT n FROM generate_subscripts(about, 1) n ORDER BY (noted_reports[n]).recipient, n) ordered;
END $$;

-- Up to `most` attempts for each Message-ID (without its angle brackets) whose final dot may have left.
CREATE FUNCTION mailer.attempts_carrying(message_ids text[], most integer)
RETURNS TABLE (
    message_id text, message bigint, token uuid, state text, reply text, started_at timestamptz, finished_at timestamptz,
    recipients text[], is_unique boolean, is_stand_in boolean
)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT wanted, c.* FROM unnest(message_ids) wanted, LATERAL (
        SELECT o.id, a.token,
            CASE WHEN a.outcome IN ('sent', 'partial') THEN 'accepted'
                WHEN a.outcome IN ('parked', 'unsure') THEN 'in doubt' ELSE 'refused' END,
            a.reply, a.started_at, a.finished_at,
            ARRAY(SELECT r.normal FROM mailer.addressee r WHERE r.outbox_id = o.id AND r.slot = ANY(a.reached)),
            -- The Message-ID was drawn at random for this message, and no forgotten attempt was for other recipients.
            o.size IS NOT NULL AND o.raw IS NULL AND mailer.own_message_id(o.headers, NULL) IS NULL AND CASE
                WHEN a.relay = '' THEN NOT EXISTS (SELECT FROM mailer.recipient r WHERE r.outbox_id = o.id AND r.slot <> ALL(a.reached))
                ELSE NOT EXISTS (SELECT FROM mailer.action x WHERE x.outbox_id = o.id AND x.action = 'park') END,
            a.relay = ''
        FROM mailer.outbox o, LATERAL (
            SELECT t.token, t.outcome, t.reply, t.started_at, t.finished_at, t.reached, t.relay
            FROM mailer.attempt t WHERE t.outbox_id = o.id AND cardinality(t.reached) > 0
            UNION ALL
            SELECT p.token, 'unsure', NULL, p.claimed_at, now(), (mailer.outcome_of(p.mark)).reached, p.relay
            FROM mailer.pending p WHERE p.id = o.id AND p.mark IS NOT NULL) a
        WHERE hashtextextended(btrim(o.message_id_header, '<>'), 0) = hashtextextended(wanted, 0)
            AND btrim(o.message_id_header, '<>') = wanted
        LIMIT most) c;
END $$;

-- For each address, its latest two attempts of the last week whose final dot may have left.
CREATE FUNCTION mailer.attempts_reaching(addresses text[])
RETURNS TABLE (address text, token uuid, is_accepted boolean, started_at timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT wanted, c.* FROM unnest(addresses) wanted, LATERAL (
        SELECT a.token, a.outcome IN ('sent', 'partial'), a.started_at
        FROM (SELECT outbox_id, slot FROM mailer.addressee WHERE normal = wanted ORDER BY outbox_id DESC LIMIT 100) r
        JOIN mailer.attempt a ON a.outbox_id = r.outbox_id
        WHERE r.slot = ANY(a.reached) AND a.outcome IN ('sent', 'partial', 'parked', 'unsure')
            AND a.finished_at > now() - interval '7 days'
        ORDER BY a.started_at DESC LIMIT 2) c;
END $$;
