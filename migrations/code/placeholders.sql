-- The syntax of a template. Only this file knows it: the worker and the preview get a template in pieces.

-- Pairs of a fixed text and the name that follows it. The name is NULL at the end, and after a literal {{.
CREATE FUNCTION mailer.pieces_of(source text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET standard_conforming_strings = on AS $$
DECLARE
    placeholder constant text := '\{\{[ \t\r\n]*(?:[a-zA-Z0-9_.-]|[^\x01-\x7f])+[ \t\r\n]*\}\}';
    either constant text := placeholder || '|\{\{[ \t\r\n]*"\{\{"[ \t\r\n]*\}\}';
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
        name := btrim(found[1], E'{} \t\r\n');
        pieces := pieces || CASE WHEN name = '"{{"' THEN fixed || '{{' ELSE fixed END;
        pieces := pieces || nullif(name, '"{{"');
    END LOOP;
    RETURN pieces;
END $$;

-- The same for a text that is being saved. An error names its `place`.
CREATE FUNCTION mailer.checked_pieces(source text, place text) RETURNS text[]
LANGUAGE plpgsql SET standard_conforming_strings = on AS $$
DECLARE
    pieces text[];
BEGIN
    pieces := mailer.pieces_of(source);
    -- Escaping would not keep a value there from naming the tag, or from adding an attribute after a space.
    IF place = 'html_body' AND source COLLATE "C" ~ '</?(?:[a-zA-Z](?:[^>"'']|=\s*"[^"]*"|=\s*''[^'']*'')*)?\{\{' THEN
        RAISE EXCEPTION 'has a placeholder inside a tag, and outside quotes: write href="{{link}}", and &lt; for a < that is text'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN pieces;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE EXCEPTION '% %', place, SQLERRM USING ERRCODE = 'invalid_parameter_value';
END $$;
