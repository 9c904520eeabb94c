-- Erasing one person.

-- The digest of what must go on being recognised: a suppressed address, or a key. It has the form of an address.
CREATE FUNCTION mailer.digest_of(value text) RETURNS text LANGUAGE sql STABLE
RETURN encode(sha256(convert_to(value, 'UTF8')), 'hex') || '@forgotten.invalid';

CREATE FUNCTION mailer.forgotten_address(address text) RETURNS text LANGUAGE sql STABLE
RETURN mailer.digest_of(mailer.normal_address(address));

-- Locks these messages at a moment when none awaits a final reply, which could quote the address afterwards, and no
-- reader has one's outcome in hand. To wait for a reader with the locks held could deadlock.
CREATE FUNCTION mailer.lock_at_rest(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    until constant timestamptz := clock_timestamp() + interval '10 seconds';
BEGIN
    LOOP
        BEGIN
            PERFORM mailer.lock_together(ids);
            EXIT WHEN (
                SELECT count(*) FILTER (WHERE mark IS NOT NULL AND lease_until > clock_timestamp()) = 0
                FROM (SELECT * FROM mailer.pending WHERE id = ANY(ids) FOR UPDATE) p
            ) AND (SELECT count(*) FROM mailer.feed WHERE outbox_id = ANY(ids))
                = (SELECT count(*) FROM (SELECT FROM mailer.feed WHERE outbox_id = ANY(ids) FOR UPDATE SKIP LOCKED) locked);
            RAISE SQLSTATE 'ML003';  -- Leaving the block by an error gives its locks back.
        EXCEPTION WHEN SQLSTATE 'ML003' THEN
            PERFORM pg_sleep(0.05);
        END;
        IF clock_timestamp() > until THEN
            RAISE EXCEPTION 'mailer.forget: a message awaits the relay''s final reply, or a reader has its outcome in hand. '
                'Nothing was erased: try again' USING ERRCODE = 'object_in_use';
        END IF;
    END LOOP;
END $$;

-- Whether somebody may yet get a message.
CREATE FUNCTION mailer.may_yet_go(r mailer.recipient) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN r.status IN ('queued', 'parked', 'failed') OR mailer.is_revivable(r);

-- Anybody can sign up under an application's own address, and ask to be forgotten.
CREATE FUNCTION mailer.refuse_if_a_sender(ids bigint[], person text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT bool_or(mailer.may_yet_go(r)) OR count(DISTINCT r.address) > 10
        FROM mailer.outbox o JOIN mailer.recipient r ON r.outbox_id = o.id
        WHERE o.id = ANY(ids) AND (mailer.read_element(o.from_addr, false)).normal = person
            AND mailer.judged(r.address, r.normal) IS DISTINCT FROM person)
    THEN
        RAISE EXCEPTION 'mailer.forget: this address is the sender of unfinished mail, or of mail to over 10 people. Nothing was '
            'erased. To cancel and erase that mail too, give as_sender => true, or --as-sender' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END $$;

-- Ends the person's part in a locked message: as a recipient, or all of it if they are its sender.
-- Returns whether the message was to or from them.
CREATE FUNCTION mailer.end_part_in(message bigint, person text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    why constant text := 'a person in it was forgotten';
    locked constant record := mailer.lock_message(message);
    is_sender constant boolean := (mailer.read_element((locked.m).from_addr, false)).normal = person;
    slots constant integer[] := ARRAY(SELECT slot FROM mailer.addressee WHERE outbox_id = message AND normal = person);
    count integer;
BEGIN
    PERFORM mailer.stop_unmarked(locked.p, why);  -- Its worker has the old content in hand.
    IF (locked.p).mark IS NOT NULL THEN  -- Its worker is gone.
        PERFORM mailer.close_attempt(locked.p, mailer.outcome_of((locked.p).mark));
    END IF;
    UPDATE mailer.recipient SET status = CASE WHEN status IN ('queued', 'cancelled') THEN 'cancelled' ELSE 'discarded' END,
        cause = 'forgotten', reply = mailer.last_word(message, slot, why), token = NULL
    WHERE outbox_id = message AND (is_sender OR slot = ANY(slots)) AND status IN ('queued', 'cancelled', 'parked', 'failed');
    GET DIAGNOSTICS count = ROW_COUNT;
    UPDATE mailer.recipient SET address = '(forgotten)', normal = NULL WHERE outbox_id = message AND slot = ANY(slots);
    IF count > 0 THEN
        PERFORM mailer.reconcile(locked.m);
    END IF;
    INSERT INTO mailer.action (outbox_id, recipients, action, actor, reason) VALUES (message, count, 'forget', mailer.caller(), why);
    RETURN is_sender OR slots <> '{}';
END $$;

CREATE FUNCTION mailer.forget_in(message bigint, person text, patterns mailer.patterns) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_theirs constant boolean := mailer.end_part_in(message, person);
    m mailer.outbox := (SELECT o FROM mailer.outbox o WHERE id = message);
    pattern constant text := patterns.whole;
    -- A key or a file's name may join the address to other words. In their own mail it is theirs wherever it stands,
    -- unless it is also a part of another recipient's.
    wider constant text := CASE WHEN is_theirs AND NOT EXISTS (
        SELECT FROM mailer.recipient WHERE outbox_id = message AND address ~ patterns.anywhere) THEN patterns.anywhere ELSE pattern END;
BEGIN
    -- Content may say anything about them, in any encoding. So it stays only while somebody else may yet get it.
    IF NOT EXISTS (SELECT FROM mailer.recipient r WHERE outbox_id = message AND mailer.may_yet_go(r)) THEN
        UPDATE mailer.summary SET pruned = true, was_list_mail = mailer.is_list_mail(message) WHERE id = message;
        m.subject := CASE WHEN NOT is_theirs THEN coalesce(m.subject, mailer.subject_of(m.raw)) END;
        SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
        INTO m.size, m.text_body, m.html_body, m.headers, m.attachments, m.raw, m.vars, m.template_version;
    END IF;
    IF NOT EXISTS (SELECT FROM mailer.recipient WHERE outbox_id = message AND address <> '(forgotten)') THEN
        m.metadata := NULL;
    END IF;
    IF m.idempotency_key ~ wider THEN  -- If a message has its digest already, that one keeps the key taken.
        m.idempotency_key := CASE WHEN mailer.key_holder(m.queue, mailer.digest_of(m.idempotency_key)) IS NULL
            THEN mailer.digest_of(m.idempotency_key) END;
    END IF;
    PERFORM mailer.allow_update(message);
    UPDATE mailer.outbox SET size = m.size, template_version = m.template_version, vars = mailer.json_without(m.vars, wider),
        from_addr = mailer.party_without(from_addr, false, person, pattern),
        envelope_from = CASE WHEN envelope_from !~ wider THEN envelope_from END,
        reply_to = mailer.trimmed(mailer.list_without(reply_to, person, pattern)),
        to_addrs = mailer.recipients_without(to_addrs, person, pattern), cc_addrs = mailer.recipients_without(cc_addrs, person, pattern),
        bcc_addrs = mailer.recipients_without(bcc_addrs, person, pattern),
        subject = mailer.without(m.subject, pattern), text_body = mailer.without(m.text_body, pattern),
        html_body = mailer.without(m.html_body, pattern), raw = mailer.raw_without(m.raw, person, pattern),
        headers = mailer.json_without(m.headers, wider), metadata = mailer.json_without(m.metadata, wider),
        attachments = (SELECT jsonb_agg(a || mailer.json_without(a - 'content', wider)) FROM jsonb_array_elements(m.attachments) a),
        tag = mailer.without(tag, wider), idempotency_key = m.idempotency_key,
        message_id_header = CASE WHEN message_id_header ~ wider THEN '<' || mailer.digest_of(message_id_header) || '>'
            ELSE message_id_header END
    WHERE id = message;
    UPDATE mailer.recipient SET address = mailer.party_without(address, true, person, pattern), reply = mailer.without(reply, pattern),
        normal = CASE WHEN mailer.normal_address(address) IS NULL THEN mailer.without(normal, pattern) ELSE normal END
    WHERE outbox_id = message AND concat_ws(E'\n', address, reply) ~ pattern;
    UPDATE mailer.pending SET lane = '', spared_for = NULL, sender = mailer.without(sender, pattern)
    WHERE id = message AND concat_ws(E'\n', lane, spared_for, sender) ~ pattern;
    UPDATE mailer.summary SET reply = mailer.without(reply, pattern) WHERE id = message;
    UPDATE mailer.attempt SET reply = mailer.without(reply, pattern) WHERE outbox_id = message;
    UPDATE mailer.event SET source = mailer.without(source, pattern), detail = mailer.without(detail, pattern) WHERE outbox_id = message;
    UPDATE mailer.action SET actor = mailer.without(actor, pattern), reason = mailer.without(reason, pattern) WHERE outbox_id = message;
    UPDATE mailer.feed SET reply = mailer.without(reply, pattern),
        idempotency_key = CASE WHEN idempotency_key ~ wider THEN mailer.digest_of(idempotency_key) ELSE idempotency_key END
    WHERE outbox_id = message;
END $$;

-- Moves the person's suppressions, and the record of them, under a digest and without their reasons.
-- Every spelling of an address has one of @, % and =. Looking for those first spares most of a long list the slow pattern.
CREATE FUNCTION mailer.forget_suppressed(person text, pattern text, queues text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH theirs AS (DELETE FROM mailer.suppressions WHERE address = person AND (queue = ANY(queues)) IS NOT FALSE RETURNING *)
    INSERT INTO mailer.suppressions (address, queue, only_lists, no_such_address, created_at)
    SELECT mailer.digest_of(person), queue, only_lists, no_such_address, created_at FROM theirs ON CONFLICT DO NOTHING;
    UPDATE mailer.suppressions SET reason = left(mailer.without(reason, pattern), 1000)
    WHERE CASE WHEN (queue = ANY(queues)) IS NOT FALSE AND reason ~ '[@%=]' THEN reason ~ pattern END;

    UPDATE mailer.suppression_change SET address = mailer.digest_of(person), reason = NULL, lifted_reason = NULL
    WHERE address IN (person, (SELECT mailer.digest_of(person))) AND (queue = ANY(queues)) IS NOT FALSE;
    UPDATE mailer.suppression_change SET actor = mailer.without(actor, pattern), reason = mailer.without(reason, pattern),
        lifted_reason = mailer.without(lifted_reason, pattern)
    WHERE CASE WHEN (queue = ANY(queues)) IS NOT FALSE AND concat(actor, reason, lifted_reason) ~ '[@%=]'
        THEN concat_ws(E'\n', actor, reason, lifted_reason) ~ pattern END;
END $$;

-- Returns how many messages it changed. A confined role reaches only its own queues.
CREATE FUNCTION mailer.forget(address text, as_sender boolean = false) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    durable text := mailer.commit_durably();
    person constant mailer.address := mailer.read_address(address, true);
    queues constant text[] := mailer.queues_of(mailer.caller());
    ids bigint[];
    spellings text[];
    patterns mailer.patterns;
    pattern text;
BEGIN
    IF person.normal IS NULL THEN
        RAISE EXCEPTION 'mailer.forget: give one address, as a@b or Name <a@b>' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    SELECT array_agg(outbox_id), array_agg(lower(r.address COLLATE "C")) INTO ids, spellings
    FROM mailer.addressee a JOIN mailer.recipient r USING (outbox_id, slot)
    WHERE a.normal = person.normal AND (queues IS NULL OR (SELECT queue FROM mailer.outbox WHERE id = outbox_id) = ANY(queues));
    patterns := mailer.patterns_for(spellings || person.normal || person.bare);
    pattern := patterns.whole;
    ids := ARRAY(SELECT DISTINCT unnest(ids || mailer.messages_naming(person.normal, pattern, queues)) ORDER BY 1);
    PERFORM mailer.refuse_if_a_sender(ids, person.normal) WHERE as_sender IS NOT TRUE;
    PERFORM mailer.lock_at_rest(ids);
    PERFORM mailer.forget_in(id, person.normal, patterns) FROM unnest(ids) id WHERE EXISTS (SELECT FROM mailer.outbox o WHERE o.id = id.id);
    PERFORM mailer.forget_suppressed(person.normal, pattern, queues);
    IF queues IS NULL THEN
        UPDATE mailer.pause SET actor = mailer.without(actor, pattern), reason = mailer.without(reason, pattern)
        WHERE concat_ws(E'\n', actor, reason) ~ pattern;
        UPDATE mailer.worker SET report = mailer.json_without(report, pattern) WHERE report <> mailer.json_without(report, pattern);
    END IF;
    RETURN cardinality(ids);
END $$;
