-- The tables of schema 13. A message is one `outbox` row (what to send) and one `recipient` row for each address.
-- It has a `pending` row while any recipient is queued, and a `summary` row once anything has happened.
--
-- Locking: a worker locks only `pending`. Everything that may find a message finished (an action, a late
-- outcome, a DELETE) locks `outbox` first and then `pending`.
-- There are no foreign keys, as each would lock the wide `outbox` row on every write: triggers cascade.

CREATE TABLE mailer.schema_version (
    version    integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE mailer.outbox (
    id                bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at        timestamptz NOT NULL DEFAULT now(),
    from_addr         text NOT NULL,
    reply_to          text,
    to_addrs          text[],
    cc_addrs          text[],
    bcc_addrs         text[],
    subject           text,
    text_body         text,
    html_body         text,
    headers           jsonb,
    attachments       jsonb,
    raw               bytea,
    envelope_from     text,
    queue             text NOT NULL DEFAULT '',  -- '' becomes the caller's default queue
    priority          smallint NOT NULL DEFAULT 0,
    send_at           timestamptz,
    expires_at        timestamptz,
    idempotency_key   text,
    if_unsure         text NOT NULL DEFAULT 'park',
    tag               text,
    metadata          jsonb,
    message_id_header text,     -- generated
    size              integer,  -- generated: bytes of content, NULL once the content is erased
    CONSTRAINT outbox_idempotency UNIQUE (queue, idempotency_key)
);

-- lz4 costs a fraction of the default, pglz, at INSERT and at claim. A server may be built without it.
DO $$ BEGIN
    ALTER TABLE mailer.outbox
        ALTER text_body SET COMPRESSION lz4, ALTER html_body SET COMPRESSION lz4,
        ALTER attachments SET COMPRESSION lz4, ALTER raw SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

CREATE TABLE mailer.recipient (
    outbox_id bigint NOT NULL,
    slot      integer NOT NULL,  -- its place in to_addrs || cc_addrs || bcc_addrs, from 1
    tries     integer NOT NULL DEFAULT 0,
    token     uuid,              -- the attempt that decided its status
    address   text NOT NULL,
    status    text NOT NULL DEFAULT 'queued',
    reply     text,
    cause     text,              -- a few fixed words, to group by
    PRIMARY KEY (outbox_id, slot)
) WITH (fillfactor = 50);        -- room for each row's outcome on its own page

CREATE TABLE mailer.pending (
    id            bigint PRIMARY KEY,
    due_at        timestamptz NOT NULL,
    expires_at    timestamptz,
    failing_since timestamptz,
    claimed_at    timestamptz,
    lease_until   timestamptz,
    token         uuid,                        -- set while an attempt is open
    size          integer NOT NULL,
    failures      integer NOT NULL DEFAULT 0,  -- tries that count towards giving up
    waits         integer NOT NULL DEFAULT 0,  -- free tries in a row
    reconnects    integer NOT NULL DEFAULT 0,  -- spent connections in a row
    batch_size    integer,                     -- recipients that the relay takes at once, if it objected
    priority      smallint NOT NULL,
    queue         text NOT NULL,
    sender        text NOT NULL,
    -- '' or the sender. A refused sender's mail moves to its own lane, so that claims need not scan past it.
    lane          text NOT NULL DEFAULT '',
    relay         text,
    mark          jsonb  -- "the dot is about to leave": the outcome that stands if no other is recorded
) WITH (
    fillfactor = 70,
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,  -- dead entries gather just where claims read
    vacuum_truncate = off       -- truncating takes a lock that would stall INSERTs
);
CREATE INDEX pending_to_claim ON mailer.pending (queue, lane, priority, due_at, id) WHERE token IS NULL;
CREATE INDEX pending_to_reap ON mailer.pending (token) WHERE token IS NOT NULL;
CREATE INDEX pending_to_expire ON mailer.pending (expires_at) WHERE expires_at IS NOT NULL;

-- Closed attempts. The open one is in `pending`.
CREATE TABLE mailer.attempt (
    outbox_id   bigint NOT NULL,
    started_at  timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    token       uuid PRIMARY KEY,
    relay       text NOT NULL,
    stage       text NOT NULL,
    outcome     text NOT NULL,
    reply       text,
    reached     integer[]  -- the recipients (slots) that the final dot was for, if it may have left
);
CREATE INDEX attempt_of_message ON mailer.attempt (outbox_id);

-- What `mailer.refresh` derives from a message's recipients.
CREATE TABLE mailer.summary (
    id         bigint PRIMARY KEY,
    changed_at timestamptz NOT NULL,
    token      uuid,
    attempts   integer NOT NULL,
    waiting    boolean NOT NULL,  -- it has a `pending` row
    parked     boolean NOT NULL,  -- some recipient is
    failed     boolean NOT NULL,
    mixed      boolean NOT NULL DEFAULT false,  -- its recipients' replies differ, so a search must read them
    pruned     boolean NOT NULL DEFAULT false,  -- its content is erased
    queue      text NOT NULL,
    status     text NOT NULL,
    reply      text,
    cause      text,
    failure    text   -- the cause for its first failed recipient
);
CREATE INDEX summary_to_prune ON mailer.summary (pruned, changed_at) WHERE NOT (waiting OR parked OR failed);

-- What `mailer grant` has given. By name, so that it survives a dump and restore.
CREATE TABLE mailer.access (
    role  name,
    kind  text CHECK (kind IN ('queue', 'worker', 'operator')),
    queue text,  -- '' unless kind is 'queue'
    at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (role, kind, queue)
);

-- Only the INSERT that draws 1 sends a NOTIFY, whose global lock would otherwise serialize the
-- application's commits. A worker resets the sequence before it sleeps.
CREATE SEQUENCE mailer.wake_up;

CREATE TABLE mailer.pause (
    kind   text CHECK (kind IN ('all', 'queue', 'relay')),
    name   text,  -- '' for all
    at     timestamptz NOT NULL,
    actor  text NOT NULL,
    reason text,
    PRIMARY KEY (kind, name)
);

-- Decisions about mail: a person's, or evidence from outside.
CREATE TABLE mailer.action (
    outbox_id  bigint NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    recipients integer NOT NULL,
    action     text NOT NULL,
    actor      text NOT NULL,
    reason     text NOT NULL
);
CREATE INDEX action_of_message ON mailer.action (outbox_id);

CREATE TABLE mailer.worker (
    id         uuid PRIMARY KEY,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL,
    report     jsonb NOT NULL  -- its host, its relays and what they hold
);

-- One row for each kind of alert. It lets one worker speak for all.
CREATE TABLE mailer.alert (
    key         text PRIMARY KEY,
    quiet_until timestamptz NOT NULL,
    count       bigint NOT NULL,  -- not yet sent
    alert       jsonb NOT NULL
);

-- The NOT NULLs keep each index to the searches that name its first column. While the statistics say "empty",
-- the planner would as soon read the whole of one to find an id, for every message, as use the primary key.
CREATE INDEX outbox_by_queue ON mailer.outbox (queue, created_at, id) WHERE queue IS NOT NULL;
CREATE INDEX outbox_by_tag ON mailer.outbox (tag, created_at, id, queue) WHERE tag IS NOT NULL;
CREATE INDEX outbox_by_time ON mailer.outbox (created_at, id) WHERE created_at IS NOT NULL;
CREATE INDEX recipient_by_address ON mailer.recipient (lower(address), outbox_id) WHERE address IS NOT NULL;
CREATE INDEX summary_parked ON mailer.summary (id) WHERE parked;
CREATE INDEX summary_failed ON mailer.summary (id) WHERE failed;
CREATE INDEX summary_unsent ON mailer.summary (id) WHERE status <> 'sent';
CREATE INDEX summary_by_status ON mailer.summary (status, id) WHERE status <> 'sent';
CREATE INDEX summary_by_cause ON mailer.summary (cause, id) WHERE status <> 'sent';
CREATE INDEX summary_by_failure ON mailer.summary (failure, id) WHERE failed;
CREATE INDEX attempt_by_time ON mailer.attempt (finished_at);

-- Counts that are worth keeping for a while. One row.
CREATE TABLE mailer.census (
    taken_at   timestamptz,
    good_for   interval,
    counts     jsonb,
    tallied_to timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO mailer.census DEFAULT VALUES;

CREATE TABLE mailer.tally (
    hour    timestamptz,
    outcome text,
    count   bigint NOT NULL,
    PRIMARY KEY (hour, outcome)
);

-- When the next message may go, for each rate that is spread evenly.
CREATE TABLE mailer.pace (
    key     text PRIMARY KEY,
    next_at timestamptz NOT NULL
) WITH (fillfactor = 10);

-- Recipients counted against a limit, in about a hundred buckets for each window.
CREATE TABLE mailer.usage (
    key   text,
    until timestamptz,  -- when the whole bucket has left the window
    used  integer NOT NULL,
    PRIMARY KEY (key, until)
) WITH (fillfactor = 50);

CREATE TABLE mailer.connection_share (
    relay       text,
    worker      uuid,
    held        integer NOT NULL,
    wanted      integer NOT NULL,
    lease_until timestamptz NOT NULL,
    PRIMARY KEY (relay, worker)
);

CREATE TABLE mailer.suppressions (
    address    text COLLATE "C",
    queue      text DEFAULT '',  -- '' for all
    reason     text,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (address, queue)
);

-- Reports that agree in the key are one event, and the earliest gives the time and detail. The row also
-- remembers that its suppression was made, so that a repeat cannot bring back one that was lifted.
CREATE TABLE mailer.event (
    outbox_id       bigint,
    slot            integer,
    token           uuid,
    kind            text CHECK (kind IN ('delivered', 'bounced', 'complained')),
    no_such_address boolean,
    at              timestamptz,  -- by the source's clock, if it said
    recorded_at     timestamptz NOT NULL DEFAULT now(),
    source          text NOT NULL,
    detail          text,
    PRIMARY KEY (outbox_id, slot, token, kind, no_such_address)
);

-- A relay's log names a message by its Message-ID, where a provider's event has the token.
-- Of a hash, so that an entry is 20 bytes however long the Message-ID: every INSERT pays for this index.
CREATE INDEX outbox_by_message_id ON mailer.outbox (hashtextextended(btrim(message_id_header, '<>'), 0));
