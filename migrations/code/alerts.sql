-- Sharing the sending of alerts among workers.

-- Takes alerts in, and lends the caller one to send. In a quiet time, an alert that is `summed` is counted and any
-- other is dropped. A quiet time begins only when the loan is `returned` as taken by Sentry, so an alert that was
-- refused, or whose worker died, is lent again. A worker that is `leaving` also gets sums that are in their quiet time.
-- It lends for `seconds`, and lends nothing if that is NULL.
CREATE FUNCTION mailer.trade_alerts(alerts jsonb, returned jsonb, seconds float8, skipped_keys text[], leaving boolean)
RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    item jsonb;
    loan jsonb;
BEGIN
    IF alerts = '[]' AND returned IS NULL
        AND NOT EXISTS (SELECT FROM mailer.alert WHERE count > 0 AND (leaving OR quiet_until <= now())) THEN
        RETURN NULL;
    END IF;
    LOCK TABLE mailer.alert IN SHARE ROW EXCLUSIVE MODE;
    -- `until` tells one loan from the next, so a loan that is returned twice counts once.
    UPDATE mailer.alert SET lent_until = NULL
    WHERE key = returned->'alert'->>'key' AND lent_until = (returned->>'until')::timestamptz;
    IF FOUND AND (returned->>'taken')::boolean THEN
        UPDATE mailer.alert SET count = count - (returned->'alert'->>'count')::bigint,
            quiet_until = now() + (alert->>'quiet')::float8 * interval '1 second'
        WHERE key = returned->'alert'->>'key';
    END IF;
    FOR item IN SELECT jsonb_array_elements(alerts) LOOP
        INSERT INTO mailer.alert AS old VALUES (item->>'key', now(), (item->>'count')::bigint, item)
        ON CONFLICT (key) DO UPDATE SET alert = excluded.alert,
            count = CASE WHEN (item->>'summed')::boolean THEN old.count + excluded.count ELSE 1 END
        WHERE (item->>'summed')::boolean OR old.quiet_until <= clock_timestamp();
    END LOOP;
    UPDATE mailer.alert SET lent_until = clock_timestamp() + seconds * interval '1 second'
    WHERE seconds IS NOT NULL AND key = (
        SELECT key FROM mailer.alert
        WHERE count > 0 AND (leaving OR quiet_until <= clock_timestamp()) AND key <> ALL(skipped_keys)
            AND (lent_until IS NULL OR lent_until <= clock_timestamp())
        ORDER BY quiet_until, key LIMIT 1)
    RETURNING jsonb_build_object('alert', alert || jsonb_build_object('count', count), 'until', lent_until) INTO loan;
    RETURN loan;
END $$;
