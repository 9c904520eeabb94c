-- Which action applies to whom. The actions, the commands and the review page all go by this.

CREATE VIEW mailer.transitions (action, from_statuses, to_status, applies_to) AS VALUES
    ('cancel',        '{queued}'::text[], 'cancelled', 'queued and not yet on their way'),
    ('retry',         '{failed}',         'queued',    'failed, or stopped by a suppression that has ended or by MAILER_ONLY_TO'),
    ('resend_anyway', '{parked}',         'queued',    'parked'),
    ('confirm',       '{parked}',         'sent',      'parked'),
    ('discard',       '{failed,parked}',  'discarded', 'failed or parked'),
    ('park',          '{queued}',         'parked',    'queued and not yet on their way'),
    ('reschedule',    '{queued}',         'queued',    'queued and not yet on their way');

-- Whether a recipient was cancelled by a rule that may end, and not by a person.
CREATE FUNCTION mailer.is_revivable(r mailer.recipient) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN r.status = 'cancelled' AND r.cause IN ('suppressed', 'not in MAILER_ONLY_TO');

-- Each recipient that an action is for, with whatever stands in its way just now.
-- For `reschedule` that depends on the new time, so `mailer.obstacle_to_moving` says it instead.
CREATE VIEW mailer.choices AS
SELECT t.action, r.outbox_id, r.slot, r.status, r.cause, r.reply, r.address, r.normal, CASE
    WHEN r.status = 'queued' THEN (
        SELECT 'it is past stopping: the relay is taking it' FROM mailer.pending
        WHERE id = r.outbox_id AND mark->'reached' @> to_jsonb(r.slot))
    WHEN t.to_status = 'queued' THEN (
        SELECT CASE
            WHEN EXISTS (SELECT FROM mailer.action WHERE outbox_id = o.id AND action = 'key_reused' OFFSET 0)
                THEN 'a later message has its idempotency key'
            WHEN size IS NULL THEN 'its content was erased'
            WHEN expires_at <= statement_timestamp() THEN 'its expires_at has passed'
            WHEN r.status <> 'cancelled' THEN NULL  -- Its claim will look for a suppression, as for any mail.
            WHEN (mailer.suppression_of(mailer.judged(r.address, r.normal), o.id, queue)).address IS NOT NULL
                THEN 'the address is still suppressed' END
        FROM mailer.outbox o WHERE id = r.outbox_id)
    END AS obstacle
FROM mailer.transitions t JOIN mailer.recipient r
    -- One that a rule stopped can be revived, unless somebody cancels it for good.
    ON r.status = ANY(t.from_statuses) OR t.action IN ('retry', 'cancel') AND mailer.is_revivable(r);

-- What an action would do to each of these messages, leaving out those that it is not for.
CREATE FUNCTION mailer.weigh(action text, ids bigint[], whom mailer.whom = NULL, send_at timestamptz = NULL) RETURNS TABLE (
    message bigint,
    recipients integer,        -- how many it would change
    obstacle text,             -- why it would not change the others
    may_have_arrived boolean,  -- It would retry somebody who could have a copy.
    has_parked boolean         -- Some recipient of the message is parked.
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT id, w.*, (SELECT parked FROM mailer.summary s WHERE s.id = given.id) IS TRUE
    FROM unnest(mailer.callers_own(ids)) given(id), LATERAL (
        SELECT (count(*) - count(c.obstacle))::integer, min(c.obstacle), bool_or(
            CASE WHEN weigh.action = 'retry' AND c.obstacle IS NULL THEN mailer.may_have_arrived(id, slot) ELSE false END)
        FROM (
            SELECT slot, CASE WHEN weigh.action = 'reschedule' THEN mailer.obstacle_to_moving(id, send_at) ELSE c.obstacle END AS obstacle
            FROM mailer.choices c
            WHERE c.action = weigh.action AND outbox_id = id AND mailer.is_meant(whom, status, cause, reply, address, normal)
            OFFSET 0) c  -- So that each obstacle is worked out once.
        HAVING count(*) > 0) w;
END $$;

-- Why an action does not fit a message, or NULL if it does.
CREATE FUNCTION mailer.refusal(action text, id bigint, send_at timestamptz = NULL) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    own constant bigint := (mailer.callers_own(ARRAY[id]))[1];  -- In a WHERE, it would be called for every row.
    status constant text := (SELECT m.status FROM mailer.messages m WHERE m.id = own);
    t mailer.transitions;
    w record;
BEGIN
    SELECT * INTO STRICT t FROM mailer.transitions x WHERE x.action = refusal.action;
    SELECT * INTO w FROM mailer.weigh(action, ARRAY[own], NULL, send_at);
    RETURN CASE
        WHEN status IS NULL THEN format('there is no message %s', id)
        WHEN w.recipients > 0 THEN NULL
        ELSE format('message %s is %s, and %s', id, status,
            coalesce(w.obstacle, format('%s applies to recipients that are %s', action, t.applies_to))) END;
END $$;
