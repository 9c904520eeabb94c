-- Leasing mail to a worker.

-- Random, but led by the time (UUID version 7), so that new tokens share the last page of their index.
CREATE FUNCTION mailer.new_token() RETURNS uuid LANGUAGE sql VOLATILE
RETURN encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
    PLACING substring(int8send((date_part('epoch', clock_timestamp()) * 1000)::bigint) FROM 3) FROM 1 FOR 6),
    52, 1), 53, 1), 'hex')::uuid;

CREATE TYPE mailer.line AS (queue text, lane text, priority smallint);

CREATE TYPE mailer.claim_request AS (
    version        integer,        -- the worker's schema version
    worker         uuid,
    beat           timestamptz,    -- the worker's last
    relay          text,
    lease_seconds  float8,
    lines          mailer.line[],  -- to take from, in this order, with each queue's lines together
    most           integer,        -- messages in all
    most_per_queue integer,
    stopped        jsonb,          -- its keys are lanes: mail that belongs in one of them is set aside
    newest_first   boolean,        -- take from the back of each line
    unrefused_only boolean,        -- leave out mail that a relay has turned away
    small_only     boolean,        -- leave out mail above `inline_size`
    inline_size    integer,        -- a message of up to this many bytes comes with its content
    most_bytes     integer         -- of such content, in all
);

-- One thing that a claim did. Each kind says which other fields are set:
--   leased      `message` in `queue` is the worker's to send; `batch_size` recipients may go, or all if that is NULL;
--               `own_size` is its size, less its template's attachments if it is large: the worker keeps those
--   expired     `message` in `queue` had passed its `expires_at`
--   suppressed  `message` in `queue` lost recipients to a suppression
--   unlisted    the same, of list mail
--   set_aside   mail in `queue` was moved to `lane`
--   wait        nothing more can be had for `seconds`: from `queue`, or for this relay at all if `queue` is NULL
CREATE TYPE mailer.claim_step AS (
    kind text, message bigint, queue text, batch_size integer, seconds float8, lane text, own_size integer);

-- What a worker needs to know of a message that it has leased, besides its content.
CREATE TYPE mailer.lease AS (
    token       uuid,
    sender      text,
    size        integer,
    resend      boolean,    -- `if_unsure` asks for it
    failures    integer,
    failing_for float8,
    waits       integer,
    reconnects  integer,
    mishaps     integer,
    spared_for  text,
    slots       integer[],  -- its queued recipients, the least tried first
    domains     text[],     -- the domain of each
    created_at  timestamptz,
    addresses   text[]      -- each as suppressions were judged on it
);

