-- The functions of format 2. A schema that had format 1 keeps that format's too, which take other arguments.
--
-- A transaction is one call of each function, so its locks are held for one round trip. Their plans
-- are made once, maybe while the tables are tiny, so they are told to use the indexes.

-- Locks the accounts, which come sorted, and those of the holds, all in order, and gives the rows. `sweep` adds holds that
-- have expired: none, those on these accounts, or any, but never one on an account in `locked_ids`.
--
-- With a `holder_wait_ms`, it begins a call's transaction: it bounds how long that may stall, and makes
-- its commit durable. It then waits so long for any one holder of a lock, and `queue_wait_ms` in all. It does
-- not wait for one in `stuck_holders`, where an empty id stands for any that is inserting the row.
CREATE OR REPLACE FUNCTION {schema}.load(
    account_ids text[], hold_ids text[], hold_keys text[], hold_tenants text[], answer_keys text[],
    clock_ms bigint, sweep text, sweep_step integer, locked_ids text[],
    stuck_holders text[], holder_wait_ms bigint, queue_wait_ms bigint
) RETURNS TABLE (sort text, name text, number bigint, body text, place text)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    began_ms bigint;
    holder text;
    queued timestamptz;
    wait_ms bigint;
    overdue text[] := '{}';
    unused text;
BEGIN
    IF holder_wait_ms IS NOT NULL THEN
        unused := set_config('idle_in_transaction_session_timeout', '2s', true)
            || set_config('tcp_user_timeout', '2s', true) || set_config('lock_timeout', holder_wait_ms::text, true)
            || CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
    END IF;
    IF hold_ids <> '{}' THEN
        account_ids := ARRAY(
            SELECT DISTINCT id COLLATE "C"
            FROM (SELECT unnest(account_ids) UNION ALL SELECT unnest(accounts) FROM {schema}.holds WHERE id = ANY (hold_ids)) wanted (id)
            ORDER BY 1);
    END IF;
    IF sweep <> 'none' THEN
        began_ms := coalesce(clock_ms, floor(extract(epoch FROM clock_timestamp()) * 1000));
        overdue := ARRAY(
            SELECT id FROM {schema}.holds
            WHERE deadline_ms < began_ms AND (sweep = 'any' OR accounts && account_ids) AND NOT accounts && locked_ids
            LIMIT sweep_step);
        account_ids := ARRAY(
            SELECT DISTINCT unnest(account_ids || ARRAY(SELECT unnest(accounts) FROM {schema}.holds WHERE id = ANY (overdue))) COLLATE "C"
            ORDER BY 1);
    END IF;
    sort := 'account';
    FOREACH name IN ARRAY account_ids LOOP
        -- The condition must hold for any later version too. Otherwise this could lock one and not return
        -- it, and then join the queue behind those who wait for that lock.
        SELECT record, ctid INTO body, place FROM {schema}.accounts
        WHERE id = name AND generation >= (SELECT generation FROM {schema}.accounts WHERE id = name ORDER BY generation DESC LIMIT 1)
        FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            holder := coalesce((SELECT xmax::text FROM {schema}.accounts WHERE id = name ORDER BY generation DESC LIMIT 1), '');
            IF holder = ANY (stuck_holders) THEN
                unused := set_config('lock_timeout', '1', true);
            ELSIF holder <> '' AND holder_wait_ms IS NOT NULL THEN
                -- Those who wait for a row race for it each time that it changes. Those who wait for an
                -- advisory lock get it in order, so only the first of them waits for the row.
                queued := clock_timestamp();
                wait_ms := queue_wait_ms - extract(epoch FROM queued - statement_timestamp()) * 1000;
                unused := set_config('lock_timeout', greatest(wait_ms, 1)::text, true);
                PERFORM pg_advisory_xact_lock(hashtextextended('{schema}' || name, 0));
                -- A holder that has outlasted the queue has had its time.
                wait_ms := holder_wait_ms - extract(epoch FROM clock_timestamp() - queued) * 1000;
                IF holder <> (SELECT xmax::text FROM {schema}.accounts WHERE id = name ORDER BY generation DESC LIMIT 1) THEN
                    wait_ms := holder_wait_ms;
                END IF;
                unused := set_config('lock_timeout', greatest(wait_ms, 1)::text, true);
            END IF;
            LOOP
                SELECT record, ctid INTO body, place FROM {schema}.accounts WHERE id = name
                ORDER BY generation DESC LIMIT 1 FOR UPDATE;
                EXIT WHEN FOUND;
                INSERT INTO {schema}.accounts (id) VALUES (name) ON CONFLICT DO NOTHING RETURNING ctid INTO place;
                CONTINUE WHEN NOT FOUND;
                -- Another replica may have made the row since the search, and moved it on to a generation
                -- that this one does not conflict with.
                EXIT WHEN NOT EXISTS (SELECT FROM {schema}.accounts WHERE id = name AND generation > 0);
                DELETE FROM {schema}.accounts WHERE ctid = place::tid;
            END LOOP;
            IF holder_wait_ms IS NOT NULL THEN
                unused := set_config('lock_timeout', holder_wait_ms::text, true);
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF hold_ids <> '{}' THEN
        RETURN QUERY SELECT 'hold', NULL, seq, record, NULL FROM {schema}.holds WHERE id = ANY (hold_ids);
    END IF;
    IF overdue <> '{}' THEN
        RETURN QUERY SELECT 'overdue', NULL, seq, record, NULL FROM {schema}.holds WHERE id = ANY (overdue);
    END IF;
    IF hold_keys <> '{}' THEN
        RETURN QUERY SELECT 'keyed', NULL, seq, record, NULL FROM unnest(hold_keys, hold_tenants) AS wanted (key, tenant), LATERAL (
            SELECT seq, record FROM {schema}.holds WHERE key = wanted.key AND tenant = wanted.tenant
            ORDER BY seq DESC LIMIT 1) AS latest;
    END IF;
    IF answer_keys <> '{}' THEN
        RETURN QUERY SELECT 'answer', key COLLATE "default", keep_until_ms, record, NULL FROM {schema}.answers WHERE key = ANY (answer_keys);
    END IF;
    RETURN QUERY
        SELECT 'header', NULL, coalesce(clock_ms, floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint),
            json_build_array(version, id, seen_ms, horizon_ms, forgotten_ms, plan_hash)::text, NULL
        FROM {schema}.ledger, {schema}.cycles_format;
