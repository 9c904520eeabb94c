-- A row of kind 'from' holds a sender domain in `queue`.
ALTER TABLE mailer.access DROP CONSTRAINT access_kind_check,
    ADD CONSTRAINT access_kind_check CHECK (kind IN ('queue', 'from', 'worker', 'operator'));

-- A confined role's look-up by key. The planner uses no statistics of a partial index's expressions, so its
-- estimates tell nothing about other applications' keys.
CREATE INDEX CONCURRENTLY outbox_by_own_key ON mailer.outbox ((queue || ''), (idempotency_key || ''))
WHERE idempotency_key IS NOT NULL;

-- Applications read `suppressions` itself. So that a plan tells nothing about another's rows, no column but `queue`
-- may have statistics.
ALTER TABLE mailer.suppressions
    ADD only_lists      boolean NOT NULL DEFAULT false,
    ADD no_such_address boolean NOT NULL DEFAULT false,
    ALTER address SET STATISTICS 0, ALTER reason SET STATISTICS 0, ALTER created_at SET STATISTICS 0,
    ALTER only_lists SET STATISTICS 0, ALTER no_such_address SET STATISTICS 0;

-- An owner can erase old statistics only by giving a column its type again, which rewrites nothing. PostgreSQL
-- refuses that while a function or a view rests on the column.
DO $$
DECLARE
    definition text;
    culprit text;
BEGIN
    IF EXISTS (SELECT FROM pg_stats WHERE schemaname = 'mailer' AND tablename = 'suppressions') THEN
        definition := pg_get_functiondef('mailer.why_suppressed'::regproc);
        DROP FUNCTION mailer.why_suppressed;
        ALTER TABLE mailer.suppressions
            ALTER address TYPE text COLLATE "C", ALTER reason TYPE text, ALTER created_at TYPE timestamptz;
        EXECUTE definition;
    END IF;
EXCEPTION WHEN feature_not_supported THEN
    GET STACKED DIAGNOSTICS culprit = PG_EXCEPTION_DETAIL;
    RAISE 'cannot erase the statistics of mailer.suppressions' USING ERRCODE = 'dependent_objects_still_exist', DETAIL = culprit;
END $$;
