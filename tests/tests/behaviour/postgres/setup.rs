//! Settings, logins, TLS and the schema.

use cycles_runtime::{Client, ClientBuilder, ErrorKind, OnOutage};
use cycles_tests::database::{Schema, Server, free_port, sql};
use cycles_tests::{records_under, spend};
use futures_util::future::join_all;

use super::{builder, replica, spent_and_held};
use crate::process::worker;

#[tokio::test]
async fn a_client_is_built_with_the_database_down_and_on_outage_applies() {
    let (url, dir) = (
        format!("postgres://ada:hunter2@127.0.0.1:{}/app", free_port()),
        tempfile::tempdir().unwrap(),
    );
    let error = builder(&url, 100).build().unwrap().scope(spend(10, 7)).await.unwrap_err();
    assert!(error.is_outage() && error.to_string().contains("/app (schema cycles)"), "{error}");

    let lenient =
        builder(&url, 100).journal_enabled(true).journal_dir(dir.path()).on_outage(OnOutage::Allow);
    let lenient = lenient.outage_limit(cycles_runtime::Amount::tokens(10));
    let client = lenient.clone().build().unwrap();
    assert_eq!(client.scope(spend(10, 7)).await.unwrap(), 7);
    assert_eq!(client.scope(spend(10, 7)).await.unwrap_err().kind(), ErrorKind::OutageLimit);
    assert_eq!(client.shutdown(cycles_tests::ms(0)).await.pending, 1);
    let shown = format!(
        "{error:?} {lenient:?} {client:?} {} {:?}",
        client.status().await,
        records_under(dir.path())
    );
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_url_that_cannot_work_is_refused_without_being_quoted() {
    for (url, remedy) in [
        ("host=db password=hunter2", "postgres://user@host/database"),
        ("postgres://ada:hunter2?x@db/app", "%3F"),
        ("postgres://db/app?password=hunter2&x", "%26"),
        ("postgres://ada:hunter2@db/app?sslmode=maybe", "verify-full"),
        ("postgres://ada:hunter2@db/app?sslmode=verify-ca", "sslrootcert"),
        ("postgres://ada:hunter2@db/app?sslmode=require&sslrootcert=system", "verify-full"),
        ("postgres://ada:hunter2@db/app?pool=3", "pool"),
        ("postgres://ada:hunter2/app", "port"),
        ("postgres:///app", "no host"),
    ] {
        let error = builder(url, 1).build().unwrap_err().to_string();
        assert!(error.contains(remedy) && !error.contains("hunter2"), "{url}: {error}");
    }
    let error = builder("postgres://db/app", 1).ledger_schema("a\"; DROP").build().unwrap_err();
    assert!(error.to_string().contains("ledger.schema"), "{error}");
}

#[test]
fn a_password_in_the_file_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cycles.toml");
    for url in ["postgres://ada:hunter2@db/app", "postgres://db/app?password=hunter2"] {
        std::fs::write(&path, format!("[ledger]\nurl = '{url}'")).unwrap();
        let error = ClientBuilder::from_file(&path).unwrap_err().to_string();
        assert!(error.contains("PGPASSWORD") && !error.contains("hunter2"), "{error}");
    }
    std::fs::write(&path, "[ledger]\nurl = 'postgres://ada@db/app'").unwrap();
    assert!(ClientBuilder::from_file(&path).is_ok());
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn replicas_that_start_together_create_the_schema_once() {
    let schema = Schema::required();
    let replicas: Vec<Client> = (0..8).map(|_| replica(&schema, 1_000)).collect();
    assert_eq!(spent_and_held(&replicas[0]).await, (0, 0));
    assert!(
        schema.sql("SELECT 1 FROM pg_tables WHERE schemaname = current_schema").is_empty(),
        "a read created it"
    );
    for spent in join_all(replicas.iter().map(|client| client.scope(spend(10, 7)))).await {
        spent.unwrap();
    }
    assert_eq!(spent_and_held(&replicas[0]).await, (56, 0));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_newer_or_foreign_schema_is_refused_and_left_alone() {
    let (newer, foreign) = (Schema::required(), Schema::required());
    let running = replica(&newer, 100);
    running.scope(spend(10, 7)).await.unwrap();
    newer.sql("UPDATE cycles_format SET version = 3");
    foreign.sql(&format!("CREATE SCHEMA {}; CREATE TABLE accounts (id int)", foreign.name));
    for (client, words) in [
        (running, "format 3"),
        (replica(&newer, 100), "format 3"),
        (replica(&foreign, 100), "another program"),
    ] {
        let error = client.scope(spend(10, 7)).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidConfig && error.to_string().contains(words),
            "{error:?}"
        );
    }
    assert_eq!(newer.sql("SELECT count(*) FROM holds"), ["1"]);
    assert_eq!(
        foreign.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema"),
        ["accounts"]
    );
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
async fn a_wrong_login_or_too_few_rights_is_a_mistake_and_no_outage() {
    let server = Server::start(&[], "");
    sql(
        &server.url(),
        "CREATE USER ada PASSWORD 'p@ss/w:rd'; CREATE SCHEMA hers AUTHORIZATION ada",
    );
    let url =
        |login: &str, name: &str| format!("postgres://{login}@127.0.0.1:{}/{name}", server.port);
    for (url, words) in [
        (url("ada:hunter2", "postgres"), "authentication failed"),
        (url("ada:p@ss/w:rd", "nowhere"), "does not exist"),
        (url("ada:p@ss/w:rd", "postgres"), "needs CREATE"),
        (url("ada:p@ss/w:rd", "postgres?sslmode=require"), "does not support TLS"),
    ] {
        let error = builder(&url, 100).build().unwrap().scope(spend(10, 7)).await.unwrap_err();
        let said = error.to_string();
        assert!(error.kind() == ErrorKind::InvalidConfig && said.contains(words), "{error:?}");
        assert!(!said.contains("hunter2") && !said.contains("ss/w"), "{said}");
    }

    let home = tempfile::tempdir().unwrap();
    let file = format!(
        "tenant = 'test'\nledger.url = '{}'\nledger.schema = 'hers'\n[[budget]]\nscope = 'tenant:test'\nlimit = '99 tokens'",
        url("ada", "postgres")
    );
    std::fs::write(home.path().join("cycles.toml"), file).unwrap();
    assert_eq!(
        crate::process::finish(worker("spend", home.path()).env("PGPASSWORD", "p@ss/w:rd")),
        "7\n"
    );
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
async fn each_sslmode_checks_what_it_does_in_libpq() {
    let authority = |name: &str| {
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, strangers, key) =
        (authority("ours"), authority("strangers"), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, "holder");
    let (certificate, key) = (params.signed_by(&key, &ours).unwrap().pem(), key.serialize_pem());
    let access = "hostssl all holder 127.0.0.1/32 cert\nhostssl all postgres 127.0.0.1/32 trust\nhost template1 postgres 127.0.0.1/32 trust";
    let server = Server::start(
        &[
            ("server.crt", &certificate),
            ("server.key", &key),
            ("ca.crt", &ours.pem()),
            ("pg_hba.conf", access),
        ],
        "ssl = on\nssl_ca_file = 'ca.crt'",
    );
    sql(&format!("{}?dbname=template1", server.url()), "CREATE USER holder SUPERUSER");
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in
        [("ours", ours.pem()), ("strangers", strangers.pem()), ("own", certificate), ("key", key)]
    {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    for (host, query, refusal) in [
        ("127.0.0.1", "", None),
        ("127.0.0.1", "sslmode=disable", Some("no encryption")),
        ("127.0.0.1", "sslmode=require", None),
        ("127.0.0.1", "sslmode=require&sslrootcert=DIR/strangers", Some("certificate")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=DIR/ours", None),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=DIR/ours", Some("not valid for name")),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/ours", None),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/own", None),
        ("localhost", "sslmode=verify-full", Some("certificate")),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/none", Some("cannot read")),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/key", Some("no certificate")),
        ("localhost", "user=holder", Some("valid client certificate")),
        ("localhost", "user=holder&sslcert=DIR/own&sslkey=DIR/key", None),
    ] {
        let query = query.replace("DIR", dir.path().to_str().unwrap());
        let url = format!("postgres://postgres@{host}:{}/postgres?{query}", server.port);
        match (builder(&url, 1_000).build().unwrap().scope(spend(10, 7)).await, refusal) {
            (Ok(7), None) => {}
            (Err(error), Some(words))
                if error.kind() == ErrorKind::InvalidConfig
                    && error.to_string().contains(words) => {}
            (outcome, _) => panic!("{url}: {outcome:?}"),
        }
    }
}
