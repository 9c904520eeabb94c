-- A version is recorded together with its code. With no `oldest_served`, it serves only itself.
ALTER TABLE mailer.schema_version ADD oldest_served integer;

-- The numbered files that have been applied. In the middle of an upgrade, they are ahead of `schema_version`.
CREATE TABLE mailer.migration (version integer PRIMARY KEY);

-- What `migrate` has installed from the folder `code`.
CREATE TABLE mailer.installed_code (
    name        text PRIMARY KEY,
    digest      text NOT NULL,  -- of the definition in the file
    fingerprint text NOT NULL   -- of the definition as PostgreSQL shows it, to notice a change by hand
);

-- Retention and the shared limits, as workers last stored them.
CREATE TABLE mailer.setting (
    setting text,
    kind    text CHECK (kind IN ('all', 'queue', 'relay')),
    name    text,         -- '' for all
    value   jsonb,        -- NULL for no limit
    until   timestamptz,  -- if set, the row counts only until then
    PRIMARY KEY (setting, kind, name)
);

-- The retention of mail that is already here is known only to its workers. They get a day to store it.
INSERT INTO mailer.setting (setting, kind, name, until)
SELECT unnest('{keep_content_seconds, keep_history_seconds}'::text[]), 'all', '', now() + interval '1 day'
WHERE EXISTS (SELECT FROM mailer.outbox);

ALTER TABLE mailer.pending
    ADD run        bigint,                      -- `mailer.this_run` at its INSERT; NULL once it has been queued again
    ADD mishaps    integer NOT NULL DEFAULT 0,  -- tries in a row in which its worker died, or could not load it
    ADD spared_for text;                        -- the unknown 5xx that it got while other mail got it too

-- Counts each `mailer resume`. Workers probe their holds when they see it change.
CREATE SEQUENCE mailer.resumes;

-- Which database this was when it was last looked at. One row, unless a restore of data alone has added another.
CREATE TABLE mailer.identity (
    run   bigint PRIMARY KEY,  -- see `mailer.this_run`
    facts jsonb NOT NULL       -- see `mailer.read_identity`
);

-- Each time that the database may have forgotten commits, it asks its workers. At most one roll call is open.
CREATE TABLE mailer.roll_call (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state       text NOT NULL CHECK (state IN ('asking', 'released', 'parking', 'parked')),
    opened_at   timestamptz NOT NULL DEFAULT now(),
    changed_at  timestamptz NOT NULL DEFAULT now(),  -- when it got its state
    heard_until timestamptz,                         -- the last beat that the database still had
    old_until   bigint NOT NULL,                     -- mail up to this id is older, whatever its run
    new_from    timestamptz NOT NULL,                -- no mail that is known to be new is due earlier
    changed     text[] NOT NULL,                     -- the keys of `identity.facts` that differed
    known       uuid[] NOT NULL,                     -- workers that were there before any loss
    awaited     uuid[] NOT NULL,                     -- workers that may have sent mail since
    has_witness boolean NOT NULL DEFAULT false,      -- one of the `known` has vouched
    has_loss    boolean NOT NULL DEFAULT false,      -- a worker missed one of its commits
    mended      integer NOT NULL DEFAULT 0,          -- attempts that were written again
    parked      integer NOT NULL DEFAULT 0           -- messages
);

ALTER TABLE mailer.worker
    ADD run          bigint,                          -- the last that it has vouched for, or started in
    ADD working_from timestamptz,                     -- the other workers have seen it by then
    ADD has_left     boolean NOT NULL DEFAULT false;
