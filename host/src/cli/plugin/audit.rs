//! `mitten plugin audit`. It reads components, and neither compiles nor runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use super::audit_policy::Policy;
use crate::cli::print;
use crate::files::{self, one_line};
use crate::install::{self, Fetched, Lock};
use crate::policy::{Grants, capability_of_import};
use crate::registry::{self, Catalogue, Description, Entry};
use crate::server::Server;
use crate::settings::strict;

#[derive(Args)]
pub(in crate::cli) struct Audit {
    /// An installed plugin's name, or a .wasm file. Default: every plugin.
    subject: Option<String>,
    /// Show what has changed since this older version: a name or a file.
    #[arg(long, value_name = "OLDER", requires = "subject")]
    since: Option<String>,
    /// Exit with 1 if a plugin breaks the rules in this file.
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub(super) struct Report {
    pub name: String,
    pub state: &'static str,
    sha256: String,
    pub signed_by: Option<String>,
    pub asked: Vec<String>,
    granted: Vec<String>,
    imported: Vec<String>,
    pub dangers: Vec<&'static str>,
    /// The hosts for which the settings give it a secret.
    secrets: Vec<String>,
    /// Each tool's description and schema.
    tools: BTreeMap<String, String>,
    /// It has more tools, which are known only by running it.
    has_dynamic_tools: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<String>>,
    violations: Vec<String>,
}

impl Audit {
    pub(super) async fn run(self, server: &'static Server) -> Result<ExitCode> {
        let (catalogue, lock) = (registry::without_running(server).await, Lock::load(&Lock::path(server.home))?);
        let survey = Survey { server, catalogue: &catalogue, grants: Grants::load(server.home)?, lock };
        let (mut reports, problems) = match &self.subject {
            Some(subject) => (vec![survey.find(subject).await?], Vec::new()),
            None => (catalogue.plugins.iter().map(|entry| survey.report(entry)).collect(), catalogue.problems.clone()),
        };
        if let Some(older) = &self.since {
            reports[0].changes = Some(reports[0].since(&survey.find(older).await?));
        }
        if let Some(path) = &self.policy {
            let read = || strict::parse::<Policy>(&files::text(&std::fs::read(path)?));
            let policy = read().with_context(|| path.display().to_string())?;
            for report in &mut reports {
                report.violations = policy.violations(report).with_context(|| path.display().to_string())?;
            }
        }
        match self.json {
            true => print(&format!("{:#}", serde_json::json!({ "plugins": reports, "problems": problems })))?,
            false => print(
                &reports.iter().map(Report::text).chain(problems.iter().cloned()).collect::<Vec<_>>().join("\n\n"),
            )?,
        }
        // A file that could not be judged has not passed.
        let failed = self.policy.is_some()
            && (!problems.is_empty() || reports.iter().any(|report| !report.violations.is_empty()));
        Ok(ExitCode::from(u8::from(failed)))
    }
}

/// What is installed, granted and pinned.
struct Survey<'a> {
    server: &'static Server,
    catalogue: &'a Catalogue,
    grants: Grants,
    lock: Lock,
}

impl Survey<'_> {
    async fn find(&self, subject: &str) -> Result<Report> {
        if let Some(entry) = self.catalogue.plugin(subject) {
            return Ok(self.report(entry));
        }
        let read = async {
            anyhow::ensure!(Path::new(subject).is_file(), "it is neither a plugin's name nor a file");
            let Fetched { wasm, manifest, stem, signature, .. } =
                install::fetch(self.server, subject, &|_, _| ()).await?;
            let signed_by =
                install::signer(&self.server.settings.trusted_keys, &wasm, signature.as_deref()).ok().flatten();
            let description = Description::validated(&wasm, manifest, &stem)?;
            let report =
                self.report(&*Entry::unloaded(self.server, &description, &files::sha256(&wasm), &wasm.into())?);
            Ok(Report { signed_by: signed_by.or(report.signed_by), ..report })
        };
        read.await.with_context(|| subject.to_owned())
    }

    fn report(&self, entry: &Entry) -> Report {
        let Self { server, catalogue, grants, lock } = self;
        let (manifest, sha256) = (&entry.plugin.manifest, &entry.plugin.sha256);
        let installed = catalogue.plugin(&manifest.name).filter(|installed| installed.plugin.sha256 == *sha256);
        let is_built_in = installed.is_some_and(|installed| installed.file.is_none());
        let terms = if is_built_in { Some(Default::default()) } else { grants.terms(manifest, sha256) };
        let describe = |tool: &Arc<crate::tools::Tool>| {
            (tool.name.clone(), format!("{} {}", tool.description(), serde_json::json!(tool.spec.input_schema)))
        };
        Report {
            name: manifest.name.clone(),
            state: installed.map_or("not installed", |installed| installed.state()),
            sha256: sha256.clone(),
            signed_by: lock.pin(entry).and_then(|pin| pin.signed_by.clone()),
            asked: manifest.asks().into_iter().map(|ask| ask.key).collect(),
            granted: terms.map(|terms| manifest.granted(&terms)).unwrap_or_default(),
            imported: entry.imports.clone(),
            dangers: manifest.dangers(),
            secrets: server.settings.secret_hosts(&manifest.name).map(String::from).collect(),
            tools: entry.tools.iter().map(describe).collect(),
            has_dynamic_tools: entry.is_dynamic,
            changes: None,
            violations: Vec::new(),
        }
    }
}

