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
    ADD mishaps    integer NOT NULL DEFAULT 0,  -- tries in a row in which its worker died, or could not load it
    ADD spared_for text;                        -- the unknown 5xx that it got while other mail got it too

-- Counts each `mailer resume`. Workers probe their holds when they see it change.
CREATE SEQUENCE mailer.resumes;
