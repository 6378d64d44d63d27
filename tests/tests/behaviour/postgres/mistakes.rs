//! A mistake in the setup refuses calls, however it is reported. An outage lets them through.

use cycles_runtime::{Amount, Client, ErrorKind, OnOutage};
use cycles_tests::database::{Schema, Server};
use cycles_tests::spend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::builder;
use super::libpq::Home;

fn lenient(url: &str, schema: &str) -> Client {
    let builder = builder(url, 100).ledger_schema(schema).on_outage(OnOutage::Allow);
    builder.outage_limit(Amount::tokens(100)).build().unwrap()
}

async fn assert_mistake(client: &Client, words: &str) {
    let error = client.scope(spend(10, 7)).await.expect_err(words);
    assert!(
        error.kind() == ErrorKind::InvalidConfig && error.to_string().contains(words),
        "{error:?}"
    );
}

/// Gives the URL of a pooler that refuses every login in this way.
async fn refusing_pooler(code: &str, message: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url =
        format!("postgres://ada:secret@{}/app?sslmode=disable", listener.local_addr().unwrap());
    let fields = format!("SFATAL\0C{code}\0M{message}\0\0");
    let length = u32::try_from(fields.len() + 4).unwrap().to_be_bytes();
    let refusal = [b"E", &length[..], fields.as_bytes()].concat();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut login = vec![0; client.read_u32().await.unwrap() as usize - 4];
            client.read_exact(&mut login).await.unwrap();
            client.write_all(&refusal).await.unwrap();
        }
    });
    url
}

#[tokio::test]
async fn a_refused_login_is_a_mistake_unless_the_pooler_is_full_or_has_no_database() {
    for (code, message) in [
        ("XX000", "Tenant or user not found"),
        ("XX000", "Endpoint ID is not specified"),
        (
            "08P01",
            "server login has been failing, cached error: password authentication failed (try again)",
        ),
        ("55000", "database \"app\" is not currently accepting connections"),
        ("42704", "unrecognized configuration parameter \"pool\""),
    ] {
        assert_mistake(&lenient(&refusing_pooler(code, message).await, "cycles"), message).await;
    }
    for (code, message) in [
        ("XX000", "Max client connections reached"),
        ("08P01", "no more connections allowed (max_client_conn)"),
        ("08P01", "pgbouncer cannot connect to server"),
        (
            "08P01",
            "server login has been failing, cached error: the database system is in recovery mode (server_login_retry)",
        ),
        ("57P03", "the database system is starting up"),
        ("53300", "sorry, too many clients already"),
    ] {
        let client = lenient(&refusing_pooler(code, message).await, "cycles");
        assert_eq!(client.scope(spend(10, 7)).await.expect(message), 7);
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN and CYCLES_PGBOUNCER"]
async fn pgbouncers_refusals_are_mistakes() {
    let home = Home::new();
    home.self_signed("own", "localhost");
    let server = Server::start(
        &[("own.crt", &home.read("own.crt")), ("own.key", &home.read("own.key"))],
        "",
    );
    let (_bouncer, url) = server.behind_bouncer_with(
        "client_tls_sslmode = require\nclient_tls_cert_file = data/own.crt\nclient_tls_key_file = data/own.key",
    );
    assert_mistake(&lenient(&format!("{url}?sslmode=disable"), "cycles"), "SSL required").await;
    assert_mistake(&lenient(&format!("{url}?dbname=nowhere"), "cycles"), "nowhere").await;
    let client = lenient(&url, "cycles");
    client.scope(spend(10, 7)).await.unwrap();
    assert_eq!(super::spent_and_held(&client).await, (7, 0));

    let (_bouncer, url) = server.behind_bouncer_with("pool_mode = statement");
    assert_mistake(&lenient(&url, "cycles"), "statement pooling mode").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_schema_that_someone_has_altered_is_a_mistake() {
    for (change, words) in
        [("DROP TABLE holds", "holds"), ("ALTER TABLE accounts DROP record", "record")]
    {
        let schema = Schema::required();
        let client = lenient(&schema.url, &schema.name);
        client.scope(spend(10, 7)).await.unwrap();
        schema.sql(change);
        assert_mistake(&client, words).await;
    }
}

#[tokio::test]
async fn a_password_callback_that_hangs_is_a_mistake() {
    let url = format!(
        "postgres://ada@127.0.0.1:{}/app?sslmode=disable",
        cycles_tests::database::free_port()
    );
    let client = builder(&url, 100).on_outage(OnOutage::Allow).outage_limit(Amount::tokens(100));
    let client = client.ledger_password(std::future::pending::<Result<String, String>>);
    assert_mistake(&client.build().unwrap(), "`ledger_password` failed: it did not return").await;
}
