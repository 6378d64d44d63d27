//! PostgreSQL for tests: a schema each on a shared server, and servers of their own.

#[cfg(unix)]
mod server;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::SystemTime;

use cycles_runtime::ClientBuilder;
use postgres::{NoTls, SimpleQueryMessage};

#[cfg(unix)]
pub use server::{Bouncer, Server};

/// The blocking client has a runtime of its own, which cannot start inside a test's.
fn apart<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|threads| threads.spawn(work).join().unwrap())
}

/// Gives the first column of each row.
pub fn sql(url: &str, statements: &str) -> Vec<String> {
    let first = |message| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
        _ => None,
    };
    let said = apart(|| postgres::Client::connect(url, NoTls)?.simple_query(statements));
    said.unwrap().into_iter().filter_map(first).collect()
}

/// Another session's transaction, which is rolled back when this is dropped.
#[derive(Debug)]
pub struct OpenTransaction {
    _end: mpsc::Sender<()>,
}

/// A schema name that no other test has. The schema is dropped with this.
#[derive(Debug)]
pub struct Schema {
    pub url: String,
    pub name: String,
}

impl Schema {
    /// On the server at `CYCLES_TEST_POSTGRES_URL`, if that is set.
    pub fn if_available() -> Option<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (now, count) =
            (SystemTime::UNIX_EPOCH.elapsed().unwrap(), COUNT.fetch_add(1, Ordering::SeqCst));
        let name = format!("test_{}_{}_{count}", now.as_secs(), std::process::id());
        Some(Self { url: std::env::var("CYCLES_TEST_POSTGRES_URL").ok()?, name })
    }

    pub fn required() -> Self {
        Self::if_available().expect("CYCLES_TEST_POSTGRES_URL is not set")
    }

    pub fn of(&self, builder: ClientBuilder) -> ClientBuilder {
        builder.ledger_url(&self.url).ledger_schema(&self.name)
    }

    /// Tables need no schema's name here.
    pub fn sql(&self, statements: &str) -> Vec<String> {
        sql(&self.url, &format!("SET search_path = {}; {statements}", self.name))
    }
}

impl Schema {
    /// Runs `statements` in a transaction that stays open, as someone might in `psql`.
    pub fn leave_open(&self, statements: &str) -> OpenTransaction {
        let ((end, ended), (began, has_begun)) = (mpsc::channel(), mpsc::channel());
        let url = self.url.clone();
        let statements = format!("SET search_path = {}; BEGIN; {statements}", self.name);
        std::thread::spawn(move || {
            let mut session = postgres::Client::connect(&url, NoTls).unwrap();
            began.send(session.batch_execute(&statements)).unwrap();
            ended.recv().unwrap_err();
        });
        has_begun.recv().unwrap().unwrap();
        OpenTransaction { _end: end }
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        let statement = format!("DROP SCHEMA IF EXISTS {} CASCADE", self.name);
        drop(apart(|| postgres::Client::connect(&self.url, NoTls)?.batch_execute(&statement)));
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
