-- Applications that take outcomes.
CREATE TABLE mailer.feed_reader (
    id         integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text NOT NULL UNIQUE,  -- ROLE/NAME for a confined role's
    role       name,                  -- the confined role that it belongs to
    outcomes   text[] NOT NULL,
    queue      text,                  -- NULL for all that it may hear of
    lost       bigint NOT NULL DEFAULT 0,  -- outcomes that retention has erased untaken
    lost_at    timestamptz
);

-- Outcomes that are yet to be taken: a row for each reader.
CREATE TABLE mailer.feed (
    position        bigint GENERATED ALWAYS AS IDENTITY,
    at              timestamptz NOT NULL DEFAULT now(),
    outbox_id       bigint NOT NULL,
    reader          integer NOT NULL,
    slot            integer NOT NULL,
    outcome         text NOT NULL,
    cause           text,
    reply           text,
    idempotency_key text,  -- A later message can take it from this one.
    PRIMARY KEY (reader, position)
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on, vacuum_truncate = off  -- for the same reasons as in `pending`
);
CREATE INDEX feed_of_message ON mailer.feed (outbox_id);
