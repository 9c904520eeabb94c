-- The syntax of a template. Only this file knows it: the worker and the preview get a template in pieces.

-- Pairs of a fixed text and the name that follows it. The name is NULL at the end, and after a literal {{.
CREATE FUNCTION mailer.pieces_of(source text) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    placeholder constant text := '\{\{[ \t\r\n]*(?:[a-zA-Z0-9_.-]|[^\x01-\x7f])+[ \t\r\n]*\}\}';
    either constant text := placeholder || '|\{\{[ \t\r\n]*"\{\{"[ \t\r\n]*\}\}';
    no_break_space constant text := coalesce(mailer.letter(160), ' ');  -- Editors put it in for a space.
    pieces text[] := '{}';
    fixed text;
    found text[];
    name text;
BEGIN
    FOR fixed, found IN
        SELECT * FROM ROWS FROM (regexp_split_to_table(source COLLATE "C", either), regexp_matches(source COLLATE "C", either, 'g'))
    LOOP
        IF strpos(fixed || coalesce(left(found[1], 1), ''), '{{') > 0 THEN
            RAISE EXCEPTION 'has a {{ that starts no placeholder, at "%": write {{name}} for a value, and {{"{{"}} for the two '
                'braces themselves. There are no loops, conditions or filters',
                translate(mailer.start_of(substr(concat(fixed, found[1]), strpos(concat(fixed, found[1]), '{{')), 30), E'\r\n', '  ')
                USING ERRCODE = 'invalid_parameter_value';
        END IF;
        name := btrim(replace(found[1], no_break_space, ' '), E'{} \t\r\n');
        pieces := pieces || CASE WHEN name = '"{{"' THEN fixed || '{{' ELSE fixed END;
        pieces := pieces || nullif(name, '"{{"');
    END LOOP;
    RETURN pieces;
END $$;

CREATE FUNCTION mailer.filled(pieces text[], vars jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOR i IN 2 .. coalesce(cardinality(pieces), 0) BY 2 LOOP
        pieces[i] := vars->>pieces[i];
    END LOOP;
    RETURN array_to_string(pieces, '');
END $$;

-- Refuses a placeholder that would not work in HTML, or whose value would not stay text.
CREATE FUNCTION mailer.check_html(source text) RETURNS void LANGUAGE plpgsql SET standard_conforming_strings = on AS $$
DECLARE
    -- The inside of a tag, up to a point outside quotes. A quote opens a value only after an equals sign.
    inside constant text := '[a-zA-Z/](?:[^>=]|=\s*(?:"[^"]*"|''[^'']*''|[^\s>"''][^\s>]*\s))*(?:=\s*(?:[^\s>"''][^\s>]*)?)?';
    -- Escaping would not keep a value there from naming the tag, or from adding an attribute after a space.
    up_to_unquoted constant text := substring(source COLLATE "C" FROM format('^(?:[^<]|<+(?:[^<a-zA-Z/]|%1$s>))*<+(?:%1$s)?\{\{', inside));
    encoded constant text := substring(source COLLATE "C" FROM '%7[Bb]%7[Bb](?:[\w.-]|%20)+%7[Dd]%7[Dd]');
BEGIN
    IF up_to_unquoted IS NOT NULL THEN
        RAISE EXCEPTION 'has a placeholder in a tag and outside quotes, at "%": write href="{{link}}", or &lt; for a < that is text',
            regexp_replace(right(up_to_unquoted, 40), '[^ -~]', ' ', 'g') USING ERRCODE = 'invalid_parameter_value';
    ELSIF encoded IS NOT NULL THEN
        RAISE EXCEPTION 'has a placeholder that an editor has URL-encoded, as "%": write its braces as {{ and }}', left(encoded, 40)
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

-- The pieces of a text that is being saved. An error names its `place`.
CREATE FUNCTION mailer.checked_pieces(source text, place text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    pieces text[];
BEGIN
    pieces := mailer.pieces_of(source);
    PERFORM mailer.check_html(source) WHERE place = 'html_body';
    RETURN pieces;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE EXCEPTION '% %', place, SQLERRM USING ERRCODE = 'invalid_parameter_value';
END $$;
