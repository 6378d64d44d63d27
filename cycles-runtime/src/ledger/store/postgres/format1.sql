-- Format 1 of the ledger's schema, which format 2 adds to. `{schema}` stands for its quoted name.
-- A `record` is the JSON of a row's Rust type. The other columns only serve to find it.

CREATE TABLE {schema}.cycles_format (version integer PRIMARY KEY);
INSERT INTO {schema}.cycles_format VALUES (1);

CREATE TABLE {schema}.ledger (
    id bigint PRIMARY KEY,
    seen_ms bigint NOT NULL DEFAULT 0, horizon_ms bigint NOT NULL DEFAULT 0,
    forgotten_ms bigint NOT NULL DEFAULT 0, history_from_ms bigint NOT NULL,
    plan_hash bigint, plan text
);

-- A row with no record exists only inside a transaction, to be locked.
CREATE TABLE {schema}.accounts (
    id text COLLATE "C" PRIMARY KEY, path text, unit smallint, droppable_ms bigint, record text
) WITH (fillfactor = 80);
CREATE INDEX ON {schema}.accounts (droppable_ms) WHERE droppable_ms IS NOT NULL;

CREATE TABLE {schema}.segments (
    segment text COLLATE "C", account text COLLATE "C", PRIMARY KEY (segment, account)
);

