-- What format 2 adds to the tables of format 1. Release 06194be can use a schema that has all of it.
-- Each statement locks one table.

-- While any transaction is open, PostgreSQL keeps every later version of a row, and a search by a unique
-- key passes them all. So an account's key gains a number that rises while that lasts, and a search that
-- starts at the highest passes only a few. `last_page` is where the version before this one was stored.
ALTER TABLE {schema}.accounts ADD IF NOT EXISTS generation bigint NOT NULL DEFAULT 0, ADD IF NOT EXISTS last_page bigint;

ALTER TABLE {schema}.ledger ADD IF NOT EXISTS forgotten_position bigint NOT NULL DEFAULT 0;

ALTER TABLE {schema}.history
    ADD IF NOT EXISTS tokens_cache_read bigint, ADD IF NOT EXISTS tokens_cache_write bigint,
    ADD IF NOT EXISTS estimated smallint, ADD IF NOT EXISTS refunded smallint,
    ADD IF NOT EXISTS provider text, ADD IF NOT EXISTS id text COLLATE "C", ADD IF NOT EXISTS detail text;
