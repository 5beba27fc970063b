//! `mitten task`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};

use super::print;
use crate::files::one_line;
use crate::server::Server;
use crate::tasks::State;
use crate::tasks::tools::for_operator;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the tasks of all workspaces, or of those named with --workspace.
    List {
        #[command(flatten)]
        which: Which,
        /// How many of the latest to show.
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
        #[arg(long)]
        json: bool,
    },
    /// Show a task's contract, state, evidence and history.
    Show {
        id: String,
        #[arg(long)]
        json: bool,
    },
    /// Show which tasks wait for which.
    Graph {
        #[command(flatten)]
        which: Which,
        /// For Graphviz.
        #[arg(long, conflicts_with = "json")]
        dot: bool,
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// Only tasks in these states.
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    #[arg(long)]
    project: Option<String>,
}

impl Command {
    pub(super) async fn run(self, server: &'static Server) -> Result<()> {
        let text = match self {
            Self::List { which, limit, json } => match which.tasks(server, limit).await? {
                tasks if json => format!("{:#}", Value::from(tasks)),
                tasks => {
                    lines(&tasks, |task| format!("{}  {}{}", text(&task["cwd"]), text(&task["title"]), remarks(task)))
                }
            },
            Self::Graph { which, dot, json } => match which.tasks(server, usize::MAX).await? {
                tasks if json => format!("{:#}", Value::from(tasks)),
                tasks if dot => graphviz(&tasks),
                tasks => lines(&tasks, |task| {
                    let needs: Vec<_> = items(&task["depends_on"]).map(text).collect();
                    let needs = if needs.is_empty() { String::new() } else { format!("  ← {}", needs.join(" ")) };
                    format!("{}{needs}{}", text(&task["title"]), remarks(task))
                }),
            },
            Self::Show { id, json } => match whole(server, &id).await? {
                task if json => format!("{task:#}"),
                task => outline(&task, 0),
            },
        };
        print(&text)
    }
}

impl Which {
    /// The latest, oldest first.
    async fn tasks(self, server: &'static Server, limit: usize) -> Result<Vec<Value>> {
        let (mut tasks, mut before) = (Vec::new(), Value::Null);
        while tasks.len() < limit {
            let arguments = json!({ "states": self.state, "project": self.project, "before": before, "limit": (limit - tasks.len()).min(1000) });
            let mut page = for_operator(server, "task_list", arguments).await?;
            tasks.extend(items(&page["tasks"]).cloned());
            before = page["next_before"].take();
            if before.is_null() {
                break;
            }
        }
        tasks.reverse();
        Ok(tasks)
    }
}

async fn whole(server: &'static Server, id: &str) -> Result<Value> {
    let mut task = for_operator(server, "task_contract", json!({ "id": id })).await?;
    let (mut paths, mut events, mut offset, mut after) = (Vec::new(), Vec::new(), json!(0), json!(0));
    while !offset.is_null() {
        let mut status = for_operator(server, "task_status", json!({ "id": id, "offset": offset })).await?;
        paths.extend(items(&status["changed_paths"]).cloned());
        offset = status.as_object_mut().and_then(|status| status.shift_remove("next_offset")).unwrap_or_default();
        status.as_object().into_iter().flatten().for_each(|(key, value)| task[key] = value.clone());
    }
    while !after.is_null() {
        let page = for_operator(server, "task_events", json!({ "id": id, "after": after, "limit": 1000 })).await?;
        events.extend(items(&page["events"]).cloned());
        after = if page["more"] == true { page["next_after"].clone() } else { Value::Null };
    }
    task.get_mut("changed_paths").into_iter().for_each(|shown| *shown = paths.clone().into());
    task["events"] = events.into();
    Ok(task)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    one_line(value.as_str().unwrap_or_default(), 200)
}

fn lines(tasks: &[Value], rest: impl Fn(&Value) -> String) -> String {
    let width = tasks.last().map_or(0, |last| text(&last["id"]).len());
    let line = |task: &Value| format!("{:width$}  {:11}  {}\n", text(&task["id"]), text(&task["state"]), rest(task));
    if tasks.is_empty() { "No tasks.".into() } else { tasks.iter().map(line).collect() }
}

fn remarks(task: &Value) -> String {
    let dead_end = &task["failed_dependency"];
    match task["state"].as_str() {
        Some("succeeded") => format!("  ({})", text(&task["basis"])),
        Some("running" | "verifying") => format!("  ({})", text(&task["worker_id"])),
        _ if !dead_end.is_null() => format!("  (blocked: {} is {})", text(&dead_end["id"]), text(&dead_end["state"])),
        _ => String::new(),
    }
}

fn graphviz(tasks: &[Value]) -> String {
    let mut dot = String::from("digraph tasks {\n");
    for task in tasks {
        let (id, title) = (text(&task["id"]), text(&task["title"]).replace('\\', "\\\\").replace('"', "\\\""));
        dot += &format!("  {id} [label=\"{id} {}\\n{title}\"];\n", text(&task["state"]));
        dot.extend(items(&task["depends_on"]).map(|needs| format!("  {} -> {id};\n", text(needs))));
    }
    dot + "}"
}

/// A key and its value on each line. What has several lines is indented below its key.
fn outline(value: &Value, depth: usize) -> String {
    let member = |(key, value): (&String, &Value)| {
        let body = match (key.as_str(), value) {
            ("events", _) if depth == 0 => {
                let line = |it: &Value| {
                    format!(
                        "{}  {} → {}  {}\n",
                        text(&it["time"]),
                        text(&it["kind"]),
                        text(&it["state"]),
                        text(&it["worker_id"])
                    )
                };
                items(value).map(line).collect()
            }
            _ => outline(value, depth + 1),
        };
        match body.trim_end() {
            body if value.is_object() || body.contains('\n') => format!("{key}:\n  {}\n", body.replace('\n', "\n  ")),
            body => format!("{key}: {body}\n"),
        }
    };
    match value {
        Value::Object(members) => members.iter().map(member).collect(),
        Value::Array(items) => items.iter().map(|item| format!("{}\n", outline(item, depth + 1).trim_end())).collect(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
