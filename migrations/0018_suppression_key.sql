-- Every index leads with `queue`, so that a query plan tells nothing about another application's rows.
CREATE INDEX CONCURRENTLY suppressions_to_prune ON mailer.suppressions (queue, no_such_address, created_at) WHERE queue = '';

-- A row that stops less, or that ends, must not keep a stronger one out.
CREATE UNIQUE INDEX CONCURRENTLY suppressions_by_queue ON mailer.suppressions (queue, address, only_lists, no_such_address);
ALTER TABLE mailer.suppressions DROP CONSTRAINT suppressions_pkey, ADD PRIMARY KEY USING INDEX suppressions_by_queue;
