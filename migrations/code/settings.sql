-- Retention and the shared limits. They are stored here, so that every worker follows the same ones.

-- A limit that is NULL is no limit. The defaults apply only while nothing is stored.
CREATE VIEW mailer.retention AS
WITH stored AS (SELECT setting, value FROM mailer.setting WHERE until IS NULL OR until > now())
SELECT
    (SELECT CASE WHEN count(*) = 0 THEN 7 * 86400 ELSE min(value::float8) END
     FROM stored WHERE setting = 'keep_content_seconds') AS keep_content_seconds,
    (SELECT CASE WHEN count(*) = 0 THEN 90 * 86400 ELSE min(value::float8) END
     FROM stored WHERE setting = 'keep_history_seconds') AS keep_history_seconds;

-- A stored `rate_limit` is an array of [recipients, seconds].
CREATE VIEW mailer.rates AS
SELECT kind, name, concat(kind, ':', name, '/', seconds) AS key, recipients, seconds,
    seconds <= 60 AS paced,   -- spread evenly, so that urgent mail never waits for a window to pass
    seconds >= 60 AS counted  -- never exceeded in any window; one message may exceed a limit per second
FROM mailer.setting, jsonb_array_elements(value) rate,
    LATERAL (SELECT (rate->0)::integer AS recipients, (rate->1)::integer AS seconds) r
WHERE setting = 'rate_limit';

CREATE VIEW mailer.connection_limits AS
SELECT name AS relay, value::integer AS most FROM mailer.setting WHERE setting = 'max_connections' AND value IS NOT NULL;

CREATE FUNCTION mailer.stored_settings() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (SELECT to_jsonb(r) FROM mailer.retention r) || jsonb_build_object(
        'rates', (SELECT coalesce(jsonb_agg(r ORDER BY kind DESC, name, seconds), '[]') FROM mailer.rates r),
        'max_connections', (SELECT coalesce(jsonb_object_agg(relay, most), '{}') FROM mailer.connection_limits));
END $$;

-- `given` is an array of rows for the table `setting`. Settings that it leaves out stay as they are.
CREATE FUNCTION mailer.store_settings(given jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    PERFORM mailer.commit_durably();
    INSERT INTO mailer.setting
    SELECT * FROM jsonb_populate_recordset(NULL::mailer.setting, given)
    ORDER BY 1, 2, 3  -- so that workers which start together cannot deadlock
    ON CONFLICT ON CONSTRAINT setting_pkey DO UPDATE SET value = excluded.value, until = NULL;
END $$;
