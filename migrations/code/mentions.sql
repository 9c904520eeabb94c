-- Finding an address in any text, and taking it out.

-- Patterns for one address. The first group of each is what comes before it.
CREATE TYPE mailer.patterns AS (
    whole    text,  -- where it is not a part of another, as ann@example.com is of mary-ann@example.com
    anywhere text
);

-- A pattern for one character: as it is, in a link, in quoted-printable, or as `encode` shows it in `raw`.
CREATE FUNCTION mailer.pattern_of(letter text) RETURNS text LANGUAGE plpgsql STABLE SET standard_conforming_strings = on AS $$
DECLARE
    bytes constant bytea := convert_to(letter, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name);
BEGIN
    RETURN CASE WHEN letter ~ '[a-zA-Z0-9]' THEN letter ELSE '(?:' || concat_ws('|',
        regexp_replace(letter, '[ -~]', '\\\&'),
        regexp_replace(encode(bytes, 'hex'), '..', '(?:%|%25|=)\&', 'g'),
        CASE WHEN letter !~ '[ -~]' THEN replace(encode(bytes, 'escape'), '\', '\\') END) || ')' END;
END $$;

CREATE FUNCTION mailer.patterns_for(spellings text[]) RETURNS mailer.patterns
LANGUAGE plpgsql STABLE SET standard_conforming_strings = on AS $$
DECLARE
    -- Latin, Greek and Cyrillic letters can be a part of an address. Chinese, say, is written up against one.
    letters constant text := 'a-z0-9' || CASE WHEN mailer.has_unicode() THEN '\u00c0-\u052f' ELSE '\xc0-\xff' END;
    gap constant text := concat_ws('|', '^', '[^' || letters || '_.+''&-]', '\.\.',
        '[%=](?:0[9ad]|2[02789cf]|3[a-f]|5[bd])',  -- encoded punctuation
        '[%=][0-9a-f]{2}[%=][89ab][0-9a-f]',       -- the end of an encoded character beyond ASCII
        '\\(?:302|3[4-6]\d\\\d{3})(?:\\\d{3}){1,2}');  -- the same in `raw`, but for those letters
    plain text;
    in_another text;  -- as in a bounce address, such as bounces+ann=example.com@shop.example
BEGIN
    SELECT string_agg(spelled, '|'), string_agg(replace(spelled, '(?:\@|', '(?:=|'), '|') INTO plain, in_another FROM (
        SELECT string_agg(mailer.pattern_of(letter), '(?:=\r?\n)?' ORDER BY place) AS spelled
        FROM (SELECT DISTINCT unnest(spellings)) s(spelling), string_to_table(spelling, NULL) WITH ORDINALITY l(letter, place)
        GROUP BY spelling) spelled;
    RETURN (
        format('(?i)((?:%s)''?|[+-](?=(?:%3$s)@))(?:%2$s|%3$s)(?![a-z0-9]|[.-][a-z0-9])', gap, plain, in_another),
        format('(?i)()(?:%s|%s)', plain, in_another));
END $$;

CREATE FUNCTION mailer.without(value text, pattern text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace(value, pattern, E'\\1(forgotten)', 'g');

-- JSON is searched string by string, since its escapes could hide an address, or be cut in two.
CREATE FUNCTION mailer.json_without(value jsonb, pattern text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN coalesce(CASE jsonb_typeof(value)
        WHEN 'string' THEN to_jsonb(mailer.without(value #>> '{}', pattern))
        WHEN 'array' THEN (
            SELECT jsonb_agg(mailer.json_without(item, pattern) ORDER BY n) FROM jsonb_array_elements(value) WITH ORDINALITY i(item, n))
        WHEN 'object' THEN (
            SELECT jsonb_object_agg(mailer.without(key, pattern), mailer.json_without(item, pattern)) FROM jsonb_each(value) i(key, item))
    END, value);
END $$;

-- A sender or a recipient. The stand-in is no address, so no header shows it. Anybody else's address stays as it is.
CREATE FUNCTION mailer.party_without(typed text, is_recipient boolean, person text, pattern text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    party constant mailer.address := mailer.read_address(typed, is_recipient);
BEGIN
    RETURN CASE WHEN party.normal = person THEN '(forgotten)'
        WHEN party.normal IS NULL THEN mailer.without(typed, pattern)
        WHEN typed ~ pattern THEN party.bare ELSE typed END;
END $$;

CREATE FUNCTION mailer.recipients_without(elements text[], person text, pattern text) RETURNS text[] LANGUAGE sql STABLE STRICT
RETURN ARRAY(SELECT mailer.party_without(element, true, person, pattern) FROM unnest(elements) element);

-- The members of a list of addresses, without the names of groups, or the pieces that a name's loose comma leaves.
CREATE FUNCTION mailer.members_of(list text) RETURNS SETOF text LANGUAGE sql IMMUTABLE AS $$
    SELECT member[1] FROM regexp_matches(list,
        E'(?:"(?:[^"\\\\]|\\\\.)*"|\\([^()]*\\)|<[^<>]*>|=\\?[\\w-]+\\?\\w\\?[^?\\s]*\\?=|[^,;:"])+', 'g') member
    WHERE member[1] LIKE '%@%'
$$;

-- A list of addresses, less the person, name included. NULL if nobody is left.
CREATE FUNCTION mailer.list_without(list text, person text, pattern text) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT CASE WHEN bool_or(is_theirs) THEN string_agg(member, ',') FILTER (WHERE NOT is_theirs) ELSE list END
    FROM mailer.members_of(list) member, LATERAL (SELECT (member ~ pattern OR mailer.normal_address(member) = person) IS TRUE) t(is_theirs));

CREATE FUNCTION mailer.raw_without(raw bytea, person text, pattern text) RETURNS bytea LANGUAGE plpgsql STABLE STRICT
SET standard_conforming_strings = on AS $$
DECLARE
    whole constant text := encode(raw, 'escape');
    head constant text := substring(left(whole, 1048576) FROM '^(?:[^\r\n][^\n]*\n)*');
BEGIN
    RETURN decode(mailer.without(concat((
        SELECT string_agg(CASE WHEN field[1] ~* '^(?:\\357\\273\\277)?(?:resent-)?(?:to|cc|bcc|reply-to)[ \t]*:$' AND field[2] ~ pattern
            THEN field[1] || rtrim(mailer.list_without(field[2], person, pattern), E' \t\r\n') || E'\r\n'
            ELSE concat(field[1], field[2]) END, '' ORDER BY n)
        FROM regexp_matches(head, '([^:\n]*:)?([^\n]*\n(?:[ \t][^\n]*\n)*)', 'g') WITH ORDINALITY f(field, n)
    ), substr(whole, length(head) + 1)), pattern), 'escape');
END $$;

-- It reads all the mail of these queues, or of all. JSON's escapes are blanked, so that they do not join a word.
CREATE FUNCTION mailer.messages_naming(person text, pattern text, queues text[]) RETURNS bigint[] LANGUAGE plpgsql STABLE
SET standard_conforming_strings = on AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM mailer.outbox o WHERE CASE WHEN (queue = ANY(queues)) IS NOT FALSE THEN concat_ws(E'\n',
            from_addr, reply_to, envelope_from, array_to_string(to_addrs || cc_addrs || bcc_addrs, E'\n'), subject, text_body,
            html_body, encode(raw, 'escape'), mailer.subject_of(raw), tag, idempotency_key, message_id_header,
            -- An international domain has spellings that the pattern may not know.
            CASE WHEN person LIKE '%xn--%' THEN (
                SELECT string_agg(mailer.normal_address(member), E'\n') FROM mailer.members_of(concat_ws(',', from_addr, reply_to)) member) END,
            regexp_replace(concat(headers, metadata, vars, (SELECT jsonb_agg(a - 'content') FROM jsonb_array_elements(attachments) a),
                (SELECT mark FROM mailer.pending WHERE id = o.id)), '\\.', ' ', 'g'),
            (SELECT string_agg(reply, E'\n') FROM mailer.recipient WHERE outbox_id = o.id),
            (SELECT string_agg(reply, E'\n') FROM mailer.attempt WHERE outbox_id = o.id),
            (SELECT string_agg(concat_ws(E'\n', source, detail), E'\n') FROM mailer.event WHERE outbox_id = o.id),
            (SELECT string_agg(concat_ws(E'\n', actor, reason), E'\n') FROM mailer.action WHERE outbox_id = o.id)
        ) ~ pattern END);
END $$;
