//! Tasks and their events in SQL, the same for both databases. One value is one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::contract::Contract;
use super::database::{Cell, Lock, Row, Section, Transaction};
use super::sites::Sites;
use super::task::{self, Action, Event, Id, Progress, State, Task};
use crate::files;
use crate::workspace::snapshot::Folder;

const TASK: &str = "SELECT id, state, waiting, contract, progress FROM mitten_tasks";
/// Spelled as in the index `mitten_ready`.
const READY: &str = "state IN ('queued', 'repairing') AND waiting = 0";
const HELD: &str = "state IN ('running', 'verifying')";

pub(super) struct Journal<'a> {
    pub sql: &'a mut dyn Transaction,
    /// Tasks elsewhere do not exist for this caller, except that they hold their keys.
    pub sites: &'a Sites,
    pub now_ms: i64,
    pub lease_ms: i64,
}

#[derive(Default)]
pub(super) struct Filter {
    pub project: Option<String>,
    /// A folder's name, for the tasks at or below it.
    pub folder: Option<String>,
}

/// An event, as it is read back.
#[derive(serde::Serialize)]
pub(super) struct Recorded {
    pub seq: i64,
    id: Id,
    kind: String,
    pub state: State,
    time: String,
    #[serde(flatten)]
    detail: Value,
}

/// A statement that is being put together. Values go in only as parameters.
struct Query(String, Vec<Cell>);

impl Query {
    fn new(start: impl Into<String>) -> Self {
        Self(start.into(), Vec::new())
    }

    /// Each `?` stands for the value.
    fn add(mut self, sql: &str, value: Option<impl Into<Cell>>) -> Self {
        if let Some(value) = value {
            self.1.push(value.into());
            self.0 += &sql.replace('?', &format!("${}", self.1.len()));
        }
        self
    }

    fn then(self, sql: &str) -> Self {
        Self(self.0 + sql, self.1)
    }

    fn visible(self, sites: &Sites) -> Self {
        let or_below = |query: Self, prefix| query.add(" OR substr(folder, 1, length(?)) = ?", Some(prefix));
        sites.prefixes().into_iter().fold(self.then(" AND (1 = 0"), or_below).then(")")
    }

    fn matching(self, sites: &Sites, Filter { project, folder }: &Filter) -> Self {
        self.visible(sites)
            .add(" AND project = ?", project.as_deref())
            .add(" AND substr(folder, 1, length(?)) = ?", folder.as_deref())
    }
}

fn state(text: &str) -> Result<State> {
    serde_json::from_value(text.into()).context("The task journal is damaged")
}

fn read_task(row: &Row) -> Result<Task> {
    let (id, waiting) = (Id(row.integer(0)), row.integer(2));
    let damaged = || format!("The journal's record of {id} is damaged");
    let contract = serde_json::from_str(row.text(3)).with_context(damaged)?;
    let progress = serde_json::from_str(row.text(4)).with_context(damaged)?;
    Ok(Task { id, state: state(row.text(1))?, waiting, contract, progress })
}