-- A hold is changed only under the locks of its accounts. `replaces` is the `seq` of the last hold
-- with its key, so that two replicas cannot both make the next one.
CREATE TABLE {schema}.holds (
    id text COLLATE "C" PRIMARY KEY, seq bigint GENERATED ALWAYS AS IDENTITY,
    key text COLLATE "C" NOT NULL, tenant text COLLATE "C" NOT NULL, replaces bigint NOT NULL,
    accounts text[] NOT NULL, created_ms bigint NOT NULL,
    status smallint NOT NULL, deadline_ms bigint, finished_ms bigint, record text NOT NULL,
    UNIQUE (key, tenant, replaces)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON {schema}.holds (created_ms, seq);
CREATE INDEX ON {schema}.holds (deadline_ms) WHERE deadline_ms IS NOT NULL;

CREATE TABLE {schema}.answers (
    key text COLLATE "C" PRIMARY KEY, keep_until_ms bigint NOT NULL, record text NOT NULL
);
CREATE INDEX ON {schema}.answers (keep_until_ms);

CREATE TABLE {schema}.history (
    at_ms bigint, seq bigint GENERATED ALWAYS AS IDENTITY, kind text NOT NULL, unit smallint NOT NULL,
    amount bigint, charged bigint, estimate bigint, tokens_input bigint, tokens_output bigint,
    tenant text, workspace text, app text, workflow text, agent text, toolset text,
    action_kind text, action_name text, model text, account text, key text, dimensions jsonb,
    PRIMARY KEY (at_ms, seq)
);

-- The ledger files that were copied here.
CREATE TABLE {schema}.migrations (token text PRIMARY KEY, file text NOT NULL);

-- A transaction is one call of each function, so its locks are held for one round trip. Their plans
-- are made once, maybe while the tables are tiny, so they are told to use the indexes.

-- Locks the accounts and those of the holds, in order, and gives the rows. `sweep` adds holds that
-- have expired: none, those on these accounts, or any. If it `begins` the transaction, it bounds how
-- long that may stall or wait, and makes its commit durable.
CREATE FUNCTION {schema}.load(
    account_ids text[], hold_ids text[], hold_keys text[], hold_tenants text[], answer_keys text[],
    sweep text, sweep_step integer, clock_ms bigint, begins boolean
) RETURNS TABLE (sort text, name text, number bigint, body text)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    began_ms bigint;
    overdue text[] := '{}';
    unused text;
BEGIN
    IF begins THEN
        unused := set_config('idle_in_transaction_session_timeout', '2s', true)
            || set_config('tcp_user_timeout', '2s', true) || set_config('lock_timeout', '3s', true)
            || CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
    END IF;
    IF hold_ids <> '{}' THEN
        account_ids := account_ids || ARRAY(SELECT unnest(accounts) FROM {schema}.holds WHERE id = ANY (hold_ids));
    END IF;
    IF sweep <> 'none' THEN
        began_ms := coalesce(clock_ms, floor(extract(epoch FROM clock_timestamp()) * 1000));
        overdue := ARRAY(
            SELECT id FROM {schema}.holds WHERE deadline_ms < began_ms AND (sweep = 'any' OR accounts && account_ids)
            LIMIT sweep_step);
        account_ids := account_ids || ARRAY(SELECT unnest(accounts) FROM {schema}.holds WHERE id = ANY (overdue));
    END IF;
    INSERT INTO {schema}.accounts (id) SELECT DISTINCT unnest(account_ids) COLLATE "C" ORDER BY 1
        ON CONFLICT (id) DO UPDATE SET record = NULL WHERE false;
    RETURN QUERY
        SELECT 'account', id COLLATE "default", NULL::bigint, record FROM {schema}.accounts WHERE id = ANY (account_ids);
    IF hold_ids <> '{}' THEN
        RETURN QUERY SELECT 'hold', NULL, seq, record FROM {schema}.holds WHERE id = ANY (hold_ids);
    END IF;
    IF overdue <> '{}' THEN
        RETURN QUERY SELECT 'overdue', NULL, seq, record FROM {schema}.holds WHERE id = ANY (overdue);
    END IF;
    IF hold_keys <> '{}' THEN
        RETURN QUERY SELECT 'keyed', NULL, seq, record FROM unnest(hold_keys, hold_tenants) AS wanted (key, tenant), LATERAL (
            SELECT seq, record FROM {schema}.holds WHERE key = wanted.key AND tenant = wanted.tenant
            ORDER BY seq DESC LIMIT 1) AS latest;
    END IF;
    IF answer_keys <> '{}' THEN
        RETURN QUERY SELECT 'answer', key COLLATE "default", keep_until_ms, record FROM {schema}.answers WHERE key = ANY (answer_keys);
    END IF;
    RETURN QUERY
        SELECT 'header', NULL, coalesce(clock_ms, floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint),
            json_build_array(version, id, seen_ms, horizon_ms, forgotten_ms, plan_hash)::text
        FROM {schema}.ledger, {schema}.cycles_format;
END $$;

-- Each `json` is an array of rows, or null. A `text` after one has the records of those rows, one a line.
CREATE FUNCTION {schema}.save(
    changed_accounts json, account_records text, unused_accounts text[], new_segments json,
    new_holds json, new_records text, changed_holds json, changed_records text,
    new_answers json, changed_answers json, new_history json
) RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    IF changed_accounts IS NOT NULL THEN
        UPDATE {schema}.accounts SET (path, unit, droppable_ms, record) = (n.path, n.unit, n.droppable_ms, n.unnest)
        FROM ROWS FROM (json_populate_recordset(NULL::{schema}.accounts, changed_accounts), unnest(string_to_array(account_records, E'\n'))) n
        WHERE accounts.id = n.id;
    END IF;
    IF unused_accounts <> '{}' THEN
        DELETE FROM {schema}.accounts WHERE id = ANY (unused_accounts);
    END IF;
    IF new_segments IS NOT NULL THEN
        INSERT INTO {schema}.segments SELECT * FROM json_populate_recordset(NULL::{schema}.segments, new_segments)
        ON CONFLICT DO NOTHING;
    END IF;
    IF new_holds IS NOT NULL THEN
        INSERT INTO {schema}.holds (id, key, tenant, replaces, accounts, created_ms, status, deadline_ms, finished_ms, record)
        SELECT id, key, tenant, replaces, accounts, created_ms, status, deadline_ms, finished_ms, unnest
        FROM ROWS FROM (json_populate_recordset(NULL::{schema}.holds, new_holds), unnest(string_to_array(new_records, E'\n')));
    END IF;
    IF changed_holds IS NOT NULL THEN
        UPDATE {schema}.holds SET (status, deadline_ms, finished_ms, record) = (n.status, n.deadline_ms, n.finished_ms, n.unnest)
        FROM ROWS FROM (json_populate_recordset(NULL::{schema}.holds, changed_holds), unnest(string_to_array(changed_records, E'\n'))) n
        WHERE holds.id = n.id;
    END IF;
    IF new_answers IS NOT NULL THEN
        INSERT INTO {schema}.answers SELECT * FROM json_populate_recordset(NULL::{schema}.answers, new_answers);
    END IF;
    IF changed_answers IS NOT NULL THEN
        INSERT INTO {schema}.answers SELECT * FROM json_populate_recordset(NULL::{schema}.answers, changed_answers)
        ON CONFLICT (key) DO UPDATE SET (keep_until_ms, record) = (excluded.keep_until_ms, excluded.record);
    END IF;
    IF new_history IS NOT NULL THEN
        INSERT INTO {schema}.history (
            at_ms, kind, unit, amount, charged, estimate, tokens_input, tokens_output, tenant, workspace, app,
            workflow, agent, toolset, action_kind, action_name, model, account, key, dimensions)
        SELECT
            at_ms, kind, unit, amount, charged, estimate, tokens_input, tokens_output, tenant, workspace, app,
            workflow, agent, toolset, action_kind, action_name, model, account, key, dimensions
        FROM json_populate_recordset(NULL::{schema}.history, new_history);
    END IF;
END $$;