END $$;

-- Each `json` is an array of rows, or null. A `text` after one has the records of those rows, one a line.
-- An account is found by the place that `load` gave. Its generation rises once it has moved to another page,
-- which it does when its old versions are being kept.
CREATE OR REPLACE FUNCTION {schema}.save(
    changed_accounts json, account_records text, unused_accounts text[], new_segments json,
    new_holds json, new_records text, changed_holds json, changed_records text,
    new_answers json, changed_answers json, new_history json, account_places tid[]
) RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    IF changed_accounts IS NOT NULL THEN
        UPDATE {schema}.accounts SET (path, unit, droppable_ms, record) = (n.path, n.unit, n.droppable_ms, n.unnest),
            generation = generation + (last_page IS NOT NULL AND last_page <> n.page)::integer, last_page = n.page
        FROM ROWS FROM (
            json_to_recordset(changed_accounts) AS (path text, unit smallint, droppable_ms bigint, page bigint),
            unnest(string_to_array(account_records, E'\n')), unnest(account_places)
        ) n (path, unit, droppable_ms, page, unnest, place)
        WHERE accounts.ctid = n.place;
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
        INSERT INTO {schema}.history (at_ms, kind, unit, dimensions, {columns})
        SELECT at_ms, kind, unit, dimensions, {columns}
        FROM json_populate_recordset(NULL::{schema}.history, new_history);
    END IF;
END $$;
