-- Tells whether any message still needs a version of a template.
CREATE INDEX CONCURRENTLY outbox_by_template ON mailer.outbox (template_version) WHERE template_version IS NOT NULL;

-- Large counts of mailings, which `mailer.mailings` keeps for a while. They hold no tag.
ALTER TABLE mailer.census ADD mailings jsonb, ADD mailings_until timestamptz;
