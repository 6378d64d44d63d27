//! A PostgreSQL server that one test starts, crashes and stops.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use super::free_port;
use crate::{PATIENCE, ms};

/// A server in a temporary folder, on loopback. The user `postgres` needs no password, and others do.
#[derive(Debug)]
pub struct Server {
    pub port: u16,
    dir: tempfile::TempDir,
}

/// A child process, which is killed when this is dropped.
#[derive(Debug)]
pub struct Bouncer(Child);

impl Drop for Bouncer {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

impl Server {
    /// PostgreSQL refuses to run as root.
    const NOBODY: u32 = 65_534;

    /// `files` go into its data folder, and `settings` into its configuration.
    pub fn start(files: &[(&str, &str)], settings: &str) -> Self {
        let server = Self { port: free_port(), dir: tempfile::tempdir().unwrap() };
        server.hand_over(server.dir.path());
        server.run(
            "initdb",
            &["-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"],
        );
        let settings = format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = 32MB\n{settings}",
            server.port
        );
        let access =
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256";
        for (name, text) in
            [("postgresql.conf", &*settings), ("pg_hba.conf", access)].iter().chain(files)
        {
            server.write(&format!("data/{name}"), text);
        }
        server.resume();
        server
    }

    fn is_root() -> bool {
        std::os::unix::fs::MetadataExt::uid(&tempfile::tempfile().unwrap().metadata().unwrap()) == 0
    }

    fn hand_over(&self, path: &Path) {
        let owner = Self::is_root().then_some(Self::NOBODY);
        std::os::unix::fs::chown(self.dir.path().join(path), owner, owner).unwrap();
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .unwrap();
        self.hand_over(&path);
    }

    fn command(&self, program: PathBuf) -> Command {
        use std::os::unix::process::CommandExt;
        let mut command = Command::new(program);
        if Self::is_root() {
            command.uid(Self::NOBODY).gid(Self::NOBODY);
        }
        command.current_dir(self.dir.path()).env_clear().stdin(Stdio::null());
        command
    }

    fn tool(&self, name: &str) -> Command {
        let folder =
            std::env::var_os("CYCLES_POSTGRES_BIN").expect("CYCLES_POSTGRES_BIN is not set");
        self.command(Path::new(&folder).join(name))
    }

    fn run(&self, name: &str, arguments: &[&str]) {
        let output = self.tool(name).args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            String::from_utf8_lossy(&output.stderr),
            self.log()
        );
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "-D", "data", "-l", "log"]);
    }

    /// Stops it with no checkpoint, so that it has to recover from its log.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "-D", "data", "-m", "immediate"]);
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Puts PgBouncer before it, in transaction mode with two connections. Gives its URL.
    pub fn behind_bouncer(&self) -> (Bouncer, String) {
        self.behind_bouncer_with("")
    }

    /// With more `settings`, whose paths start from the directory that has `data`.
    pub fn behind_bouncer_with(&self, settings: &str) -> (Bouncer, String) {
        let port = free_port();
        self.write(
            "bouncer.ini",
            &format!(
                "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
                 listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
                 default_pool_size = 2\nserver_round_robin = 1\nserver_reset_query_always = 1\n{settings}",
                self.port
            ),
        );
        let program = std::env::var_os("CYCLES_PGBOUNCER").expect("CYCLES_PGBOUNCER is not set");
        let bouncer =
            Bouncer(self.command(program.into()).args(["-q", "bouncer.ini"]).spawn().unwrap());
        let began = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(began.elapsed() < PATIENCE, "PgBouncer did not start");
            std::thread::sleep(ms(5));
        }
        (bouncer, format!("postgres://postgres@127.0.0.1:{port}/postgres"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.tool("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]).output());
    }
}
