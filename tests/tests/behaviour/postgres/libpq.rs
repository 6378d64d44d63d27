//! Connecting as libpq does. Each case is tried with `psql` too, in the same environment.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cycles_runtime::ErrorKind;
use cycles_tests::database::{Server, free_port, sql};
use cycles_tests::{records_under, spend, until};

use super::builder;
use crate::process::worker;

/// A user's home directory, with a `cycles.toml`.
pub(super) struct Home(tempfile::TempDir);

/// What one program made of a URL: the schema that it made, or its error.
type Attempt = Result<String, String>;

impl Home {
    pub(super) fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write(
            "cycles.toml",
            "tenant = 'test'\n[[budget]]\nscope = 'tenant:test'\nlimit = '99 tokens'",
        );
        home
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// `variables` are written as `A=1 B=2`.
    fn run(&self, mut command: Command, variables: &str) -> Output {
        command.env_clear().env("HOME", self.path()).current_dir(self.path());
        command.envs(variables.split_whitespace().filter_map(|it| it.split_once('=')));
        command.output().unwrap()
    }

    fn cycles(&self, arguments: &str, variables: &str) -> String {
        let mut command =
            Command::new(Path::new(env!("CARGO_BIN_EXE_worker")).with_file_name("cycles"));
        command.args(arguments.split(' '));
        let output = self.run(command, variables);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Has `psql` and then a guarded call each make a schema.
    fn connect(&self, url: &str, variables: &str) -> [Attempt; 2] {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let [theirs, ours] =
            [(); 2].map(|()| format!("made_{}", COUNT.fetch_add(1, Ordering::SeqCst)));
        let mut psql =
            Command::new(PathBuf::from(std::env::var("CYCLES_POSTGRES_BIN").unwrap()).join("psql"));
        psql.args(["-Xw", "-c", &format!("CREATE SCHEMA {theirs}"), url]);
        let variables = format!("{variables} CYCLES_LEDGER_URL={url} CYCLES_LEDGER_SCHEMA={ours}");
        [(psql, theirs), (worker("spend", self.path()), ours)].map(|(command, schema)| {
            let output = self.run(command, &variables);
            if output.status.success() {
                Ok(schema)
            } else {
                Err(String::from_utf8(output.stderr).unwrap())
            }
        })
    }

    /// Both programs must end up in the database at `expected`.
    fn assert_reaches(&self, url: &str, variables: &str, expected: &str) {
        for attempt in self.connect(url, variables) {
            let schema = attempt.unwrap_or_else(|said| panic!("{url} with {variables}: {said}"));
            let found =
                sql(expected, &format!("SELECT 1 FROM pg_namespace WHERE nspname = '{schema}'"));
            assert_eq!(found.len(), 1, "{url} with {variables} went elsewhere");
        }
    }

    /// Both programs must fail, and ours as a mistake in the setup that has `words`.
    fn assert_refused(&self, url: &str, variables: &str, words: &str) {
        match self.connect(url, variables) {
            [Err(_), Err(said)] if said.contains("InvalidConfig") && said.contains(words) => {}
            attempts => panic!("{url} with {variables}: {attempts:?}"),
        }
    }

    fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        let output = command.args(arguments.split(' ')).current_dir(self.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Makes `name.key`, and `name.crt` with only a common name, which signs itself.
    pub(super) fn self_signed(&self, name: &str, common_name: &str) {
        self.openssl(&format!(
            "req -new -x509 -days 2 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN={common_name}"
        ));
    }

    /// The same, signed by `issuer`. With no extension among `more`, OpenSSL before 3.2 gives it version 1.
    fn signed(&self, name: &str, common_name: &str, issuer: &str, more: &str) {
        self.openssl(&format!(
            "req -new -nodes -out {name}.csr -keyout {name}.key -subj /CN={common_name}"
        ));
        self.openssl(&format!(
            "x509 -req -in {name}.csr -text -days 2 -CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial -out {name}.crt{more}"
        ));
    }

    fn tls_server(&self, chain: &[&str], settings: &str) -> Server {
        let certificates: String =
            chain.iter().map(|name| self.read(&format!("{name}.crt"))).collect();
        let access = "hostssl all holder 127.0.0.1/32 cert\nhostnossl all plain 127.0.0.1/32 trust\n\
                      host all postgres 127.0.0.1/32 trust";
        let files = [
            ("server.crt", &*certificates),
            ("server.key", &self.read(&format!("{}.key", chain[0]))),
            ("root.crt", &self.read("root.crt")),
            ("pg_hba.conf", access),
        ];
        Server::start(&files, &format!("ssl = on\nssl_ca_file = 'root.crt'\n{settings}"))
    }
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn the_url_comes_before_a_service_and_that_before_the_variables() {
    let sockets = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&sockets, std::fs::Permissions::from_mode(0o777)).unwrap();
    let sockets = sockets.path().to_str().unwrap();
    let access = "local all all trust\nhost all all 127.0.0.1/32 trust";
    let server = Server::start(
        &[("pg_hba.conf", access)],
        &format!("unix_socket_directories = '{sockets}'"),
    );
    let (home, port, closed) = (Home::new(), server.port, free_port());
    sql(&server.url(), "CREATE USER ada SUPERUSER");
    sql(&server.url(), "CREATE DATABASE ada");
    home.write(
        ".pg_service.conf",
        &format!(
            "[other]\nport=1\n[app]\r\n# ours\r\nhost=127.0.0.1\r\nport={port}\r\ndbname=ada\r\n"
        ),
    );
    for (url, variables, database) in [
        ("postgres@127.0.0.1/postgres".to_owned(), format!("PGPORT={port}"), "postgres"),
        (
            format!("postgres@127.0.0.1:{port}/postgres"),
            format!("PGPORT={closed} PGDATABASE=ada"),
            "postgres",
        ),
        (String::new(), format!("PGHOST=127.0.0.1 PGPORT={port} PGUSER=ada"), "ada"),
        (format!("postgres@127.0.0.1:{port}"), "PGDATABASE=ada".to_owned(), "ada"),
        (
            format!("postgres@127.0.0.2:{closed}/postgres?host=127.0.0.1&port={port}&dbname=ada"),
            String::new(),
            "ada",
        ),
        (
            format!("/postgres?hostaddr=127.0.0.1&port={port}&user=postgres"),
            String::new(),
            "postgres",
        ),
        (
            format!("postgres@/postgres?host={sockets}&port={port}&sslmode=require"),
            String::new(),
            "postgres",
        ),
        (
            format!("postgres@{}:{port}/ada", sockets.replace('/', "%2F")),
            "PGSSLMODE=verify-full".to_owned(),
            "ada",
        ),
        ("postgres@?service=app".to_owned(), format!("PGPORT={closed}"), "ada"),
        ("postgres@/postgres".to_owned(), "PGSERVICE=app".to_owned(), "postgres"),
    ] {
        let expected = format!("{}?dbname={database}", server.url());
        home.assert_reaches(&format!("postgres://{url}"), &variables, &expected);
    }
    home.assert_refused(
        "postgres://postgres@127.0.0.1/postgres",
        "PGPORT=many",
        "port (from PGPORT)",
    );
    home.assert_refused(&server.url(), "PGSSLMODE=strict", "sslmode (from PGSSLMODE)");
    home.assert_refused(&server.url(), "PGSSLMODE=require", "does not support TLS");
    home.assert_refused("postgres://?service=none", "", "no service file defines it");
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn the_password_file_is_searched_in_order_and_only_if_it_is_private() {
    let (server, home) = (Server::start(&[], ""), Home::new());
    sql(&server.url(), r"CREATE USER ada SUPERUSER PASSWORD 'a:b\c'");
    let url = format!("postgres://ada@127.0.0.1:{}/postgres", server.port);
    let lines = format!(
        "# Ours\r\n127.0.0.1:1:*:ada:wrong\r\n*:*:other:ada:wrong\r\n127.0.0.1:{}:*:ada:a\\:b\\\\c\r\n*:*:*:*:wrong\r\n",
        server.port
    );
    home.write("elsewhere", &lines);
    home.assert_reaches(&url, "PGPASSFILE=elsewhere", &server.url());
    home.assert_refused(&url, "", "password missing");
    home.write(".pgpass", &lines);
    home.assert_reaches(&url, "", &server.url());
    home.assert_refused(&url, "PGPASSWORD=wrong", "authentication failed");
    std::fs::set_permissions(home.path().join(".pgpass"), std::fs::Permissions::from_mode(0o644))
        .unwrap();
    home.assert_refused(&url, "", "chmod 0600");
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn hosts_that_are_down_hang_or_are_standbys_are_passed_over() {
    let (primary, standby) = (Server::start(&[], ""), Server::start(&[("standby.signal", "")], ""));
    // The system accepts connections for a listener, which then never answers.
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, hanging_port) = (Home::new(), hanging.local_addr().unwrap().port());
    let url = |first: u16, query: &str| {
        format!("postgres://postgres@127.0.0.1:{first},127.0.0.1:{}/postgres?{query}", primary.port)
    };
    for (url, variables) in [
        (url(free_port(), ""), ""),
        (url(hanging_port, "connect_timeout=2"), ""),
        (url(standby.port, "target_session_attrs=primary"), ""),
        (url(standby.port, ""), "PGTARGETSESSIONATTRS=read-write"),
    ] {
        home.assert_reaches(&url, variables, &primary.url());
    }
    home.assert_refused(&standby.url(), "", "name the primary");
    home.assert_refused(&standby.url(), "PGTARGETSESSIONATTRS=primary", "is a standby");
    // In a failover, the primary is down and its standby is not yet promoted.
    primary.crash();
    let [_, ours] = home.connect(&url(standby.port, "target_session_attrs=primary"), "");
    assert!(ours.unwrap_err().contains("Unreachable"));
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn certificates_that_are_made_as_in_postgresqls_manual_are_checked_as_by_libpq() {
    let home = Home::new();
    home.self_signed("root", "root");
    home.self_signed("impostor", "root");
    home.self_signed("alone", "localhost");
    home.signed("server", "localhost", "root", "");
    home.signed("client", "holder", "root", "");
    for (name, settings) in
        [("alone", ""), ("server", ""), ("server", "ssl_max_protocol_version = TLSv1.2")]
    {
        let server = home.tls_server(&[name], settings);
        sql(&server.url(), "CREATE USER holder SUPERUSER; CREATE USER plain SUPERUSER");
        let url = |login: &str| format!("postgres://{login}:{}/postgres", server.port);
        let root = if name == "alone" { "alone.crt" } else { "root.crt" };
        let verified = format!("PGSSLMODE=verify-full PGSSLROOTCERT={root}");
        for (login, variables) in [
            ("postgres@localhost", "PGSSLMODE=require"),
            ("postgres@localhost", "PGSSLMODE=require PGSSLROOTCERT=missing.crt"),
            ("postgres@localhost", &verified),
            ("postgres@127.0.0.1", &verified.replace("full", "ca")),
            ("holder@localhost", "PGSSLCERT=client.crt PGSSLKEY=client.key"),
            ("plain@localhost", ""),
        ] {
            home.assert_reaches(&url(login), variables, &server.url());
        }
        for (login, variables, words) in [
            ("postgres@127.0.0.1", &*verified, "certificate"),
            ("postgres@localhost", "PGSSLMODE=verify-full", "certificate"),
            (
                "postgres@localhost",
                "PGSSLMODE=verify-full PGSSLROOTCERT=impostor.crt",
                "certificate",
            ),
            ("postgres@localhost", "PGSSLMODE=require PGSSLROOTCERT=impostor.crt", "certificate"),
            (
                "postgres@localhost",
                "PGSSLMODE=verify-full PGSSLROOTCERT=missing.crt",
                "cannot read",
            ),
        ] {
            home.assert_refused(&url(login), variables, words);
        }
        let with_defaults = Home::new();
        for (default, name) in
            [("root.crt", root), ("postgresql.crt", "client.crt"), ("postgresql.key", "client.key")]
        {
            with_defaults.write(&format!(".postgresql/{default}"), &home.read(name));
        }
        with_defaults.assert_reaches(
            &url("holder@localhost"),
            "PGSSLMODE=verify-full",
            &server.url(),
        );
    }
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn a_common_name_does_not_stand_in_for_other_names_or_for_dates() {
    let home = Home::new();
    home.self_signed("root", "root");
    home.write("names", "subjectAltName=DNS:db.example");
    home.signed("renamed", "localhost", "root", " -extfile names");
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "localhost");
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    home.write("expired.crt", &params.self_signed(&key).unwrap().pem());
    home.write("expired.key", &key.serialize_pem());
    home.signed("under-expired", "localhost", "expired", "");
    home.signed("leaf", "other", "root", "");
    home.signed("under-leaf", "localhost", "leaf", "");
    for (name, root, words) in [
        ("renamed", "root", "not valid for name"),
        ("expired", "expired", "Expired"),
        ("under-expired", "expired", "certificate"),
        ("under-leaf", "leaf", "certificate"),
    ] {
        let server = home.tls_server(&[name], "");
        let url = format!("postgres://postgres@localhost:{}/postgres", server.port);
        home.assert_refused(
            &url,
            &format!("PGSSLMODE=verify-full PGSSLROOTCERT={root}.crt"),
            words,
        );
    }
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn an_old_certificate_under_an_intermediate_works_or_the_error_says_what_will() {
    let home = Home::new();
    home.self_signed("root", "root");
    home.write("authority", "basicConstraints=critical,CA:true");
    home.signed("middle", "middle", "root", " -extfile authority");
    home.signed("server", "localhost", "middle", "");
    let server = home.tls_server(&["server", "middle"], "");
    let url = format!("postgres://postgres@localhost:{}/postgres?sslmode=verify-full", server.port);
    let [psql, ours] = home.connect(&url, "PGSSLROOTCERT=root.crt");
    psql.unwrap();
    if let Err(said) = ours {
        assert!(
            said.contains("its issuer in sslrootcert") && said.contains("subjectAltName"),
            "{said}"
        );
    }
    home.write("both.crt", &[home.read("root.crt"), home.read("middle.crt")].concat());
    home.assert_reaches(&url, "PGSSLROOTCERT=both.crt", &server.url());
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
async fn a_callback_supplies_a_password_that_rotates() {
    let server = Server::start(&[], "");
    sql(&server.url(), "CREATE USER ada SUPERUSER PASSWORD 'first'");
    let vault = Arc::new(Mutex::new(Ok::<_, String>("first".to_owned())));
    let secret = Arc::clone(&vault);
    let client = builder(&format!("postgres://ada@127.0.0.1:{}/postgres", server.port), 100)
        .ledger_password(move || std::future::ready(secret.lock().unwrap().clone()))
        .build()
        .unwrap();
    let rotate = async |password| {
        *vault.lock().unwrap() = password;
        let sessions = "FROM pg_stat_activity WHERE usename = 'ada'";
        sql(
            &server.url(),
            &format!(
                "ALTER USER ada PASSWORD 'second'; SELECT pg_terminate_backend(pid) {sessions}"
            ),
        );
        until(|| sql(&server.url(), &format!("SELECT 1 {sessions}")).is_empty()).await;
    };
    client.scope(spend(10, 7)).await.unwrap();
    rotate(Ok("second".to_owned())).await;
    client.scope(spend(10, 7)).await.unwrap();
    rotate(Err("the vault is sealed".to_owned())).await;
    let error = client.scope(spend(10, 7)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidConfig && error.to_string().contains("sealed"),
        "{error:?}"
    );
}

#[test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
fn a_variable_that_changes_the_address_is_warned_of_and_the_old_journal_is_replayed() {
    let (server, home) = (Server::start(&[], ""), Home::new());
    sql(&server.url(), "CREATE DATABASE other");
    let url = format!("CYCLES_LEDGER_URL=postgres://postgres@127.0.0.1:{}", server.port);
    server.crash();
    let in_outage = format!("{url} CYCLES_ON_OUTAGE=allow CYCLES_OUTAGE_LIMIT=99tokens");
    assert!(home.run(worker("spend", home.path()), &in_outage).status.success());
    server.resume();

    let (unchanged, moved) =
        (format!("{url} PGDATABASE=postgres"), format!("{url} PGDATABASE=other"));
    assert!(!home.cycles("check", &unchanged).contains("notice"));
    home.write(".postgresql/root.crl", "");
    let said = home.cycles("check", &format!("{moved} PGSSLCRL=revoked.crl"));
    assert!(said.contains("because of PGDATABASE") && said.contains("/other and not at"), "{said}");
    assert!(
        said.contains("PGSSLCRL is not in force") && said.contains("root.crl is not in force"),
        "{said}"
    );
    assert!(home.cycles("journal list", &moved).contains("Pending records: 1"));

    assert!(home.run(worker("spend-and-flush", home.path()), &moved).status.success());
    assert!(records_under(&home.path().join(".runcycles")).is_empty());
    let charged =
        sql(&format!("{}?dbname=other", server.url()), "SELECT sum(amount) FROM cycles.history");
    assert_eq!(charged, ["14"]);
}
