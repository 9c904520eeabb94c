-- Closing an attempt: the mark, the outcome and a late outcome.

CREATE TYPE mailer.outcome AS (
    id         bigint,
    token      uuid,
    stage      text,
    outcome    text,
    reply      text,
    slots      integer[],  -- these four arrays run side by side: one entry for each recipient
    statuses   text[],
    replies    text[],
    causes     text[],
    reached    integer[],
    counted    boolean,    -- it spends an attempt
    failed     boolean,    -- it counts towards the attempt limit
    failing    boolean,    -- it starts the give-up clock
    delay      float8,
    waits      integer,
    reconnects integer,
    batch_size integer,
    mishaps    integer,
    spared_for text,
    lane       text        -- where it waits for its next try
);

CREATE FUNCTION mailer.outcome_of(fields jsonb) RETURNS mailer.outcome LANGUAGE sql STABLE
RETURN jsonb_populate_record(NULL::mailer.outcome, fields);

-- A promise must not rest on a commit that a crash can take back, whatever the server's default.
CREATE FUNCTION mailer.commit_durably() RETURNS text LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')
    THEN set_config('synchronous_commit', 'on', true) END;

-- Closes the open attempt of `p`, which the caller has locked.
CREATE FUNCTION mailer.close_attempt(p mailer.pending, o mailer.outcome) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    waiting boolean;
    first integer := 1;
BEGIN
    INSERT INTO mailer.attempt (outbox_id, started_at, finished_at, token, relay, stage, outcome, reply, reached)
    VALUES (p.id, p.claimed_at, now(), p.token, p.relay, o.stage, o.outcome, o.reply, o.reached);
    FOR i IN 1 .. coalesce(cardinality(o.slots), 0) LOOP
        -- Neighbours with the same answer, as most are, share one UPDATE.
        IF o.slots[i + 1] = o.slots[i] + 1 THEN
            CONTINUE WHEN (o.statuses[i], o.replies[i], o.causes[i])
                IS NOT DISTINCT FROM (o.statuses[i + 1], o.replies[i + 1], o.causes[i + 1]);
        END IF;
        UPDATE mailer.recipient
        SET status = o.statuses[i], cause = o.causes[i], token = p.token, tries = tries + 1,
            reply = CASE WHEN o.statuses[i] IN ('failed', 'cancelled') THEN mailer.last_word(p.id, slot, o.replies[i]) ELSE o.replies[i] END
        WHERE outbox_id = p.id AND slot BETWEEN o.slots[first] AND o.slots[i] AND (status = 'queued' OR o.statuses[i] = 'sent');
        first := i + 1;
    END LOOP;
    waiting := mailer.refresh(p.id, p.queue, (o.counted IS TRUE)::integer, p.token);
    IF waiting THEN
        UPDATE mailer.pending SET
            token = NULL, mark = NULL, lease_until = NULL,
            due_at = CASE WHEN o.delay > 0 THEN now() + o.delay * interval '1 second' ELSE due_at END,
            failures = failures + (o.failed IS TRUE)::integer,
            failing_since = coalesce(failing_since, CASE WHEN o.failing THEN now() END),
            waits = coalesce(o.waits, waits), reconnects = coalesce(o.reconnects, reconnects),
            batch_size = coalesce(o.batch_size, batch_size), mishaps = coalesce(o.mishaps, 0),
            spared_for = coalesce(o.spared_for, spared_for), lane = coalesce(o.lane, '')
        WHERE id = p.id;
    ELSE
        DELETE FROM mailer.pending WHERE id = p.id;
    END IF;
    RETURN waiting;
END $$;

