-- What format 2 adds to the tables of format 1. Release 06194be can use a schema that has all of it.

ALTER TABLE {schema}.history
    ADD IF NOT EXISTS tokens_cache_read bigint, ADD IF NOT EXISTS tokens_cache_write bigint,
    ADD IF NOT EXISTS estimated smallint, ADD IF NOT EXISTS refunded smallint,
    ADD IF NOT EXISTS provider text, ADD IF NOT EXISTS id text COLLATE "C", ADD IF NOT EXISTS detail text;
