//! The embedded journal, which all of one user's servers share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql};

use super::{Cell, Lock, Purpose, Row, Section, Transaction};
use crate::files;

const MAX_IDLE: usize = 4;
/// With the pauses below, about 30 s.
const MAX_RETRIES: i32 = 15_000;

pub(in crate::tasks) struct File {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// This process's writers queue here, as SQLite can only poll.
    writing: Mutex<()>,
}

impl File {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default(), writing: Mutex::default() }
    }

    pub(super) fn exists(&self) -> bool {
        !self.path.metadata().is_err_and(|error| files::is_absent(&error))
    }

    pub(super) fn transact<T>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        let _turn = (purpose == Purpose::Write).then(|| self.writing.lock());
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(|| self.open(), Ok).map_err(|error| self.explain(error))?;
        let outcome = within(&mut connection, purpose, work);
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE && connection.is_autocommit() {
            idle.push(connection);
        }
        outcome.map_err(|error| self.explain(error))
    }

    fn open(&self) -> Result<Connection> {
        self.path.parent().map(files::make_private_folder).transpose()?;
        // Two that switch a new file to a write-ahead log at once would both fail.
        let opening = std::fs::File::create(self.path.with_extension("lock"))?;
        opening.lock()?;
        let mut connection = Connection::open(&self.path)?;
        connection.busy_handler(Some(|retries: i32| {
            std::thread::sleep(Duration::from_micros(100) * (retries.clamp(1, 20) as u32));
            retries < MAX_RETRIES
        }))?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        connection.set_prepared_statement_cache_capacity(64);
        let has_tables = "SELECT 1 FROM sqlite_schema WHERE name = 'mitten_format'";
        let purpose = if connection.rows(has_tables, &[])?.is_empty() { Purpose::Write } else { Purpose::Read };
        within(&mut connection, purpose, |transaction| super::prepare(transaction, has_tables))?;
        opening.unlock()?;
        Ok(connection)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let is_full = match (error.downcast_ref::<rusqlite::Error>(), error.downcast_ref::<std::io::Error>()) {
            (Some(error), _) => error.sqlite_error_code() == Some(ErrorCode::DiskFull),
            (_, Some(error)) => error.kind() == std::io::ErrorKind::StorageFull,
            _ => return error,
        };
        let remedy = if is_full { "Free some space" } else { "Check the disk's free space and that file" };
        anyhow!(
            "The task journal {} failed: {error}. Nothing was recorded. {remedy}, then try again.",
            self.path.display()
        )
    }
}

fn within<T>(
    connection: &mut Connection,
    purpose: Purpose,
    work: impl FnOnce(&mut dyn Transaction) -> Result<T>,
) -> Result<T> {
    connection.rows(if purpose == Purpose::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[])?;
    let outcome = work(connection).and_then(|value| connection.rows("COMMIT", &[]).map(|_| value));
    if !connection.is_autocommit() {
        let _ = connection.rows("ROLLBACK", &[]);
    }
    outcome
}

impl Transaction for Connection {
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>> {
        let mut statement = self.prepare_cached(&sql.replace('$', "?"))?;
        let columns = statement.column_count();
        let cell = |value: ValueRef<'_>| value.as_str().map_or_else(|_| value.as_i64().unwrap_or(0).into(), Cell::from);
        let read = |row: &rusqlite::Row<'_>| Ok(Row((0..columns).map(|at| cell(row.get_ref_unwrap(at))).collect()));
        Ok(statement.query_map(rusqlite::params_from_iter(parameters), read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn lock_clause(&self, _: Lock) -> &'static str {
        ""
    }

    fn enter(&mut self, _: Section) -> Result<()> {
        Ok(())
    }

    fn now_ms(&mut self) -> Result<i64> {
        Ok(files::now_ms().cast_signed())
    }
}

impl ToSql for Cell {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
        }
    }
}
