-- Large counts of mailings, which `mailer.mailings` keeps for a while. They hold no tag.
ALTER TABLE mailer.census ADD mailings jsonb, ADD mailings_until timestamptz;
