-- Finding an address in any text, and taking it out.

-- Patterns for one address. The first group of each is what comes before it.
CREATE TYPE mailer.patterns AS (
    whole  text,  -- where it cannot be the end of another, as ann@ is of mary-ann@
    joined text   -- also after a hyphen or the like, as in a key
);

-- They also find these spellings in a link, in quoted-printable, and in a bounce address such as bounces+ann=example.com@shop.example.
CREATE FUNCTION mailer.patterns_for(spellings text[]) RETURNS mailer.patterns
LANGUAGE plpgsql STABLE SET standard_conforming_strings = on AS $$
DECLARE
    ending constant text := '(?![\w-]|\.\w)';
    plain text;
    in_another text;
BEGIN
    SELECT string_agg(spelled, '|'), string_agg(replace(spelled, '(?:\@|', '(?:=|'), '|') INTO plain, in_another FROM (
        SELECT string_agg(CASE
            WHEN letter ~ '[a-zA-Z0-9]' THEN letter
            ELSE format('(?:%s|%s)', regexp_replace(letter, '[ -~]', '\\\&'),
                regexp_replace(encode(convert_to(letter, 'UTF8'), 'hex'), '..', '(?:%|%25|=)\&', 'g')) END,
            '(?:=\r?\n)?' ORDER BY place) AS spelled
        FROM (SELECT DISTINCT unnest(spellings)) s(spelling), string_to_table(spelling, NULL) WITH ORDINALITY l(letter, place)
        GROUP BY spelling) spelled;
    RETURN (
        format('(?i)((?:^|[^\w.+''-]|[%%=][0-9a-f]{2})''?|[+-](?=(?:%2$s)@))(?:%1$s|%2$s)%3$s', plain, in_another, ending),
        format('(?i)(^|[\W_]|[%%=][0-9a-f]{2})(?:%s|%s)%s', plain, in_another, ending));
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

-- A list of addresses, less the members that match, names included. NULL if none is left.
CREATE FUNCTION mailer.list_without(list text, pattern text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (
    SELECT string_agg(member[1], ',' ORDER BY n)
    FROM regexp_matches(list, E'(?:"(?:[^"\\\\]|\\\\.)*"|[^,])+', 'g') WITH ORDINALITY m(member, n) WHERE member[1] !~ pattern);

-- A column of recipients, in which each keeps its place. A stand-in is no address, so no header shows it.
CREATE FUNCTION mailer.elements_without(elements text[], normal text, pattern text) RETURNS text[] LANGUAGE sql STABLE STRICT
RETURN ARRAY(
    SELECT CASE WHEN mailer.normal_address(element) = normal THEN '(forgotten)' ELSE mailer.without(element, pattern) END
    FROM unnest(elements) element);

CREATE FUNCTION mailer.raw_without(raw bytea, pattern text) RETURNS bytea LANGUAGE plpgsql IMMUTABLE STRICT
SET standard_conforming_strings = on AS $$
DECLARE
    whole constant text := encode(raw, 'escape');
    head constant text := substring(left(whole, 1048576) FROM '^(?:[^\r\n][^\n]*\n)*');
BEGIN
    RETURN decode(mailer.without(concat((
        SELECT string_agg(CASE WHEN field[1] ~* '^(?:resent-)?(?:to|cc|bcc|reply-to)[ \t]*:$' AND field[2] ~ pattern
            THEN field[1] || rtrim(mailer.list_without(field[2], pattern), E' \t\r\n') || E'\r\n'
            ELSE concat(field[1], field[2]) END, '' ORDER BY n)
        FROM regexp_matches(head, '([^:\n]*:)?([^\n]*\n(?:[ \t][^\n]*\n)*)', 'g') WITH ORDINALITY f(field, n)
    ), substr(whole, length(head) + 1)), pattern), 'escape');
END $$;
