//! Recognizes a ledger's schema, and creates it once.

use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::figures_and_texts;
use super::sql::{NOW_MS, begin_write, query, script};
use crate::ledger::rows::Format;
use crate::random::random;

const FORMAT_VERSION: u32 = 2;
const FORMAT_1: &str = include_str!("format1.sql");
const FORMAT_2: &str = include_str!("format2.sql");
const FUNCTIONS: &str = include_str!("functions.sql");
/// The indexes that format 2 adds.
pub(super) const INDEXES: [Index; 3] = [
    Index {
        kind: "INDEX",
        name: "history_feed",
        on: "history (seq) WHERE kind NOT IN ('shadow', 'denied')",
    },
    Index { kind: "INDEX", name: "history_by_id", on: "history (id) WHERE id IS NOT NULL" },
    Index { kind: "UNIQUE INDEX", name: "accounts_by_generation", on: "accounts (id, generation)" },
];
/// "CYCL", which distinguishes our advisory lock from those of other programs.
const LOCK_CLASS: i32 = 0x4359_434c;
const OLDEST_SERVER: u32 = 12;

pub(super) struct Index {
    pub(super) kind: &'static str,
    pub(super) name: &'static str,
    pub(super) on: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    NoSchema,
    Empty,
    Ours(Format),
}

pub(super) fn format_of(version: u32) -> Result<Format, DatabaseFailure> {
    match version {
        1 => Ok(Format::Schema1),
        FORMAT_VERSION => Ok(Format::Current),
        _ => Err(DatabaseFailure::config_error(format!(
            "the schema has format {version} and this release reads up to format {FORMAT_VERSION}; use a newer release"
        ))),
    }
}

impl Shared {
    async fn examine(&self, connection: &Connection) -> Result<Content, DatabaseFailure> {
        let schema = &self.address.schema;
        let survey = query(
            "SELECT current_setting('server_version_num')::bigint, current_setting('server_encoding'),
                count(n.oid), count(c.oid), count(*) FILTER (WHERE relname = 'cycles_format')
             FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = $1",
        );
        let found = connection.row(survey.text(schema.as_str())).await?;
        if found.number::<u32>(0)? / 10_000 < OLDEST_SERVER {
            return Err(DatabaseFailure::config_error(format!(
                "the ledger needs PostgreSQL {OLDEST_SERVER} or later"
            )));
        }
        if let Some(other) =
            found.text(1).filter(|encoding| !["UTF8", "SQL_ASCII"].contains(encoding))
        {
            return Err(DatabaseFailure::config_error(format!(
                "the database's encoding is {other}; use one in UTF8"
            )));
        }
        match [found.number::<u64>(2)?, found.number(3)?, found.number(4)?] {
            [0, ..] => Ok(Content::NoSchema),
            [_, 0, _] => Ok(Content::Empty),
            [_, _, 0] => Err(DatabaseFailure::config_error(
                "the schema has another program's tables, and is left as it is; set ledger.schema to a new name",
            )),
            _ => {
                let version = format!("SELECT max(version)::bigint FROM {schema}.cycles_format");
                format_of(connection.row(query(version)).await?.number(0)?).map(Content::Ours)
            }
        }
    }

    /// Returns the schema's format as the connection last saw it, or `None` if there is no ledger
    /// yet. Call it outside any transaction.
    pub(super) async fn known_format(
        &self,
        connection: &Connection,
        lock_wait: Duration,
    ) -> Result<Option<Format>, DatabaseFailure> {
        if connection.format().is_none() {
            connection.run(script(begin_write(lock_wait))).await?;
            let content = self.examine(connection).await?;
            connection.run(script("ROLLBACK")).await?;
            if let Content::Ours(format) = content {
                connection.set_format(Some(format));
            }
        }
        Ok(connection.format())
    }

    /// Returns the schema's current format, or `None` if there is no ledger yet.
    pub(super) async fn format(&self) -> Result<Option<Format>, DatabaseFailure> {
        let examine = |connection: Arc<Connection>| async move {
            connection.set_format(None);
            self.known_format(&connection, self.max_lock_wait()).await
        };
        self.pool.with(examine).await
    }

    pub(super) async fn create_if_missing(
        &self,
        connection: &Connection,
    ) -> Result<(), DatabaseFailure> {
        if self.known_format(connection, self.lock_waits().holder).await?.is_none() {
            connection.run(script(begin_write(self.max_lock_wait()))).await?;
            let format = self.create(connection).await?;
            connection.run(script("COMMIT")).await?;
            connection.set_format(Some(format));
        }
        Ok(())
    }

