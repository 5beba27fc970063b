//! Transactions on SQLite or PostgreSQL. What differs between the two is only here: locks, the
//! clock and connecting. Every call blocks.

mod postgres;
mod sqlite;

use anyhow::{Result, bail, ensure};

use self::postgres::Address;
use crate::settings::Home;

const VERSION: i64 = 1;
const SCHEMA: &str = include_str!("schema.sql");

#[derive(Clone, Debug)]
pub(super) enum Cell {
    Integer(i64),
    Text(String),
}

pub(super) struct Row(Vec<Cell>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Read,
    /// It is on disk when the transaction returns.
    Write,
}

/// How a `SELECT` locks its rows. SQLite has one writer at a time, and needs none of this.
#[derive(Clone, Copy)]
pub(super) enum Lock {
    None,
    /// Keeps them from ending, but not from being claimed.
    Depend,
    /// Passes over those that another transaction is changing.
    Claim,
    Change,
}

/// Transactions that take one of these go one at a time from there. The order is claims, rows, log.
#[derive(Clone, Copy)]
pub(super) enum Section {
    Claims = 1,
    /// So that numbers are given in the order of commits, and a reader's cursor passes no event.
    Log,
    Schema,
}

pub(super) trait Transaction {
    /// Parameters are `$1`, `$2` and so on.
    fn rows(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Row>>;
    fn lock_clause(&self, lock: Lock) -> &'static str;
    fn enter(&mut self, section: Section) -> Result<()>;
    /// By the database's clock.
    fn now_ms(&mut self) -> Result<i64>;
}

pub(super) enum Database {
    Embedded(sqlite::File),
    Shared(Box<postgres::Pool>),
}

impl Database {
    pub(super) fn new(home: &Home, url: &str) -> Result<Self> {
        Ok(match url {
            "" => Self::Embedded(sqlite::File::new(home.state.join("tasks/journal.sqlite"))),
            url => Self::Shared(Box::new(postgres::Pool::new(Address::parse(url)?))),
        })
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    /// No task was ever submitted, so there is nothing to open.
    pub(super) fn is_absent(&self) -> bool {
        matches!(self, Self::Embedded(file) if !file.exists())
    }

    /// Commits if `work` succeeds. It may be run again after a conflict.
    pub(super) fn transact<T>(
        &self,
        purpose: Purpose,
        work: impl FnMut(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Embedded(file) => file.transact(purpose, work),
            Self::Shared(pool) => pool.transact(purpose, work),
        }
    }
}

/// Makes the tables, unless `has_tables` finds them. Then it checks their version.
fn prepare(transaction: &mut dyn Transaction, has_tables: &str) -> Result<()> {
    transaction.enter(Section::Schema)?;
    if transaction.rows(has_tables, &[])?.is_empty() {
        SCHEMA.split_terminator(";\n").try_for_each(|statement| transaction.rows(statement, &[]).map(drop))?;
    }
    let Some(format) = transaction.rows("SELECT version FROM mitten_format", &[])?.pop() else {
        bail!("The task journal has no version.")
    };
    ensure!(format.integer(0) == VERSION, "A newer mitten wrote the task journal: upgrade this one.");
    Ok(())
}

impl Row {
    pub(super) fn integer(&self, column: usize) -> i64 {
        if let Cell::Integer(number) = self.0[column] { number } else { 0 }
    }

    pub(super) fn text(&self, column: usize) -> &str {
        if let Cell::Text(text) = &self.0[column] { text } else { "" }
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}
