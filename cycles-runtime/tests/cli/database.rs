//! The command on a ledger in PostgreSQL.

use std::time::{Duration, SystemTime};

use cycles_runtime::protocol::{Action, CommitRequest, ReservationCreateRequest};
use cycles_runtime::testing::{Seed, TestKit};
use cycles_runtime::{Amount, Client, ClientBuilder, ErrorKind, OnOutage, Subject, Unit};

use super::Home;

const FILE: &str = "tenant = 'acme'\nledger.path = 'ledger.db'\n\
    [[budget]]\nname = 'each'\nscope = 'tenant:acme'\nper = 'agent'\nlimit = '100 tokens'\nperiod = 'month'\n\
    [[budget]]\nscope = 'tenant:acme/app:owing'\nlimit = '100 tokens'\n";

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

    fn builder(&self) -> ClientBuilder {
        self.home.builder().ledger_url(&self.url).ledger_schema(&self.schema).journal_enabled(false)
    }

    fn on_database(&self) -> Client {
        self.builder().build().unwrap()
    }

    /// A kit on the file, and one on the database.
    fn kits(&self) -> [TestKit; 2] {
        let on_file = self.home.builder().ledger_path(self.home.dir.path().join("ledger.db"));
        [on_file, self.builder()].map(|it| TestKit::from_builder(it).unwrap())
    }

    fn migrate(&self) {
        let (code, said) = self.home.run("migrate");
        assert_eq!(code, 0, "{said}");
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
    let on_the_file =
        moving.home.command(super::CYCLES).env_remove("CYCLES_LEDGER_URL").arg("check").output();
    let said = String::from_utf8(on_the_file.unwrap().stderr).unwrap();
    assert!(said.contains("has moved the ledger's file"), "{said}");

    let elsewhere = Moving::new("elsewhere");
    let (code, said) = elsewhere
        .home
        .run(&format!("migrate --from {}", moving.home.dir.path().join("ledger.db").display()));
    assert!(code == 1 && said.contains("has already moved to"), "{said}");
    assert_eq!(elsewhere.sql("SELECT FROM pg_namespace WHERE nspname = 'SCHEMA_NAME'").await, 0);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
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
    moving.migrate();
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

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn migrate_adds_up_everything_that_an_account_has_in_both_ledgers() {
    let moving = Moving::new("merge");
    let [old, new] = moving.kits();
    let account = |kit: &TestKit, agent| kit.client().budget("each").of(agent);
    for (kit, debt, is_over_limit) in [(&old, 5, true), (&new, 2, false)] {
        let mut seed = Seed::default();
        (seed.spent, seed.debt, seed.is_over_limit) = (100, debt, is_over_limit);
        kit.seed("tenant:acme/app:owing", Unit::Tokens, seed).await.unwrap();
        spend(kit.client(), "ada", 1).await;
        let shadow = kit.client().reserve(Amount::tokens(4)).agent("ada").shadow();
        shadow.await.unwrap().commit(4).await;
    }
    account(&old, "ada").set_limit(Amount::tokens(20)).await.unwrap();
    account(&old, "ada").credit(Amount::tokens(50), "invoice").await.unwrap();
    spend(old.client(), "ada", 29).await;
    moving.migrate();

    let ada = account(&new, "ada").standing().await.unwrap();
    assert_eq!([ada.limit, ada.spent, ada.credit].map(|it| it.amount), [20, 31, 40]);
    assert_eq!(ada.left.amount, 20 + 50 - 31);
    assert!(new.client().status().await.to_string().contains("shadow_spent: 8 tokens"));
    let owing =
        new.balances().await.unwrap().into_iter().find(|it| it.scope == "app:owing").unwrap();
    assert_eq!((owing.debt, owing.is_over_limit), (Some(Amount::tokens(7)), true));
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn migrate_takes_the_holds_along_so_that_a_repeated_commit_charges_nothing() {
    let moving = Moving::new("holds");
    let [old, new] = moving.kits();
    let request = |estimate| {
        let (subject, action) = (Subject::new().tenant("acme").agent("ada"), Action::new("a", "b"));
        ReservationCreateRequest::new(subject, action, Amount::tokens(estimate))
    };
    let (api, reserve, commit) =
        (old.client().api(), request(7), CommitRequest::new(Amount::tokens(7)));
    // A key is free again after a day, so it has two holds.
    let mut ids = Vec::new();
    for hours_ago in [26, 1] {
        old.set_time(SystemTime::now() - Duration::from_hours(hours_ago));
        let id = api.create_reservation(&reserve).await.unwrap().body.reservation_id.unwrap();
        api.commit_reservation(&id, &commit).await.unwrap();
        ids.push(id);
    }
    // More have expired than one write gives back.
    let abandon = async |_| api.create_reservation(&request(0)).await;
    futures_util::future::try_join_all((0..600).map(abandon)).await.unwrap();
    moving.migrate();

    let api = new.client().api();
    for id in &ids {
        assert_eq!(api.commit_reservation(id, &commit).await.unwrap().charged, commit.actual);
    }
    assert_eq!(api.create_reservation(&reserve).await.unwrap().body.reservation_id, ids.pop());
    assert_eq!(new.client().spend().await.unwrap().rows[0].amount, 14);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn migrate_brings_freezes_erased_accounts_expiring_credit_and_ids() {
    let moving = Moving::new("accounts");
    let kits = moving.kits();
    let account = |kit: &TestKit, agent| kit.client().budget("each").of(agent);
    let ends_at = SystemTime::now() + Duration::from_secs(600);
    for (kit, [frozen, erased]) in kits.iter().zip([["a", "b"], ["c", "d"]]) {
        kit.client().freeze("agent", frozen).await.unwrap();
        spend(kit.client(), erased, 60).await;
        kit.client().erase("agent", erased).await.unwrap();
        account(kit, "ada").credit_until(Amount::tokens(30), "promo", ends_at).await.unwrap();
    }
    let [old, new] = &kits;
    spend(old.client(), "ada", 110).await;
    let charge_id = old.client().feed().await.unwrap().entries.pop().unwrap().id;
    moving.migrate();

    for (agent, kind) in [
        ("a", ErrorKind::BudgetFrozen),
        ("b", ErrorKind::BudgetExceeded),
        ("c", ErrorKind::BudgetFrozen),
        ("d", ErrorKind::BudgetExceeded),
    ] {
        assert_eq!(
            new.client().reserve(Amount::tokens(41)).agent(agent).await.unwrap_err().kind(),
            kind
        );
    }
    assert!(new.client().unfreeze("agent", "a").await.unwrap());
    spend(new.client(), "a", 1).await;
    let credit = async || account(new, "ada").standing().await.unwrap().credit.amount;
    assert_eq!(credit().await, 20);
    new.client().refund(&charge_id).await.unwrap();
    assert_eq!(credit().await, 30);
    new.advance(Duration::from_secs(700));
    assert_eq!(credit().await, 0);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn journal_flush_counts_only_what_has_landed() {
    let moving = Moving::new("flush");
    // The port is closed until the relay below is started on it.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut url = reqwest::Url::parse(&moving.url).unwrap();
    let database = (url.host_str().unwrap().to_owned(), url.port().unwrap());
    url.set_port(Some(port)).unwrap();
    let journal = tempfile::tempdir().unwrap();
    let builder =
        moving.builder().ledger_url(&url).journal_enabled(true).journal_dir(journal.path());
    let client =
        builder.on_outage(OnOutage::Allow).outage_limit(Amount::tokens(99)).build().unwrap();
    for _ in 0..7 {
        spend(&client, "ada", 1).await;
    }
    client.shutdown(Duration::ZERO).await;
    drop(client);
    let home = Home::new(FILE).with(&[
        ("CYCLES_LEDGER_URL", url.as_str()),
        ("CYCLES_LEDGER_SCHEMA", &moving.schema),
        ("CYCLES_JOURNAL_DIR", journal.path().to_str().unwrap()),
    ]);
    let (code, said) = home.run("journal flush --timeout 200ms");
    assert!(
        code == 1 && said.contains("Settled: 0\n") && said.contains("Pending records: 7"),
        "{said}"
    );

    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = tokio::net::TcpStream::connect(&database).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let (code, said) =
        tokio::task::spawn_blocking(move || home.run("journal flush")).await.unwrap();
    assert!(code == 0 && said.contains("Settled: 7\n"), "{said}");
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_migration_that_fails_changes_neither_the_file_nor_the_database() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let moving = Moving::new("fails");
    moving.sql("CREATE USER SCHEMA_NAME").await;
    let with_no_rights = format!("{}?user={}", moving.url, moving.schema);
    for fixture in ["ledger-format-1.db", "ledger-format-2.db"] {
        let bytes = std::fs::read(fixtures.join(fixture)).unwrap();
        let file = moving.home.dir.path().join("ledger.db");
        std::fs::write(&file, &bytes).unwrap();
        for (url, why) in
            [("postgres://127.0.0.1:1/app", "refused"), (&with_no_rights, "nothing was copied")]
        {
            let mut migrate = moving.home.command(super::CYCLES);
            let failed = migrate.arg("migrate").env("CYCLES_LEDGER_URL", url).output().unwrap();
            let said = String::from_utf8(failed.stderr).unwrap();
            assert!(!failed.status.success() && said.contains(why), "{said}");
            assert!(std::fs::read(&file).unwrap() == bytes, "{fixture} has changed: {said}");
            assert_eq!(moving.home.files().len(), 2, "{:?}", moving.home.files());
        }
    }
    moving.sql("DROP USER SCHEMA_NAME").await;

    let in_use = Moving::new("in_use");
    let client = in_use.home.builder().build().unwrap();
    let _running = client.reserve(Amount::tokens(1)).agent("ada").await.unwrap();
    assert!(in_use.home.run("migrate").1.contains("running calls (1)"));
    assert_eq!(in_use.sql("SELECT FROM pg_namespace WHERE nspname = 'SCHEMA_NAME'").await, 0);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_migration_whose_last_commit_fails_is_finished_by_the_next_run() {
    let moving = Moving::new("again");
    let [old, new] = moving.kits();
    spend(old.client(), "ada", 30).await;
    spend(new.client(), "ada", 1).await;
    moving
        .sql("ALTER TABLE SCHEMA_NAME.history ADD CONSTRAINT one UNIQUE (agent) INITIALLY DEFERRED")
        .await;
    let (code, said) = moving.home.run("migrate");
    assert!(code == 1 && said.contains("run `cycles migrate` again"), "{said}");
    assert!(old.client().reserve(Amount::tokens(1)).agent("ada").await.is_err());

    moving.sql("ALTER TABLE SCHEMA_NAME.history DROP CONSTRAINT one").await;
    moving.migrate();
    assert_eq!(new.client().budget("each").of("ada").standing().await.unwrap().spent.amount, 31);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_credit_that_both_ledgers_have_counts_once_however_old() {
    let moving = Moving::new("old_credit");
    let (kits, now) = (moving.kits(), SystemTime::now());
    let days_ago = |days: u64| now - Duration::from_hours(24 * days);
    let account = |kit: &TestKit, agent| kit.client().budget("each").of(agent);
    let fifty = Amount::tokens(50);
    for kit in &kits {
        kit.set_time(days_ago(200));
        for agent in ["kept", "spent", "revoked"] {
            account(kit, agent).credit(fifty, "invoice").await.unwrap();
        }
        account(kit, "expired").credit_until(fifty, "promo", days_ago(199)).await.unwrap();
    }
    let [old, new] = &kits;
    spend(old.client(), "spent", 150).await;
    account(old, "revoked").revoke("invoice").await.unwrap();
    // The file forgets its old history, and the account that is empty.
    for minutes_ago in [9, 6, 3] {
        old.set_time(now - Duration::from_mins(minutes_ago));
        spend(old.client(), "expired", 1).await;
    }
    new.set_time(now);
    account(new, "expired").credit(Amount::tokens(7), "another").await.unwrap();
    moving.migrate();

    for (agent, credit) in [("kept", 50), ("spent", 0), ("revoked", 0), ("expired", 7)] {
        assert_eq!(account(new, agent).standing().await.unwrap().credit.amount, credit, "{agent}");
    }
    let after_revoking_again = account(new, "revoked").revoke("invoice").await.unwrap();
    assert_eq!(after_revoking_again.left.amount, 100);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_migration_into_a_live_schema_delays_only_the_accounts_that_it_copies() {
    let moving = Moving::new("live");
    spend(&moving.home.builder().build().unwrap(), "ada", 30).await;
    let live = moving.builder().on_outage(OnOutage::Allow).outage_limit(Amount::tokens(999));
    let live = live.build().unwrap();
    spend(&live, "ada", 60).await;
    // The migration stops at its last step, with its accounts locked, until the gate is emptied.
    for statement in [
        "CREATE TABLE SCHEMA_NAME.gate AS SELECT 1",
        "CREATE FUNCTION SCHEMA_NAME.pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (TABLE SCHEMA_NAME.gate) AND clock_timestamp() < now() + '1 min' LOOP PERFORM pg_sleep(0.01); END LOOP;
             RETURN NEW; END $$",
        "CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON SCHEMA_NAME.migrations INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION SCHEMA_NAME.pause()",
    ] {
        moving.sql(statement).await;
    }
    let mut migration = moving.home.command(super::CYCLES);
    migration.env("CYCLES_READ_TIMEOUT", "1min");
    let mut migration =
        migration.arg("migrate").stdout(std::process::Stdio::null()).spawn().unwrap();
    while moving.sql("SELECT FROM SCHEMA_NAME.accounts FOR UPDATE SKIP LOCKED").await > 0 {
        assert_eq!(migration.try_wait().unwrap(), None);
    }

    let ada = || live.reserve(Amount::tokens(20)).agent("ada").into_future();
    let (refused, ()) = tokio::join!(ada(), spend(&live, "bob", 5));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Overloaded);
    assert_eq!(live.budget("each").of("bob").standing().await.unwrap().spent.amount, 5);
    moving.sql("DELETE FROM SCHEMA_NAME.gate").await;
    assert!(migration.wait().unwrap().success());
    assert_eq!(ada().await.unwrap_err().kind(), ErrorKind::BudgetExceeded);
    moving.sql("DROP SCHEMA SCHEMA_NAME CASCADE").await;
}
