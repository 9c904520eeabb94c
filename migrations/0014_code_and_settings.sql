-- A version gets its `oldest_served` once its code is installed. Until then, only its tables are there.
ALTER TABLE mailer.schema_version ADD oldest_served integer;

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
    name    text,   -- '' for all
    value   jsonb,  -- NULL for no limit
    PRIMARY KEY (setting, kind, name)
);