impl Report {
    fn since(&self, older: &Self) -> Vec<String> {
        let facts = |report: &Self| -> BTreeSet<_> {
            let (asks, imports) = (
                report.asked.iter().map(|it| ("asks", it.clone())),
                report.imported.iter().map(|it| ("imports", it.clone())),
            );
            let imports = imports.filter(|(_, import)| capability_of_import(import).is_some());
            asks.chain(imports)
                .chain(report.tools.iter().map(|(name, about)| ("tool", format!("{name}: {about}"))))
                .collect()
        };
        let (old, new) = (facts(older), facts(self));
        let line = |fact: &(&str, String)| {
            format!("{} {} {}", if new.contains(fact) { '+' } else { '-' }, fact.0, one_line(&fact.1, usize::MAX))
        };
        old.symmetric_difference(&new).map(line).collect()
    }

    fn text(&self) -> String {
        let signed = self.signed_by.as_ref().map(|key| format!(", signed by {key}")).unwrap_or_default();
        let mut rows: BTreeMap<&str, [Vec<&str>; 3]> = BTreeMap::new();
        for (column, keys) in [&self.asked, &self.granted].into_iter().enumerate() {
            keys.iter()
                .filter_map(|key| key.split_once(':'))
                .for_each(|(kind, detail)| rows.entry(kind).or_default()[column].push(detail));
        }
        for (kind, import) in
            self.imported.iter().filter_map(|import| Some((capability_of_import(import)?, import.split('@').next()?)))
        {
            rows.entry(kind).or_default()[2].push(import);
        }
        let cells = |(kind, columns): (&&str, &[Vec<&str>; 3])| {
            let [asked, granted, imported] = columns
                .each_ref()
                .map(|items| if items.is_empty() { "-".into() } else { one_line(&items.join(", "), 400) });
            [kind.to_string(), asked, granted, imported]
        };
        let table: Vec<_> = [["capability", "asked", "granted", "imported"].map(String::from)]
            .into_iter()
            .chain(rows.iter().map(cells))
            .collect();
        let [first, second, third] =
            [0, 1, 2].map(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        let mut text = format!("{} ({}, sha256:{:.16}{signed})", self.name, self.state, self.sha256);
        for [kind, asked, granted, imported] in table.iter().filter(|_| !rows.is_empty()) {
            let _ = write!(text, "\n  {kind:first$}  {asked:second$}  {granted:third$}  {imported}");
        }
        let more = if self.has_dynamic_tools { ", and others that depend on its settings" } else { "" };
        let _ = write!(text, "\n  tools: {}{more}", self.tools.keys().cloned().collect::<Vec<_>>().join(", "));
        text.extend(self.secrets.iter().map(|host| format!("\n  secret: for {host}")));
        text.extend(self.dangers.iter().map(|danger| format!("\n  danger: it {danger}")));
        text.extend(self.changes.iter().map(|changes| {
            if changes.is_empty() {
                "\n  no change in what it asks, imports or offers".into()
            } else {
                format!("\n  {}", changes.join("\n  "))
            }
        }));
        text.extend(self.violations.iter().map(|violation| format!("\n  VIOLATION: {violation}")));
        text
    }
}
