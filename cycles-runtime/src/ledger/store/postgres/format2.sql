-- What format 2 adds to the tables of format 1. Release 06194be can use a schema that has all of it.

ALTER TABLE {schema}.history
    ADD IF NOT EXISTS tokens_cache_read bigint, ADD IF NOT EXISTS tokens_cache_write bigint,
    ADD IF NOT EXISTS estimated smallint, ADD IF NOT EXISTS refunded smallint,
    ADD IF NOT EXISTS provider text, ADD IF NOT EXISTS id text COLLATE "C", ADD IF NOT EXISTS detail text;

-- Takes the place of the last argument of `save`.
CREATE OR REPLACE FUNCTION {schema}.add_history(new_history json) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO {schema}.history (at_ms, kind, unit, dimensions, {columns})
    SELECT at_ms, kind, unit, dimensions, {columns}
    FROM json_populate_recordset(NULL::{schema}.history, new_history);
END $$;
