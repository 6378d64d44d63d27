//! The command on a ledger in PostgreSQL.

use cycles_runtime::{Amount, Client, ErrorKind};

use super::Home;

const FILE: &str = "tenant = 'acme'\nledger.path = 'ledger.db'\n\
    [[budget]]\nname = 'each'\nscope = 'tenant:acme'\nper = 'agent'\nlimit = '100 tokens'\nperiod = 'month'\n";

/// A home whose commands use a new schema.
struct Moving {
    home: Home,
    url: String,
    schema: String,
}

impl Moving {
    fn new(name: &str) -> Self {
        let url =
            std::env::var("CYCLES_TEST_POSTGRES_URL").expect("CYCLES_TEST_POSTGRES_URL is not set");
        let schema = format!("cli_{name}_{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_micros());
        let home =
            Home::new(FILE).with(&[("CYCLES_LEDGER_URL", &url), ("CYCLES_LEDGER_SCHEMA", &schema)]);
        Self { home, url, schema }
    }

    fn on_database(&self) -> Client {
        self.home
            .builder()
            .ledger_url(&self.url)
            .ledger_schema(&self.schema)
            .journal_enabled(false)
            .build()
            .unwrap()
    }

    async fn sql(&self, statements: &str) -> u64 {
        let (client, io) = tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(io);
        client.execute(&statements.replace("SCHEMA_NAME", &self.schema), &[]).await.unwrap()
    }
}

async fn spend(client: &Client, agent: &str, amount: u64) {
    client.reserve(Amount::tokens(amount)).agent(agent).await.unwrap().commit(amount).await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn check_connects_only_when_asked_and_creates_nothing() {
    let moving = Moving::new("check");
    let (code, said) = moving.home.run("check --connect");
    assert!(
        code == 0
            && said.contains("Connection: PostgreSQL")
            && said.contains("ledger.path (cycles.toml:2) is not in force"),
        "{said}"
    );
    assert_eq!(
        [moving.home.run("status").0, moving.home.run("report").0, moving.home.run("changes").0],
        [0; 3]
    );
    assert_eq!(moving.sql("SELECT FROM pg_namespace WHERE nspname = 'SCHEMA_NAME'").await, 0);

    assert_eq!(moving.home.run("limit each ada 5tokens").0, 0);
    moving.sql("CREATE USER SCHEMA_NAME PASSWORD 'reader'").await;
    moving.sql("GRANT USAGE ON SCHEMA SCHEMA_NAME TO SCHEMA_NAME").await;
    moving
        .sql("GRANT SELECT, UPDATE, DELETE ON ALL TABLES IN SCHEMA SCHEMA_NAME TO SCHEMA_NAME")
        .await;
    let reader = format!("{}?user={}&password=reader", moving.url, moving.schema);
    let home = Home::new(FILE)
        .with(&[("CYCLES_LEDGER_URL", &reader), ("CYCLES_LEDGER_SCHEMA", &moving.schema)]);
    let (code, said) = home.run("check --connect");
    assert!(code == 1 && said.contains("INSERT on holds"), "{said}");
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
    moving.sql("DROP USER SCHEMA_NAME").await;

    let nowhere =
        Home::new(FILE).with(&[("CYCLES_LEDGER_URL", "postgres://ada:hunter2@127.0.0.1:1/app")]);
    assert_eq!(nowhere.run("check").0, 0);
    let (code, said) = nowhere.run("check --connect");
    assert!(code == 1 && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn migrate_copies_a_file_once_and_nothing_charges_the_file_again() {
    let moving = Moving::new("migrate");
    let (old, new) = (moving.home.builder().build().unwrap(), moving.on_database());
    let ada = |client: &Client| client.budget("each").of("ada");
    spend(&old, "ada", 30).await;
    spend(&old, "bob", 7).await;
    old.budget("each").of("bob").set_limit(Amount::tokens(20)).await.unwrap();
    ada(&old).credit(Amount::tokens(40), "only-in-the-file").await.unwrap();
    for client in [&old, &new] {
        ada(client).credit(Amount::tokens(50), "told-to-both").await.unwrap();
    }
    spend(&new, "ada", 5).await;

    let running = old.reserve(Amount::tokens(1)).agent("ada").await.unwrap();
    let (code, said) = moving.home.run("migrate");
    assert!(code == 1 && said.contains("running calls (1)"), "{said}");
    running.commit(1).await;

    let (code, said) = moving.home.run("migrate");
    assert!(
        code == 0 && said.contains("Accounts: 2 (1 added") && said.contains("History entries: 5"),
        "{said}"
    );
    let (code, said) = moving.home.run("migrate");
    assert!(code == 0 && said.contains("already moved"), "{said}");

    let standing = ada(&new).credit(Amount::tokens(40), "only-in-the-file").await.unwrap();
    assert_eq!(
        (standing.spent.amount, standing.credit.amount, standing.left.amount),
        (36, 90, 154)
    );
    assert_eq!(new.budget("each").of("bob").standing().await.unwrap().left.amount, 13);
    let rows = moving.home.json("report --by agent --json");
    assert_eq!(
        (&rows[0]["amount"], &rows[0]["calls"], &rows[1]["amount"]),
        (&36.into(), &3.into(), &7.into())
    );
    assert_eq!(moving.home.json("changes --json").as_array().unwrap().len(), 3);

    for error in [
        old.reserve(Amount::tokens(1)).agent("ada").await.unwrap_err(),
        moving.home.builder().build().unwrap_err(),
    ] {
        assert!(
            error.kind() == ErrorKind::InvalidConfig
                && error.to_string().contains("CYCLES_LEDGER_URL"),
            "{error:?}"
        );
    }
    let elsewhere = Moving::new("elsewhere");
    let (code, said) = elsewhere
        .home
        .run(&format!("migrate --from {}", moving.home.dir.path().join("ledger.db").display()));
    assert!(code == 1 && said.contains("has already moved to"), "{said}");
    for schema in [moving, elsewhere] {
        schema.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn migrate_settles_the_files_journal_in_the_database_and_a_failed_copy_leaves_the_file_in_use()
 {
    let moving = Moving::new("journal");
    let old = moving.home.builder().retry_enabled(false).build().unwrap();
    spend(&old, "ada", 30).await;
    spend(&moving.on_database(), "bob", 1).await;
    moving.sql("ALTER TABLE SCHEMA_NAME.history ADD CONSTRAINT small CHECK (amount < 10)").await;
    let (code, said) = moving.home.run("migrate");
    assert!(code == 1 && said.contains("nothing was copied"), "{said}");
    moving.sql("ALTER TABLE SCHEMA_NAME.history DROP CONSTRAINT small").await;

    // The hold expires under its call, and then the file is closed to the commit.
    let late = old.reserve(Amount::tokens(9)).agent("ada").await.unwrap();
    let file = rusqlite::Connection::open(moving.home.dir.path().join("ledger.db")).unwrap();
    let expire = "UPDATE holds SET deadline_ms = 1, record = json_set(record, '$.expires_ms', 1) WHERE status = 0";
    assert_eq!(file.execute(expire, []).unwrap(), 1);
    assert_eq!(moving.home.run("migrate").0, 0);
    late.commit(9).await;
    assert_eq!(old.shutdown(std::time::Duration::ZERO).await.pending, 1);

    let (code, said) = moving.home.run("migrate");
    assert!(code == 0 && said.contains("Settled: 1"), "{said}");
    assert_eq!(
        moving.on_database().budget("each").of("ada").standing().await.unwrap().spent.amount,
        39
    );
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}