-- An open attempt must not reach its dot once its recipients have changed.
CREATE FUNCTION mailer.stop_unmarked(p mailer.pending, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF p.token IS NOT NULL AND p.mark IS NULL THEN
        PERFORM mailer.close_attempt(p, mailer.outcome_of(
            jsonb_build_object('stage', 'claim', 'outcome', 'cancelled', 'reply', why)));
    END IF;
END $$;

-- Replaces what a closed attempt recorded for the recipients that its dot was for. Acceptance always
-- stands. A refusal stands only where this attempt's doubt, or a person's guess about it, is the last word.
CREATE FUNCTION mailer.correct_attempt(m mailer.outbox, p mailer.pending, a mailer.attempt, o mailer.outcome)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE mailer.attempt SET stage = o.stage, outcome = o.outcome, reply = o.reply, reached = o.reached
    WHERE token = a.token;
    UPDATE mailer.recipient r SET status = n.status, cause = n.cause, token = a.token,
        reply = CASE WHEN n.status = 'failed' THEN mailer.last_word(m.id, r.slot, n.reply) ELSE n.reply END
    FROM unnest(o.slots, o.statuses, o.replies, o.causes) n(slot, status, reply, cause)
    WHERE r.outbox_id = m.id AND r.slot = n.slot AND r.slot = ANY(a.reached)
        AND (n.status = 'sent' OR r.token = a.token AND r.status IN ('parked', 'sent'));
    IF 'sent' = ANY(o.statuses) THEN
        PERFORM mailer.stop_unmarked(p, 'an earlier attempt turned out to be accepted');
    END IF;
    PERFORM mailer.reconcile(m, coalesce(o.delay, 0));
END $$;

-- Records an outcome, once. False means that another transaction holds the message: try again.
CREATE FUNCTION mailer.record_outcome(o mailer.outcome) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    m mailer.outbox;
    p mailer.pending;
    a mailer.attempt;
BEGIN
    SELECT * INTO p FROM mailer.pending WHERE id = o.id FOR UPDATE SKIP LOCKED;
    IF p.token = o.token THEN
        IF o.outcome IS NULL THEN  -- given back untried
            UPDATE mailer.pending SET token = NULL, mark = NULL, lease_until = NULL WHERE id = o.id;
        ELSE
            PERFORM FROM mailer.close_attempt(p, o);
        END IF;
        RETURN true;
    ELSIF p.id IS NULL AND EXISTS (SELECT FROM mailer.pending WHERE id = o.id) THEN
        RETURN false;
    END IF;

    -- The attempt is closed already. Only doubt can be corrected.
    SELECT * INTO m FROM mailer.outbox WHERE id = o.id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NOT EXISTS (SELECT FROM mailer.outbox WHERE id = o.id);
    END IF;
    SELECT * INTO p FROM mailer.pending WHERE id = o.id FOR UPDATE SKIP LOCKED;
    IF p.id IS NULL AND EXISTS (SELECT FROM mailer.pending WHERE id = o.id) THEN
        RETURN false;
    END IF;
    SELECT * INTO a FROM mailer.attempt WHERE token = o.token;
    IF a.outcome IN ('parked', 'unsure') AND o.outcome NOT IN ('parked', 'unsure') THEN
        PERFORM mailer.correct_attempt(m, p, a, o);
    END IF;
    RETURN true;
END $$;

-- A worker's group commit: outcomes, then marks, then lease renewals. It never waits for a lock, and is
-- safe to repeat. `busy` are the tokens to try again; `lost` are marks and renewals that were refused.
CREATE FUNCTION mailer.exchange(
    outcomes jsonb, marks jsonb, renewals uuid[], lease float8, worker uuid, last_beat timestamptz,
    OUT busy uuid[], OUT lost uuid[], OUT must_check_in boolean
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    until constant timestamptz := now() + lease * interval '1 second';
    durable text := mailer.commit_durably();
    item jsonb;
    t uuid;
    p record;
BEGIN
    busy := '{}';
    lost := '{}';
    must_check_in := NOT mailer.may_work(worker, last_beat);
    IF must_check_in THEN
        busy := renewals || ARRAY(SELECT (value->>'token')::uuid FROM jsonb_array_elements(outcomes || marks));
        RETURN;
    END IF;
    FOR i IN 0 .. jsonb_array_length(outcomes) - 1 LOOP
        IF NOT mailer.record_outcome(mailer.outcome_of(outcomes->i)) THEN
            busy := busy || (outcomes->i->>'token')::uuid;
        END IF;
    END LOOP;
    FOR i IN 0 .. jsonb_array_length(marks) + cardinality(renewals) - 1 LOOP
        item := marks->i;
        t := coalesce((item->>'token')::uuid, renewals[i - jsonb_array_length(marks) + 1]);
        SELECT id, expires_at INTO p FROM mailer.pending WHERE token = t FOR UPDATE SKIP LOCKED;
        IF FOUND AND (item IS NULL OR p.expires_at IS NULL OR p.expires_at > clock_timestamp()) THEN
            UPDATE mailer.pending SET lease_until = until, mark = coalesce(item, mark) WHERE id = p.id;
        ELSIF NOT FOUND AND EXISTS (SELECT FROM mailer.pending WHERE token = t) THEN
            busy := busy || t;
        ELSE
            lost := lost || t;
        END IF;
    END LOOP;
END $$;
