-- The tables of format 1 of the ledger's schema, which format 2 adds to. `{schema}` stands for its quoted name.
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