    /// Returns the statements that add the columns and functions of format 2. Each locks at most
    /// one table.
    pub(super) fn additions(&self) -> Vec<String> {
        let functions = FUNCTIONS.replace("{columns}", &figures_and_texts());
        let statements =
            FORMAT_2.split_inclusive(';').filter(|it| it.ends_with(';')).chain([&*functions]);
        statements.map(|it| it.replace("{schema}", &self.address.schema.to_string())).collect()
    }

    /// Returns the SQL for the last step to format 2, after which version 0.1.0 cannot write.
    pub(super) fn switch_to_format_2(&self) -> String {
        let schema = &self.address.schema;
        format!(
            "ALTER TABLE {schema}.accounts DROP CONSTRAINT accounts_pkey, ADD PRIMARY KEY USING INDEX accounts_by_generation;
             UPDATE {schema}.cycles_format SET version = {FORMAT_VERSION}"
        )
    }

    /// Creates the schema inside the current transaction. Replicas that start together are
    /// serialized by a lock, and the first one creates it.
    pub(super) async fn create(&self, connection: &Connection) -> Result<Format, DatabaseFailure> {
        let schema = &self.address.schema;
        let advisory_lock =
            query(format!("SELECT pg_advisory_xact_lock({LOCK_CLASS}, hashtext($1))"));
        connection.run(advisory_lock.text(schema.as_str())).await?;
        // Even `IF NOT EXISTS` requires the privilege to create schemas, which a schema's owner may
        // lack.
        let start = match self.examine(connection).await? {
            Content::NoSchema => format!("CREATE SCHEMA {schema};"),
            Content::Empty => String::new(),
            Content::Ours(format) => return Ok(format),
        };
        let index = |Index { kind, name, on }| format!("CREATE {kind} {name} ON {schema}.{on};");
        let tables = [
            FORMAT_1.replace("{schema}", &schema.to_string()),
            self.additions().concat(),
            INDEXES.map(index).concat(),
            self.switch_to_format_2(),
        ]
        .concat();
        let header = query(format!(
            "INSERT INTO {schema}.ledger (id, history_from_ms) VALUES ($1, coalesce($2, {NOW_MS}))"
        ));
        let header = header.number(random::<u64>() >> 1).number(self.given_time());
        let statements = [script(format!("{start}\n{tables}")), header.into()];
        connection.pipeline(&statements).await.map(|_| Format::Current).map_err(|mut failure| {
            failure.error = failure.error.with_note(&format!(
                "to create the ledger, its user needs CREATE on the database, or to own an empty schema {schema}"
            ));
            failure
        })
    }
}

#[cfg(feature = "cli")]
impl Shared {
    async fn check_access(&self, connection: Arc<Connection>) -> Result<String, DatabaseFailure> {
        let begin = begin_write(self.max_lock_wait());
        connection.run(script(format!("{begin}; SET TRANSACTION READ WRITE"))).await?;
        self.create(&connection).await?;
        let lacking = query(
            "SELECT right_name || ' on ' || relname FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) right_name
             WHERE relnamespace = $1::regnamespace AND relkind = 'r' AND NOT has_table_privilege(oid, right_name)
             UNION ALL SELECT 'EXECUTE on ' || proname FROM pg_proc
             WHERE pronamespace = $1::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')",
        );
        let lacking = connection.run(lacking.text(self.address.schema.to_string())).await?;
        if !lacking.is_empty() {
            let rights: Vec<&str> = lacking.iter().filter_map(|row| row.text(0)).collect();
            return Err(DatabaseFailure::config_error(format!(
                "the database user lacks these privileges: {}",
                rights.join(", ")
            )));
        }
        connection.run(script("ROLLBACK")).await?;
        let version = connection.row(query("SHOW server_version")).await?;
        Ok(version.text(0).unwrap_or_default().to_owned())
    }
}

#[cfg(feature = "cli")]
impl super::Database {
    /// Tests everything that a client needs to do, and rolls it back. Returns the server's version.
    pub(crate) async fn check_access(&self) -> Result<String, crate::error::Error> {
        self.run(|shared| async move { shared.pool.with(|it| shared.check_access(it)).await }).await
    }
}
