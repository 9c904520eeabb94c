-- Idempotency keys: when a new message may take one over, and what counts as a repeat.

-- Whether a message has ended, was cancelled or expired for somebody, and nobody can have got it.
-- One that `forget` stopped keeps its key, so that a repeat does not bring the person back.
CREATE FUNCTION mailer.reached_nobody(message bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- A row that this same statement has inserted has no summary, and as yet no recipients either.
    IF NOT EXISTS (SELECT FROM mailer.summary WHERE id = message AND status IN ('cancelled', 'expired', 'failed')) THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM mailer.pending WHERE id = message) AND (
        SELECT bool_or(status IN ('cancelled', 'expired')) AND NOT bool_or(cause IS NOT DISTINCT FROM 'forgotten' OR mailer.may_have_arrived(message, slot))
        FROM mailer.recipient WHERE outbox_id = message);
END $$;

-- Only the key's index gives this order. While the statistics say "empty", the queue's would look as good.
-- After `=`, the planner would drop the order.
CREATE FUNCTION mailer.key_holder(in_queue text, key text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT id FROM mailer.outbox WHERE queue = in_queue AND idempotency_key BETWEEN key AND key ORDER BY idempotency_key LIMIT 1);
END $$;

-- Takes the new row's key from a message that reached nobody. The unique index then decides among concurrent INSERTs.
CREATE FUNCTION mailer.free_key() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    holder bigint := mailer.key_holder(NEW.queue, NEW.idempotency_key);
    may_be_forgotten constant boolean := NEW.idempotency_key ~ '[@%=]';  -- Of a key with an address, `forget` leaves the digest.
    held text;
BEGIN
    IF holder IS NULL AND may_be_forgotten THEN
        holder := mailer.key_holder(NEW.queue, mailer.digest_of(NEW.idempotency_key));
    END IF;
    IF holder IS NULL THEN
        RETURN NEW;
    ELSIF NOT mailer.reached_nobody(holder) THEN
        IF may_be_forgotten THEN  -- The lock waits for a `forget` that is under way.
            SELECT idempotency_key INTO held FROM mailer.outbox WHERE id = holder FOR KEY SHARE;
            NEW.idempotency_key := coalesce(held, NEW.idempotency_key);
        END IF;
        RETURN NEW;
    END IF;
    SELECT idempotency_key INTO held FROM mailer.outbox WHERE id = holder FOR UPDATE;
    IF held IS NULL THEN  -- Another INSERT took it first, or the message was deleted.
        RETURN NEW;
    END IF;
    -- Under REPEATABLE READ a second look shows nothing new. This fails instead, if the message has changed.
    PERFORM FROM mailer.summary WHERE id = holder FOR SHARE;
    IF mailer.reached_nobody(holder) THEN
        PERFORM mailer.allow_update(holder);
        UPDATE mailer.outbox SET idempotency_key = NULL WHERE id = holder;
        INSERT INTO mailer.action (outbox_id, recipients, action, actor, reason)
        VALUES (holder, 0, 'key_reused', mailer.caller(), format('message %s took its key', NEW.id));
    END IF;
    RETURN NEW;
END $$;

-- Triggers fire by name, so `before_insert` has filled in the queue. Row-level security is checked only afterwards,
-- and even a failed look-up in another's queue would show in the session's table statistics.
CREATE TRIGGER free_key BEFORE INSERT ON mailer.outbox FOR EACH ROW
WHEN (NEW.idempotency_key IS NOT NULL AND (NEW.queue = ANY(mailer.queues_of(current_user))) IS NOT FALSE)
EXECUTE FUNCTION mailer.free_key();

-- The id of the message that has this key, or NULL. It is an error if that message is for other recipients.
CREATE FUNCTION mailer.repeated_message(in_queue text, key text, recipients text[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
    theirs text[];
BEGIN
    IF mailer.queues_of(current_user) IS NULL THEN  -- A role with a plain GRANT may have the table and no view.
        SELECT id, to_addrs || cc_addrs || bcc_addrs INTO holder, theirs FROM mailer.outbox
        WHERE queue = in_queue AND idempotency_key = key;
    ELSE
        SELECT id, to_addrs || cc_addrs || bcc_addrs INTO holder, theirs FROM mailer.enqueued
        WHERE queue || '' = in_queue AND idempotency_key = key;  -- As `outbox_by_own_key` spells it.
    END IF;
    IF holder IS NULL AND key NOT LIKE '%@forgotten.invalid' THEN
        RETURN mailer.repeated_message(in_queue, mailer.digest_of(key), recipients);
    ELSIF '(forgotten)' = ANY(theirs) THEN  -- Who that was cannot be compared.
        RETURN holder;
    ELSIF theirs <> recipients AND mailer.address_set(theirs) <> mailer.address_set(recipients) THEN
        RAISE EXCEPTION 'mailer.outbox: this idempotency_key belongs to message %, which has other recipients', holder
            USING ERRCODE = 'unique_violation', HINT = 'Give each message a key of its own.';
    END IF;
    RETURN holder;
END $$;
