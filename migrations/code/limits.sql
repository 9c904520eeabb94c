-- Limits that hold over all workers: rates, and connections. With none stored, none of this runs.

-- The rates that bear on mail in these queues that goes by this relay.
CREATE FUNCTION mailer.rates_for(relay text, queues text[]) RETURNS mailer.rates[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- OFFSET 0 keeps one look-up by key for each. As a join, it could read every stored rate to find one queue's.
    RETURN ARRAY(
        SELECT r.found FROM (SELECT 'relay', relay UNION ALL SELECT 'queue', unnest(queues)) wanted (kind, name),
            LATERAL (SELECT r AS found FROM mailer.rates r WHERE (r.kind, r.name) = (wanted.kind, wanted.name) OFFSET 0) r);
END $$;

-- One lock for all limits, so that they can be taken in any order. Its holders wait for nothing else.
CREATE FUNCTION mailer.lock_limits() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A claim's rows are sent before it commits: a worker that has stopped reading must not keep the lock.
    PERFORM set_config('tcp_user_timeout', '5s', true);
    INSERT INTO mailer.pace VALUES ('', now()) ON CONFLICT (key) DO UPDATE SET next_at = now() WHERE false;
END $$;

-- The extra second covers the time from a claim to its MAIL command.
CREATE FUNCTION mailer.bucket(at timestamptz, seconds float8) RETURNS timestamptz LANGUAGE sql STABLE
RETURN to_timestamp(ceil(date_part('epoch', at) / (seconds / 100)) * (seconds / 100) + seconds + 1);

CREATE FUNCTION mailer.use_permit(rates mailer.rates[], n integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    clock constant timestamptz := clock_timestamp();
    -- A worker that comes this late loses nothing. The period is stretched by as much, and by as much again
    -- for the network, so that catching up never puts one too many into a second.
    slack constant float8 := 0.03;
    l mailer.rates;
BEGIN
    FOREACH l IN ARRAY rates LOOP
        IF l.paced THEN
            INSERT INTO mailer.pace VALUES (l.key, clock) ON CONFLICT DO NOTHING;
            UPDATE mailer.pace SET next_at = greatest(next_at, clock - slack * interval '1 second')
                + n * (l.seconds + 2 * slack) / l.recipients * interval '1 second'
            WHERE key = l.key;
        END IF;
        IF l.counted THEN
            DELETE FROM mailer.usage WHERE key = l.key AND until < clock;
            INSERT INTO mailer.usage AS u VALUES (l.key, mailer.bucket(clock, l.seconds), n)
            ON CONFLICT (key, until) DO UPDATE SET used = u.used + n;
        END IF;
    END LOOP;
END $$;

-- Counts a message against its relay's and its queue's limits, or tells the longest `wait` that one of them asks.
-- If a window has room for only some of its recipients, that `part` goes: waiting would hold up all other mail.
CREATE FUNCTION mailer.take_permit(
    rates mailer.rates[], message bigint, batch_size integer, OUT part integer, OUT wait float8, OUT stopped_queue text
) LANGUAGE plpgsql AS $$
DECLARE
    clock constant timestamptz := clock_timestamp();
    l mailer.rates;
    room integer;
    opens timestamptz;
    n integer;
BEGIN
    n := (SELECT count(*) FROM mailer.recipient WHERE outbox_id = message AND status = 'queued');
    part := batch_size;
    wait := 0;
    FOREACH l IN ARRAY rates LOOP
        SELECT l.recipients - coalesce(max(from_here), 0),
            greatest(max(until) FILTER (WHERE from_here >= l.recipients), (SELECT next_at FROM mailer.pace WHERE key = l.key))
        INTO room, opens
        FROM (SELECT until, sum(used) OVER (ORDER BY until DESC) AS from_here
              FROM mailer.usage WHERE key = l.key AND until > clock) u;
        IF date_part('epoch', opens - clock) > wait THEN
            wait := date_part('epoch', opens - clock);
            stopped_queue := CASE WHEN l.kind = 'queue' THEN l.name END;
        ELSIF l.counted AND room < n THEN
            part := least(part, room);
        END IF;
    END LOOP;
    IF wait = 0 THEN
        PERFORM mailer.use_permit(rates, least(n, part));
    END IF;
END $$;

-- Gives back what was counted for mail that was then not sent. `counts` are recipients, for each of `queues`.
-- Not safe to repeat.
CREATE FUNCTION mailer.refund(relay text, queues text[], counts integer[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    l mailer.rates;
BEGIN
    PERFORM mailer.lock_limits();
    FOR i IN 1 .. cardinality(queues) LOOP
        FOREACH l IN ARRAY mailer.rates_for(relay, queues[i:i]) LOOP
            UPDATE mailer.usage u SET used = greatest(0, b.from_here - counts[i])
            FROM (SELECT until, used, sum(used) OVER (ORDER BY until DESC) AS from_here FROM mailer.usage WHERE key = l.key) b
            WHERE u.key = l.key AND u.until = b.until AND b.from_here - b.used < counts[i];
        END LOOP;
    END LOOP;
END $$;

-- How many connections a worker may have. `in_use` is the most that it can have until it hears the answer.
-- With no limit, it gets all that it wants. Otherwise workers share the limit evenly, and take turns at the odd ones.
CREATE FUNCTION mailer.share_connections(to_relay text, me uuid, in_use integer, i_want integer, lease float8)
RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    turn constant bigint := floor(date_part('epoch', now()) / 10);
    most constant integer := (SELECT l.most FROM mailer.connection_limits l WHERE l.relay = to_relay);
    allowed integer;
BEGIN
    PERFORM mailer.lock_limits();
    DELETE FROM mailer.connection_share WHERE relay = to_relay AND (lease_until < clock_timestamp() OR worker = me);
    INSERT INTO mailer.connection_share VALUES (to_relay, me, in_use, i_want, clock_timestamp() + lease * interval '1 second');
    -- Dealt like cards, one at a time, starting one worker further on at each turn.
    SELECT count(*) FILTER (WHERE worker = me) INTO allowed FROM (
        SELECT worker FROM (
            SELECT worker, wanted, (row_number() OVER (ORDER BY worker) + turn) % count(*) OVER () AS seat
            FROM mailer.connection_share WHERE relay = to_relay AND wanted > 0) s, generate_series(1, wanted) round
        ORDER BY round, seat LIMIT most) dealt;
    allowed := greatest(0, least(allowed, most - (
        SELECT coalesce(sum(held), 0) FROM mailer.connection_share WHERE relay = to_relay AND worker <> me)));
    UPDATE mailer.connection_share SET held = allowed WHERE relay = to_relay AND worker = me AND held < allowed;
    RETURN allowed;
END $$;
