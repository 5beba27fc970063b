//! A journal that many machines share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Cell, Lock, Purpose, Row, Section, Transaction};
use crate::files;
use crate::network::{self, Target, tls};

const CONNECTIONS: usize = 4;
const CONNECT_TIME: Duration = Duration::from_secs(10);
const ANSWER_TIME: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 4;
/// Sets mitten's advisory locks apart from other programs'.
const LOCK_SPACE: i32 = 0x6d69_7474;
/// A machine that stalls loses its locks, and a commit is on disk whatever the server's default.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '20s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Address {
    config: Config,
    /// `sslrootcert`.
    authority: Option<PathBuf>,
}

pub(in crate::tasks) struct Pool {
    address: Address,
    places: Semaphore,
    idle: Mutex<Vec<Session>>,
}

struct Session {
    client: Client,
    _connection: AbortOnDropHandle<()>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("it did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
}

fn describe(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().into())
}

impl Address {
    /// No error quotes the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        ensure!(
            base.starts_with("postgres://") || base.starts_with("postgresql://"),
            "it must be empty, or a postgres:// URL"
        );
        let (mut mode, mut authority, mut rest) = (None, None, Vec::new());
        for pair in query.split('&') {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => {
                    authority =
                        Some(files::expand_home((*percent_encoding::percent_decode_str(path).decode_utf8()?).as_ref()));
                }
                _ => rest.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", rest.join("&")).parse()?;
        let is_local = match config.get_hosts() {
            [Host::Unix(_)] => true,
            [Host::Tcp(host)] => host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback()),
            _ => bail!("it must name one host"),
        };
        config.ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_local && authority.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => bail!("its sslmode is unknown"),
        });
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("mitten");
        Ok(Self { config, authority })
    }

    async fn connect(&self) -> Result<Session> {
        let port = self.config.get_ports().first().copied().unwrap_or(5432);
        match &self.config.get_hosts()[0] {
            Host::Unix(folder) => {
                self.begin(tokio::net::UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?, "").await
            }
            Host::Tcp(host) => {
                self.begin(network::connect_for_operator(&Target { host: host.clone(), port }).await?, host).await
            }
        }
    }

    async fn begin<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
        &self,
        stream: S,
        host: &str,
    ) -> Result<Session> {
        let trusted = match &self.authority {
            _ if self.config.get_ssl_mode() == SslMode::Disable => tls::Roots::empty(),
            Some(file) => tls::roots_in(file)?,
            None => tls::system_roots(),
        };
        let tls = MakeTlsConnect::<S>::make_tls_connect(&mut MakeRustlsConnect::new(tls::client(trusted)), host)?;
        let (client, connection) = self.config.connect_raw(stream, tls).await?;
        let session =
            Session { client, _connection: AbortOnDropHandle::new(tokio::spawn(async { _ = connection.await })) };
        session.client.batch_execute(SESSION).await?;
        Ok(session)
    }
}

impl Pool {
    pub(super) fn new(address: Address) -> Self {
        Self { address, places: Semaphore::new(CONNECTIONS), idle: Mutex::default() }
    }

