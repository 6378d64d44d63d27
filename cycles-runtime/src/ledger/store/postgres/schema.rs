//! Telling that a schema is ours, and creating it once.

use super::Shared;
use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::history::figures_and_texts;
use super::sql::{BEGIN_WRITE, NOW_MS, literal, number};
use crate::ledger::rows::Format;
use crate::random::random;

pub(super) const FORMAT_VERSION: u32 = 2;
const FORMAT_1: &str = include_str!("format1.sql");
const FORMAT_2: &str = include_str!("format2.sql");
/// The indexes that format 2 adds to `history`, by name.
pub(super) const INDEXES: [(&str, &str); 2] = [
    ("history_feed", "(seq) WHERE kind NOT IN ('shadow', 'denied')"),
    ("history_by_id", "(id) WHERE id IS NOT NULL"),
];
/// "CYCL", which sets our advisory lock apart from those of other programs.
const LOCK_CLASS: i32 = 0x4359_434c;
const OLDEST_SERVER: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    NoSchema,
    Empty,
    Ours,
}

pub(super) fn format_of(version: u32) -> Result<Format, DatabaseFailure> {
    match version {
        1 => Ok(Format::Schema1),
        FORMAT_VERSION => Ok(Format::Current),
        _ => Err(DatabaseFailure::mistake(format!(
            "the schema has format {version} and this release reads up to format {FORMAT_VERSION}; use a newer release"
        ))),
    }
}

impl Shared {
    fn examine(&self, connection: &Connection) -> Result<Content, DatabaseFailure> {
        let (schema, name) = (&self.address.schema, literal(self.address.schema.as_str()));
        let found = connection.row(&format!(
            "SELECT current_setting('server_version_num'), current_setting('server_encoding'),
                count(n.oid), count(c.oid), count(*) FILTER (WHERE relname = 'cycles_format')
             FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = {name}"
        ))?;
        if found.number::<u32>(0)? / 10_000 < OLDEST_SERVER {
            return Err(DatabaseFailure::mistake(format!(
                "the ledger needs PostgreSQL {OLDEST_SERVER} or later"
            )));
        }
        if let Some(other) =
            found.text(1).filter(|encoding| !["UTF8", "SQL_ASCII"].contains(encoding))
        {
            return Err(DatabaseFailure::mistake(format!(
                "the database's encoding is {other}; use one in UTF8"
            )));
        }
        match [found.number::<u64>(2)?, found.number(3)?, found.number(4)?] {
            [0, ..] => Ok(Content::NoSchema),
            [_, 0, _] => Ok(Content::Empty),
            [_, _, 0] => Err(DatabaseFailure::mistake(
                "the schema has another program's tables, and is left as it is; set ledger.schema to a new name",
            )),
            _ => {
                let version =
                    connection.row(&format!("SELECT max(version) FROM {schema}.cycles_format"))?;
                format_of(version.number(0)?).map(|_| Content::Ours)
            }
        }
    }

    pub(super) fn has_schema(&self, connection: &mut Connection) -> Result<bool, DatabaseFailure> {
        connection.has_schema = connection.has_schema || self.examine(connection)? == Content::Ours;
        Ok(connection.has_schema)
    }

    pub(super) fn create_if_missing(
        &self,
        connection: &mut Connection,
    ) -> Result<(), DatabaseFailure> {
        if !self.has_schema(connection)? {
            connection.run(BEGIN_WRITE)?;
            self.create(connection)?;
            connection.run("COMMIT")?;
            connection.has_schema = true;
        }
        Ok(())
    }

    /// The statements that add the columns of format 2. Each locks one table.
    pub(super) fn new_columns(&self) -> [String; 2] {
        let schema = self.address.schema.to_string();
        [
            FORMAT_2.replace("{columns}", &figures_and_texts()).replace("{schema}", &schema),
            format!(
                "ALTER TABLE {schema}.ledger ADD IF NOT EXISTS forgotten_position bigint NOT NULL DEFAULT 0"
            ),
        ]
    }

    /// Within a transaction. Replicas that start together take turns, and the first one creates it.
    pub(super) fn create(&self, connection: &Connection) -> Result<(), DatabaseFailure> {
        let schema = &self.address.schema;
        connection.run(&format!(
            "SELECT pg_advisory_xact_lock({LOCK_CLASS}, hashtext({}))",
            literal(schema.as_str())
        ))?;
        // Even `IF NOT EXISTS` takes the right to create schemas, which the owner of one may lack.
        let start = match self.examine(connection)? {
            Content::NoSchema => format!("CREATE SCHEMA {schema};"),
            Content::Empty => String::new(),
            Content::Ours => return Ok(()),
        };
        let index =
            |(name, definition)| format!("CREATE INDEX {name} ON {schema}.history {definition};");
        let tables = format!(
            "{}{};\n{}UPDATE {schema}.cycles_format SET version = {FORMAT_VERSION};",
            FORMAT_1.replace("{schema}", &schema.to_string()),
            self.new_columns().join(";"),
            INDEXES.map(index).concat()
        );
        let id = random::<u64>() >> 1;
        let header = format!(
            "INSERT INTO {schema}.ledger (id, history_from_ms) VALUES ({id}, coalesce({}, {NOW_MS}))",
            number(self.given_time())
        );
        connection.run(&format!("{start}\n{tables}{header}")).map(drop).map_err(|mut failure| {
            failure.error = failure.error.with_note(&format!(
                "to create the ledger, its user needs CREATE on the database, or to own an empty schema {schema}"
            ));
            failure
        })
    }
}

#[cfg(feature = "cli")]
impl Shared {
    pub(super) fn rehearse(&self, connection: &Connection) -> Result<String, DatabaseFailure> {
        connection.run(&format!("{BEGIN_WRITE}; SET TRANSACTION READ WRITE"))?;
        self.create(connection)?;
        let lacking = connection.run(&format!(
            "SELECT right_name || ' on ' || relname FROM pg_class, unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) right_name
             WHERE relnamespace = {0}::regnamespace AND relkind = 'r' AND NOT has_table_privilege(oid, right_name)
             UNION ALL SELECT 'EXECUTE on ' || proname FROM pg_proc
             WHERE pronamespace = {0}::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')",
            literal(&self.address.schema.to_string())
        ))?;
        if !lacking.is_empty() {
            let rights: Vec<&str> = lacking.iter().filter_map(|row| row.text(0)).collect();
            return Err(DatabaseFailure::mistake(format!(
                "its user lacks these rights: {}",
                rights.join(", ")
            )));
        }
        let version = connection.row("ROLLBACK; SHOW server_version")?;
        Ok(version.text(0).unwrap_or_default().to_owned())
    }
}
