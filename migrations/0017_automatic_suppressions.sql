-- Rows that events have made follow the same rules as new ones. Where the message has lost its headers, a complaint
-- goes on stopping all mail in its queue.
UPDATE mailer.suppressions SET no_such_address = true
WHERE queue = '' AND reason ~ '^no such address, according to .* \(message \d+\)$';

UPDATE mailer.suppressions s SET only_lists = true FROM mailer.outbox o
WHERE o.id = substring(s.reason FROM '^complaint, according to .* \(message (\d{1,18})\)$')::bigint AND (
    EXISTS (SELECT FROM jsonb_object_keys(o.headers) name WHERE lower(name) = 'list-unsubscribe')
    OR split_part(replace(encode(substring(o.raw FOR 65536), 'escape'), E'\r', ''), E'\n\n', 1) ~* '(^|\n)list-unsubscribe[ \t]*:');