    pub(super) fn transact<T>(
        &self,
        purpose: Purpose,
        mut work: impl FnMut(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        let _place = Handle::current().block_on(self.places.acquire())?;
        let mut attempts = 1..ATTEMPTS;
        loop {
            let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|session| !session.client.is_closed());
            let mut session = idle.map_or_else(|| self.open(), Ok)?;
            let error = match session.begin(purpose).and_then(|()| work(&mut session)) {
                Ok(value) => {
                    session.run("COMMIT").map_err(|error| {
                        anyhow!("The task database failed at the commit ({error}), so the call may or may not have been recorded. Look with task_status or task_list before repeating it.")
                    })?;
                    self.idle.lock().push(session);
                    return Ok(value);
                }
                Err(error) => error,
            };
            let is_lost = matches!(error.downcast_ref(), Some(Failure::Silent(_))) || session.run("ROLLBACK").is_err();
            self.idle.lock().extend((!is_lost).then_some(session));
            match error.downcast_ref() {
                None => return Err(error),
                // Nothing was committed, so it is safe to go again.
                Some(Failure::Postgres(cause))
                    if (is_lost || cause.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED))
                        && attempts.next().is_some() => {}
                Some(_) => {
                    bail!("The task database failed: {error}. Nothing was recorded. Try again when it is mended.")
                }
            }
        }
    }

    fn open(&self) -> Result<Session> {
        let open = || {
            let connected =
                Handle::current().block_on(async { tokio::time::timeout(CONNECT_TIME, self.address.connect()).await });
            let mut session = connected.map_err(Failure::Silent)??;
            session.begin(Purpose::Write)?;
            let has_tables = "SELECT tablename::text FROM pg_tables \
                WHERE tablename = 'mitten_format' AND schemaname = ANY (current_schemas(false))";
            super::prepare(&mut session, has_tables)?;
            session.run("COMMIT").map(|()| session)
        };
        open().map_err(|error| {
            anyhow!("The connection to the task database failed: {error:#}. Nothing was recorded. Try again when it is back, or check tasks.database.")
        })
    }
}

fn wait<T>(answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Failure> {
    Ok(Handle::current().block_on(async { tokio::time::timeout(ANSWER_TIME, answer).await })??)
}

impl Session {
    fn run(&self, sql: &str) -> Result<()> {
        Ok(wait(self.client.batch_execute(sql))?)
    }

    fn begin(&self, purpose: Purpose) -> Result<()> {
        self.run(match purpose {
            Purpose::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Purpose::Write => "BEGIN ISOLATION LEVEL READ COMMITTED",
        })
    }
}

impl Transaction for Session {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        let typed = parameters.iter().map(|cell| match cell {
            Cell::Integer(number) => (number as &(dyn ToSql + Sync), Type::INT8),
            Cell::Text(text) => (text as _, Type::TEXT),
        });
        let rows = wait(self.client.query_typed(sql, &typed.collect::<Vec<_>>()))?;
        let read = |row: &tokio_postgres::Row| {
            let cell = |at: usize| match *row.columns()[at].type_() {
                Type::INT8 => row.try_get(at).map(Cell::Integer),
                _ => row.try_get(at).map(Cell::Text),
            };
            (0..row.len()).map(cell).collect::<Result<_, _>>().map(Row)
        };
        Ok(rows.iter().map(read).collect::<Result<_, _>>().map_err(Failure::Postgres)?)
    }

    fn lock_clause(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::Depend => " FOR KEY SHARE",
            Lock::Claim => " FOR NO KEY UPDATE SKIP LOCKED",
            Lock::Change => " FOR UPDATE",
        }
    }

    fn enter(&mut self, section: Section) -> Result<()> {
        self.run(&format!("SELECT pg_advisory_xact_lock({LOCK_SPACE}, {})", section as i32))
    }

    fn now_ms(&mut self) -> Result<i64> {
        let now = self.rows("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint", &[])?;
        now.first().map(|row| row.integer(0)).context("The task database has no clock.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_elsewhere_is_reached_by_tls_unless_the_url_says_not_to() {
        let uses_tls = |rest: &str| {
            Address::parse(&format!("postgres://{rest}")).unwrap().config.get_ssl_mode() == SslMode::Require
        };
        assert!(
            ["db.test/a", "db.test/a?sslmode=prefer", "localhost/a?sslmode=verify-full&user=b"]
                .into_iter()
                .all(uses_tls)
        );
        assert!(
            !["localhost/a", "[::1]/a", "me@/a?host=/run/db", "db.test/a?sslmode=disable"].into_iter().any(uses_tls)
        );
        let error = Address::parse("postgres://me:secret@db.test:port/a").err().unwrap();
        assert!(!format!("{error:#}").contains("secret"));
    }
}
