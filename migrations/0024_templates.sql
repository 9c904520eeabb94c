-- Content that many messages share. Only `is_current` ever changes. No role but the operator reads this table.
CREATE TABLE mailer.template_version (
    version        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- What a worker's cache goes by. A restored database gives out the same `version` again.
    stamp          uuid NOT NULL DEFAULT gen_random_uuid(),
    saved_at       timestamptz NOT NULL DEFAULT now(),
    is_current     boolean NOT NULL DEFAULT true,
    queue          text NOT NULL,
    name           text NOT NULL,
    -- These let an INSERT check its values, and work out its size, without reading the content.
    fixed_size     integer NOT NULL,    -- bytes that are the same in every message
    files_size     integer NOT NULL,    -- the attachments' share of those
    names          text[] NOT NULL,     -- each name that has a placeholder
    plain_uses     integer[] NOT NULL,  -- for each name, its placeholders outside the HTML
    html_uses      integer[] NOT NULL,  -- and inside it
    subject_pieces text[],
    subject        text,
    text_body      text,
    html_body      text,
    headers        jsonb,
    attachments    jsonb
);
CREATE UNIQUE INDEX template_by_name ON mailer.template_version (queue, lower(name COLLATE "C")) WHERE is_current;
CREATE INDEX template_to_prune ON mailer.template_version (version) WHERE NOT is_current;

-- `template_version` is generated, and is NULL once the content is erased.
ALTER TABLE mailer.outbox ADD template text, ADD vars jsonb, ADD template_version bigint;
