-- What workers tell each other and operators: their presence, and alerts.

-- A NULL report says goodbye.
CREATE FUNCTION mailer.report_worker(worker uuid, report jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    DELETE FROM mailer.worker w WHERE w.id = worker AND report_worker.report IS NULL OR w.seen_at < now() - interval '1 hour';
    INSERT INTO mailer.worker (id, seen_at, report) SELECT worker, now(), report WHERE report IS NOT NULL
    ON CONFLICT (id) DO UPDATE SET seen_at = now(), report = excluded.report;
END $$;

CREATE VIEW mailer.live_workers AS
SELECT id, started_at, seen_at, report FROM mailer.worker WHERE seen_at > now() - interval '20 seconds';

-- Takes alerts in, and hands back those whose quiet time is over, for the caller to send. In a quiet time, an
-- alert that is `summed` is counted and any other is dropped. A worker that is `leaving` takes all the sums.
CREATE FUNCTION mailer.trade_alerts(alerts jsonb, leaving boolean) RETURNS SETOF jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    item jsonb;
    a mailer.alert;
BEGIN
    IF alerts = '[]' AND NOT EXISTS (SELECT FROM mailer.alert WHERE count > 0 AND (leaving OR quiet_until <= now())) THEN
        RETURN;
    END IF;
    LOCK TABLE mailer.alert IN SHARE ROW EXCLUSIVE MODE;
    FOR item IN SELECT jsonb_array_elements(alerts) LOOP
        INSERT INTO mailer.alert AS old VALUES (item->>'key', now(), (item->>'count')::bigint, item)
        ON CONFLICT (key) DO UPDATE SET count = old.count + excluded.count, alert = excluded.alert
        WHERE (item->>'summed')::boolean OR old.quiet_until <= clock_timestamp();
    END LOOP;
    FOR a IN SELECT * FROM mailer.alert WHERE count > 0 AND (leaving OR quiet_until <= clock_timestamp()) LOOP
        UPDATE mailer.alert SET count = 0, quiet_until = now() + (a.alert->>'quiet')::float8 * interval '1 second'
        WHERE key = a.key;
        RETURN NEXT a.alert || jsonb_build_object('count', a.count);
    END LOOP;
END $$;
