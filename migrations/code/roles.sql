-- Who is calling, and which mail they may reach.

-- Inside a SECURITY DEFINER function, current_user is the owner.
CREATE FUNCTION mailer.caller() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none'), session_user);

-- The role is known; the person behind it is the caller's word.
CREATE FUNCTION mailer.actor(person text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(left(mailer.trimmed(person), 200) || ' as ', '') || mailer.caller();

-- The queues that a role is confined to, its default first. NULL means all: no application is confined yet, or
-- the role can read every attempt anyway, as the owner and operators can.
CREATE FUNCTION mailer.queues_of(who name) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege(who, 'mailer.attempt'::regclass, 'SELECT') THEN
        RETURN NULL;
    ELSIF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = 'mailer.outbox'::regclass) THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        SELECT queue FROM mailer.access WHERE kind = 'queue' AND pg_has_role(who, to_regrole(quote_ident(role)), 'USAGE')
        ORDER BY role <> who, at);
END $$;

CREATE FUNCTION mailer.queue_for(queue text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(mailer.trimmed(queue), (mailer.queues_of(mailer.caller()))[1], 'default');

-- PostgreSQL tests the cheapest condition first. If that could be the reader's own, EXPLAIN ANALYZE would tell
-- whether it held for another's row, and so spell out a body. The operator is named in full, as this runs
-- with the reader's search_path.
CREATE FUNCTION mailer.is_among(queue text, queues text[]) RETURNS boolean LANGUAGE plpgsql IMMUTABLE COST 0.001 AS $$
BEGIN
    RETURN queue OPERATOR(pg_catalog.=) ANY(queues);
END $$;

-- Those of `ids` that the caller may touch. Another application's message is treated as one that does not exist.
CREATE FUNCTION mailer.callers_own(ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    queues constant text[] := mailer.queues_of(mailer.caller());
BEGIN
    RETURN CASE WHEN queues IS NULL THEN ids
        ELSE ARRAY(SELECT i FROM unnest(ids) i WHERE (SELECT queue FROM mailer.outbox WHERE id = i) = ANY(queues)) END;
END $$;

CREATE POLICY own_queues ON mailer.outbox USING (
    (SELECT mailer.queues_of(current_user)) IS NULL OR mailer.is_among(queue, (SELECT mailer.queues_of(current_user))));

CREATE POLICY own_queues ON mailer.pending USING (
    (SELECT mailer.queues_of(current_user)) IS NULL OR mailer.is_among(queue, (SELECT mailer.queues_of(current_user))));

CREATE POLICY own_queues ON mailer.recipient USING (EXISTS (SELECT FROM mailer.outbox WHERE id = outbox_id));

CREATE POLICY own_queues ON mailer.summary USING (
    (SELECT mailer.queues_of(current_user)) IS NULL OR mailer.is_among(queue, (SELECT mailer.queues_of(current_user))));

CREATE POLICY own_queues ON mailer.suppressions USING (
    (SELECT mailer.queues_of(current_user)) IS NULL OR mailer.is_among(queue, (SELECT mailer.queues_of(current_user))));
