-- Lists a table and then its partitions or inheriting children, without locking any.
-- $1: the table name in SQL syntax. The result columns match the fields of relation.
WITH RECURSIVE tree(oid, depth) AS (
    SELECT to_regclass($1)::oid, 0
    UNION
    SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT
    c.oid,
    format('%s.%I', c.relnamespace::regnamespace, c.relname),
    c.relkind = 'p',
    c.relispartition,
    c.relkind IN ('r', 'p') AND c.relpersistence = 'p',
    ARRAY(
        SELECT attname::text
        FROM pg_index, unnest(indkey) WITH ORDINALITY AS k(num, ordinal), pg_attribute
        WHERE indrelid = c.oid AND indisprimary AND ordinal <= indnkeyatts
            AND attrelid = c.oid AND attnum = num
        ORDER BY ordinal
    ),
    ARRAY(
        SELECT attname::text
        FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (c.relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index
            WHERE indrelid = c.oid AND indimmediate AND (indisvalid OR c.relkind = 'p')
                AND attnum = ANY (indkey[0:indnkeyatts - 1])
                AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ))
        ORDER BY attnum
    ),
    (
        SELECT json_agg(json_build_object(
            'Name', attname,
            'Type', coalesce(nullif(typbasetype, 0), atttypid)::bigint,
            'TypeName', format_type(atttypid, NULL),
            'Generated', attgenerated <> ''
        ) ORDER BY attnum)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND depth = 0
    )
FROM tree JOIN pg_class c USING (oid)
ORDER BY depth, c.oid
