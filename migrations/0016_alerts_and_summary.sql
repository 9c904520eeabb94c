-- Finds mail that lately expired or was suppressed. A `mixed` message may have such a recipient behind another's cause.
-- The NOT NULL keeps the index to queries that name a time.
CREATE INDEX CONCURRENTLY summary_dropped ON mailer.summary (changed_at)
WHERE status <> 'sent' AND (cause IN ('expired', 'suppressed') OR mixed) AND changed_at IS NOT NULL;

-- Until then, one worker is sending the alert, and the others leave it alone.
ALTER TABLE mailer.alert ADD lent_until timestamptz;

-- It is noted when a suppression stops the message, and when its content is erased.
ALTER TABLE mailer.summary ADD was_list_mail boolean NOT NULL DEFAULT false;