-- `migrate` locks `schema_version` while it replaces code. A worker that it leaves too old gets no more mail.
CREATE FUNCTION mailer.may_claim(worker_version integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE mailer.schema_version IN ROW SHARE MODE NOWAIT;
    RETURN worker_version >= (SELECT coalesce(oldest_served, version) FROM mailer.schema_version ORDER BY version DESC LIMIT 1);
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Walks the lines, and locks the messages that are to be leased. It deals on the way with mail that must not go.
CREATE FUNCTION mailer.choose_mail(r mailer.claim_request) RETURNS SETOF mailer.claim_step LANGUAGE plpgsql AS $$
DECLARE
    suppressing constant boolean := EXISTS (SELECT FROM mailer.suppressions);
    limited constant boolean := cardinality(mailer.rates_for(r.relay, ARRAY(SELECT queue FROM unnest(r.lines)))) > 0;
    -- While there is one, older mail is left where it is.
    roll_call constant mailer.last_roll_call := (SELECT c FROM mailer.last_roll_call c WHERE is_open);
    line mailer.line;
    last_queue text;
    rates mailer.rates[] := '{}';
    room integer := r.most;
    room_in_queue integer;
    bytes_left integer := r.most_bytes;
    aside record;
    first_due timestamptz := coalesce(roll_call.new_from, '-infinity');
    first_id bigint := 0;
    p record;
    permit record;
BEGIN
    IF limited THEN
        PERFORM mailer.lock_limits();
    END IF;
    FOREACH line IN ARRAY r.lines LOOP
        EXIT WHEN room = 0 OR bytes_left <= 0;
        IF line.queue IS DISTINCT FROM last_queue THEN
            last_queue := line.queue;
            room_in_queue := least(r.most_per_queue, room);
            IF limited THEN
                rates := mailer.rates_for(r.relay, ARRAY[line.queue]);
            END IF;
        END IF;
        CONTINUE WHEN room_in_queue = 0;
        IF r.stopped <> '{}' THEN
            aside := mailer.set_aside(line, r, room_in_queue);
            RETURN QUERY SELECT 'set_aside', NULL::bigint, line.queue, NULL::integer, NULL::float8, unnest(aside.lanes), NULL::integer;
            CONTINUE WHEN NOT aside.is_clear;
        END IF;
        IF r.newest_first AND roll_call.id IS NULL THEN
            SELECT due_at, id INTO first_due, first_id FROM mailer.front_of(line, r, room_in_queue) ORDER BY 1, 2 LIMIT 1;
        END IF;
        FOR p IN
            SELECT id, expires_at, batch_size, size - coalesce(CASE WHEN size > r.inline_size THEN (
                SELECT files_size FROM mailer.template_version
                WHERE version = (SELECT template_version FROM mailer.outbox o WHERE o.id = pending.id)) END, 0) AS own_size
            FROM mailer.pending
            WHERE token IS NULL AND queue = line.queue AND lane = line.lane AND priority = line.priority AND due_at <= now()
                AND (waits = 0 OR NOT r.unrefused_only) AND (size <= r.inline_size OR NOT r.small_only)
                AND (due_at, id) >= (first_due, first_id)
                AND (roll_call.id IS NULL OR NOT mailer.is_older(id, run, roll_call.old_until))
            ORDER BY due_at, id LIMIT room_in_queue FOR UPDATE SKIP LOCKED
        LOOP
            IF p.expires_at <= now() THEN
                PERFORM mailer.expire_one(p.id, line.queue);
                RETURN NEXT ('expired', p.id, line.queue, NULL, NULL, NULL, NULL)::mailer.claim_step;
                CONTINUE;
            ELSIF suppressing AND mailer.cancel_suppressed(p.id, line.queue) THEN
                RETURN NEXT (CASE WHEN (SELECT was_list_mail FROM mailer.summary WHERE id = p.id) THEN 'unlisted' ELSE 'suppressed' END,
                    p.id, line.queue, NULL, NULL, NULL, NULL)::mailer.claim_step;
                CONTINUE WHEN NOT EXISTS (SELECT FROM mailer.pending WHERE id = p.id);
            END IF;
            IF cardinality(rates) > 0 THEN
                permit := mailer.take_permit(rates, p.id, p.batch_size);
                IF permit.wait > 0 THEN
                    RETURN NEXT ('wait', NULL, permit.stopped_queue, NULL, permit.wait, NULL, NULL)::mailer.claim_step;
                    room_in_queue := 0;
                    room := CASE WHEN permit.stopped_queue IS NULL THEN 0 ELSE room END;
                    EXIT;
                END IF;
                p.batch_size := permit.part;
            END IF;
            RETURN NEXT ('leased', p.id, line.queue, p.batch_size, NULL, NULL, p.own_size)::mailer.claim_step;
            room := room - 1;
            room_in_queue := room_in_queue - 1;
            bytes_left := bytes_left - least(p.own_size, r.inline_size);
            EXIT WHEN bytes_left <= 0;
        END LOOP;
    END LOOP;
    IF roll_call.id IS NOT NULL AND room > 0 THEN  -- The survey shows older mail as due.
        RETURN NEXT ('wait', NULL, NULL, NULL, 0.1, NULL, NULL)::mailer.claim_step;
    END IF;
END $$;

-- `request` has the fields of a `claim_request`. A step of the kind `leased` comes with its `lease`, and with its
-- `content` if its `own_size` is small.
CREATE FUNCTION mailer.claim(request jsonb)
RETURNS TABLE (step mailer.claim_step, lease mailer.lease, content mailer.content)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    durable text := mailer.commit_durably();  -- Only the call matters. Assigning is cheaper than PERFORM.
    r constant mailer.claim_request := jsonb_populate_record(NULL::mailer.claim_request, request);
    ids bigint[] := '{}';
    to_lease mailer.claim_step[] := '{}';
BEGIN
    IF NOT mailer.may_claim(r.version) OR NOT mailer.may_work(r.worker, r.beat) THEN
        step := ('wait', NULL, NULL, NULL, 0.1, NULL, NULL);  -- about as long as replacing the code takes
        RETURN NEXT;
        RETURN;
    END IF;
    FOR step IN SELECT * FROM mailer.choose_mail(r) LOOP
        IF step.kind = 'leased' THEN
            ids := ids || step.message;
            to_lease := to_lease || step;
        ELSE
            RETURN NEXT;
        END IF;
    END LOOP;

    RETURN QUERY
    WITH leased AS (
        UPDATE mailer.pending p SET token = mailer.new_token(), relay = r.relay, claimed_at = now(),
            lease_until = now() + r.lease_seconds * interval '1 second'
        WHERE p.id = ANY(ids) RETURNING p.*)
    SELECT to_lease[array_position(ids, p.id)],
        (p.token, p.sender, p.size, o.if_unsure = 'resend',
            p.failures, coalesce(date_part('epoch', now() - p.failing_since), 0), p.waits, p.reconnects,
            p.mishaps, p.spared_for, coalesce(queued.slots, '{}'), coalesce(queued.domains, '{}'), o.created_at,
            coalesce(queued.addresses, '{}'))::mailer.lease,
        (SELECT c FROM mailer.content c WHERE c.id = p.id AND (to_lease[array_position(ids, p.id)]).own_size <= r.inline_size)
    FROM leased p, LATERAL (SELECT if_unsure, created_at FROM mailer.outbox WHERE id = p.id LIMIT 1) o, LATERAL (
        SELECT array_agg(t.slot) AS slots, array_agg(mailer.domain_of(coalesce(t.normal, t.address))) AS domains,
            array_agg(mailer.judged(t.address, t.normal)) AS addresses
        FROM (SELECT slot, address, normal FROM mailer.recipient WHERE outbox_id = p.id AND status = 'queued' ORDER BY tries, slot) t
    ) queued
    ORDER BY p.priority DESC, p.due_at, p.id;
END $$;