impl Journal<'_> {
    fn rows(&mut self, Query(sql, values): Query) -> Result<Vec<Row>> {
        self.sql.rows(&sql, &values)
    }

    fn tasks(&mut self, query: Query, lock: Lock) -> Result<Vec<Task>> {
        let query = query.then(self.sql.lock_clause(lock));
        self.rows(query)?.iter().map(read_task).collect()
    }

    pub(super) fn get(&mut self, id: Id, lock: Lock) -> Result<Task> {
        let query = Query::new(TASK).add(" WHERE id = ?", Some(id.0)).visible(self.sites);
        self.tasks(query, lock)?.pop().ok_or_else(|| anyhow!(task::unknown(&id.to_string())))
    }

    /// Every task that holds its key, visible or not.
    pub(super) fn held(&mut self) -> Result<Vec<Task>> {
        self.tasks(Query::new(format!("{TASK} WHERE {HELD}")), Lock::None)
    }

    pub(super) fn paused(&mut self) -> Result<Vec<Task>> {
        self.tasks(Query::new(format!("{TASK} WHERE paused = 1")).visible(self.sites), Lock::Claim)
    }

    /// The first in order whose dependencies have succeeded. With `Lock::Claim`, its key is free too.
    pub(super) fn first_ready(&mut self, filter: &Filter, lock: Lock) -> Result<Option<Task>> {
        let mut query = Query::new(format!("{TASK} WHERE {READY}")).matching(self.sites, filter);
        if matches!(lock, Lock::Claim) {
            query = query.then(&format!(
                " AND NOT EXISTS (SELECT 1 FROM mitten_tasks held WHERE held.{HELD} AND (
                    substr(held.lease_key, 1, length(mitten_tasks.lease_key)) = mitten_tasks.lease_key OR
                    substr(mitten_tasks.lease_key, 1, length(held.lease_key)) = held.lease_key))"
            ));
        }
        Ok(self.tasks(query.then(" ORDER BY priority DESC, id LIMIT 1"), lock)?.pop())
    }

    /// Newest first.
    pub(super) fn list(
        &mut self,
        filter: &Filter,
        states: &[State],
        before: Option<Id>,
        limit: i64,
    ) -> Result<Vec<Task>> {
        let states: Vec<_> = states.iter().map(|state| format!("'{state}'")).collect();
        let states = if states.is_empty() { "1 = 1".into() } else { format!("state IN ({})", states.join(", ")) };
        let query = Query::new(format!("{TASK} WHERE {states}")).matching(self.sites, filter);
        self.tasks(
            query.add(" AND id < ?", before.map(|id| id.0)).add(" ORDER BY id DESC LIMIT ?", Some(limit)),
            Lock::None,
        )
    }

    pub(super) fn counts(&mut self, filter: &Filter, with_final: bool) -> Result<BTreeMap<State, i64>> {
        let which = if with_final {
            "1 = 1"
        } else {
            "state IN ('queued', 'running', 'verifying', 'repairing', 'interrupted')"
        };
        let query =
            Query::new(format!("SELECT state, count(*) FROM mitten_tasks WHERE {which}")).matching(self.sites, filter);
        self.rows(query.then(" GROUP BY state"))?.iter().map(|row| Ok((state(row.text(0))?, row.integer(1)))).collect()
    }

    /// For each queued task, or only one: its dependencies that have not succeeded, in the order of the tasks.
    pub(super) fn unmet(&mut self, only: Option<Id>) -> Result<Vec<(Id, Id, State)>> {
        let query = Query::new(
            "SELECT task, needs, needed.state FROM mitten_tasks blocked
             JOIN mitten_dependencies ON task = blocked.id JOIN mitten_tasks needed ON needed.id = needs
             WHERE blocked.state = 'queued' AND blocked.waiting > 0 AND needed.state <> 'succeeded'",
        );
        let rows = self.rows(query.add(" AND blocked.id = ?", only.map(|id| id.0)).then(" ORDER BY task, needs"))?;
        rows.iter().map(|row| Ok((Id(row.integer(0)), Id(row.integer(1)), state(row.text(2))?))).collect()
    }

    pub(super) fn has_dead_ends(&mut self) -> Result<bool> {
        Ok(!self
            .sql
            .rows("SELECT id FROM mitten_tasks WHERE state IN ('failed', 'cancelled') LIMIT 1", &[])?
            .is_empty())
    }

    /// The new task, or the one that has its idempotency key.
    pub(super) fn insert(&mut self, contract: &Contract) -> Result<(Task, bool)> {
        let mut waiting = 0;
        for &id in &contract.depends_on {
            waiting += i64::from(self.get(id, Lock::Depend).context("depends_on")?.state != State::Succeeded);
        }
        self.sql.enter(Section::Log)?;
        if let Some(key) = contract.idempotency_key.as_deref() {
            let query = Query::new(TASK).add(" WHERE idempotency_key <> '' AND idempotency_key = ?", Some(key));
            if let Some(earlier) = self.tasks(query.visible(self.sites), Lock::None)?.pop() {
                return Ok((earlier, false));
            }
        }
        let progress = Progress { submitted_ms: self.now_ms, updated_ms: self.now_ms, ..Progress::default() };
        let inserted = self.sql.rows(
            "INSERT INTO mitten_tasks VALUES ((SELECT coalesce(max(id), 0) + 1 FROM mitten_tasks), 'queued', $1, $2, $3, $4, $5, $6, 0, $7, $8)
             RETURNING id",
            &[
                waiting.into(),
                contract.cwd.as_str().into(),
                contract.project.as_deref().unwrap_or_default().into(),
                contract.priority.into(),
                contract.key().into(),
                contract.idempotency_key.as_deref().unwrap_or_default().into(),
                serde_json::to_string(contract)?.into(),
                serde_json::to_string(&progress)?.into(),
            ],
        )?;
        let id = Id(inserted.first().context("The task was not recorded.")?.integer(0));
        for needs in &contract.depends_on {
            self.sql.rows("INSERT INTO mitten_dependencies VALUES ($1, $2)", &[needs.0.into(), id.0.into()])?;
        }
        let task = Task { id, state: State::Queued, waiting, contract: contract.clone(), progress };
        self.append(&task, Event { kind: "submitted", detail: serde_json::json!({ "title": contract.title() }) })?;
        Ok((task, true))
    }

    /// Changes a task that this transaction has locked, and records the event.
    pub(super) fn apply(&mut self, task: &mut Task, action: Action) -> Result<()> {
        let event = task.apply(action, self.now_ms, self.now_ms + self.lease_ms)?;
        let values = [
            task.id.0.into(),
            serde_json::to_string(&task.progress)?.into(),
            task.state.to_string().into(),
            i64::from(task.is_paused()).into(),
        ];
        self.sql.rows("UPDATE mitten_tasks SET progress = $2, state = $3, paused = $4 WHERE id = $1", &values)?;
        if task.state == State::Succeeded {
            // Rows are locked in rising order, here and everywhere, so no two transactions wait for each other.
            let dependents = format!(
                "SELECT id FROM mitten_tasks WHERE id IN (SELECT task FROM mitten_dependencies WHERE needs = $1) ORDER BY id{}",
                self.sql.lock_clause(Lock::Change)
            );
            self.sql.rows(
                &format!("UPDATE mitten_tasks SET waiting = waiting - 1 WHERE id IN ({dependents})"),
                &values[..1],
            )?;
        }
        event.map_or(Ok(()), |event| self.append(task, event))
    }

    fn append(&mut self, task: &Task, Event { kind, detail }: Event) -> Result<()> {
        self.sql.enter(Section::Log)?;
        self.sql.rows(
            "INSERT INTO mitten_events VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM mitten_events), $1, $2, $3, $4, $5)",
            &[task.id.0.into(), self.now_ms.into(), kind.into(), task.state.to_string().into(), detail.to_string().into()],
        )?;
        Ok(())
    }

    /// Oldest first.
    pub(super) fn events(&mut self, id: Option<Id>, after: i64, limit: i64) -> Result<Vec<Recorded>> {
        let query = Query::new("SELECT seq, task, time_ms, kind, state, detail FROM mitten_events")
            .add(" WHERE seq > ?", Some(after))
            .add(" AND task = ?", id.map(|id| id.0))
            .then(" AND EXISTS (SELECT 1 FROM mitten_tasks WHERE id = task")
            .visible(self.sites)
            .add(") ORDER BY seq LIMIT ?", Some(limit));
        let read = |row: &Row| {
            let (seq, id, time, kind) =
                (row.integer(0), Id(row.integer(1)), files::timestamp(row.integer(2)), row.text(3).into());
            Ok(Recorded { seq, id, kind, state: state(row.text(4))?, time, detail: serde_json::from_str(row.text(5))? })
        };
        self.rows(query)?.iter().map(read).collect()
    }

    pub(super) fn last_event(&mut self) -> Result<i64> {
        Ok(self
            .sql
            .rows("SELECT coalesce(max(seq), 0) FROM mitten_events", &[])?
            .first()
            .map_or(0, |row| row.integer(0)))
    }

    pub(super) fn text(&mut self, sha256: &str) -> Result<String> {
        let rows = self.sql.rows("SELECT body FROM mitten_texts WHERE sha256 = $1", &[sha256.into()])?;
        Ok(rows.first().context("The task journal is damaged: it lacks a stored tree.")?.text(0).into())
    }

    pub(super) fn folder(&mut self, sha256: &str) -> Result<Folder> {
        Ok(Folder::from_listing(&self.text(sha256)?)?)
    }

    /// Returns its name.
    pub(super) fn store_text(&mut self, text: String) -> Result<String> {
        let sha256 = files::sha256(text.as_bytes());
        self.sql.rows(
            "INSERT INTO mitten_texts VALUES ($1, $2) ON CONFLICT DO NOTHING",
            &[sha256.as_str().into(), text.into()],
        )?;
        Ok(sha256)
    }

    /// Stores the folders that are not there yet, a level at a time. One that is there has all below it there too.
    pub(super) fn store_tree(&mut self, top: &Arc<Folder>) -> Result<()> {
        const AT_ONCE: usize = 200;
        let mut level = BTreeMap::from([(top.sha256.as_str(), top)]);
        while !level.is_empty() {
            let mut below = BTreeMap::new();
            for batch in level.values().collect::<Vec<_>>().chunks(AT_ONCE) {
                let known = batch
                    .iter()
                    .fold(Query::new("SELECT sha256 FROM mitten_texts WHERE sha256 IN (''"), |query, it| {
                        query.add(", ?", Some(it.sha256.as_str()))
                    });
                let known = self.rows(known.then(")"))?;
                let mut insert = Query::new("INSERT INTO mitten_texts VALUES ");
                for folder in batch.iter().filter(|folder| known.iter().all(|row| row.text(0) != folder.sha256)) {
                    let opening = if insert.1.is_empty() { "(?" } else { ", (?" };
                    insert = insert.add(opening, Some(folder.sha256.as_str())).add(", ?)", Some(folder.listing()));
                    below.extend(
                        folder.entries().filter_map(|entry| Some((entry.sha256.as_str(), entry.folder.as_ref()?))),
                    );
                }
                if !insert.1.is_empty() {
                    self.rows(insert.then(" ON CONFLICT DO NOTHING"))?;
                }
            }
            level = below;
        }
        Ok(())
    }
}
