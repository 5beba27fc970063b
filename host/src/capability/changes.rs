//! `changes`: handing over a change set.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::component::Resource;

use super::bindings::wit::changes as wit;
use super::checkpoints::touched;
use super::{Reply, reply};
use crate::approval::{self, Kind, Shown};
use crate::policy::Access;
use crate::runtime::Guest;
use crate::tasks::Holds;
use crate::workspace::change::{self, Change, Expect, Request, Source, Step, Turn};
use crate::workspace::checkpoint::{Header, Store};
use crate::workspace::{self, Code, Error, Workspace};

/// How long a call keeps its turn after a conflict. Without that, many edits to one file would
/// each be redone many times.
const SECOND_CHANCE: Duration = Duration::from_secs(1);

#[allow(unreachable_pub, reason = "the bindings re-export it")]
pub struct Draft {
    file: File,
    size: u64,
}

enum Consent {
    NotNeeded,
    /// Exactly these steps, once the user has seen any.
    For(Option<Vec<Step>>),
}

/// What one call holds between its change sets.
#[derive(Default)]
pub(crate) struct Writing {
    turn: Option<Arc<Mutex<Option<Turn>>>>,
    /// The bytes of all its drafts.
    drafted: u64,
}

impl Writing {
    fn keep(&mut self, turn: Turn) {
        let expiring = Arc::downgrade(self.turn.insert(Arc::new(Mutex::new(Some(turn)))));
        tokio::spawn(async move {
            tokio::time::sleep(SECOND_CHANCE).await;
            expiring.upgrade().map(|kept| kept.lock().take())
        });
    }

    fn take(&mut self, workspace: &Workspace) -> Option<Turn> {
        self.turn.take()?.lock().take().filter(|turn| std::ptr::eq(turn.workspace, workspace))
    }
}

impl Guest {
    async fn land(
        &mut self,
        summary: &str,
        planned: workspace::Result<(&'static Workspace, Request)>,
    ) -> Reply<wit::Receipt> {
        let (workspace, request) = match planned {
            Ok(planned) => planned,
            Err(error) => return reply(Err(error), self),
        };
        let mut approved = None;
        // No turn is held while the user reads, so the change set is planned again afterwards.
        let landed = loop {
            if !self.scope.call.needs_approval(Kind::Write) {
                break self.attempt(summary, workspace, request, Consent::NotNeeded).await?.0;
            }
            let (landed, unapproved) =
                self.attempt(summary, workspace, request.clone(), Consent::For(approved)).await?;
            let Some((steps, shown)) = unapproved else { break landed };
            self.scope.slot = None;
            match self.scope.call.approval(Kind::Write, shown).await {
                Ok(()) => approved = Some(steps),
                Err(why) => break Err(Error::new(Code::Denied, why)),
            }
        };
        reply(
            landed.map(|change::Receipt { checkpoint, steps, notes }| wit::Receipt {
                checkpoint,
                paths: touched(workspace, steps),
                notes,
            }),
            self,
        )
    }

    /// Lands a change set. If it is not what was approved, returns what to show instead.
    async fn attempt(
        &mut self,
        summary: &str,
        workspace: &'static Workspace,
        request: Request,
        consent: Consent,
    ) -> wasmtime::Result<(workspace::Result<change::Receipt>, Option<(Vec<Step>, Shown)>)> {
        let mut turn = match self.scope.writing.take(workspace) {
            Some(turn) => turn,
            None => Turn::wait(workspace).await,
        };
        let (view, server, caller) = (self.scope.new_view(), self.scope.call.server, self.scope.call.caller.clone());
        let (header, plugin) = (Header::new(&caller.name, summary), self.scope.authority.granted.clone());
        // On its own thread it runs to the end, even if the call is cancelled.
        let commit = move || {
            let mut unapproved = None;
            let landed = change::commit(&mut turn, view, &header, request, |planned| {
                let holds =
                    Holds::now(server, &caller).map_err(|error| Error::new(Code::Other, format!("{error:#}")))?;
                if let Some(why) = planned.steps.iter().find_map(|step| holds.refusal(&workspace.root.join(&step.path)))
                {
                    return Err(Error::new(Code::Denied, format!("{why}.")));
                }
                if matches!(&consent, Consent::For(steps) if steps.as_deref() != Some(planned.steps)) {
                    unapproved = Some((planned.steps.to_vec(), approval::of_changes(&plugin.name, planned)?));
                    return Err(Error::new(Code::Denied, "It is not approved."));
                }
                Ok(())
            });
            let lost = landed.as_ref().is_err_and(|error| error.code == Code::Conflict);
            (landed, unapproved, lost.then_some(turn))
        };
        let (landed, unapproved, turn) = tokio::task::spawn_blocking(commit).await?;
        turn.into_iter().for_each(|turn| self.scope.writing.keep(turn));
        Ok((landed, unapproved))
    }

    fn change(&mut self, change: wit::Change) -> wasmtime::Result<Change> {
        let expectation = |expect| match expect {
            wit::Expect::Anything => Expect::Anything,
            wit::Expect::Nothing => Expect::Nothing,
            wit::Expect::Sha256(start) => Expect::Sha256(start),
        };
        let transfer = |wit::Transfer { source, target, overwrite }, keep_source| Change::Transfer {
            source,
            target,
            overwrite,
            keep_source,
        };
        Ok(match change {
            wit::Change::Write(wit::Write { path, body, expect, executable }) => {
                let body = match body {
                    wit::Body::Bytes(bytes) => Source::Bytes(bytes),
                    wit::Body::Draft(draft) => {
                        let Draft { file, size } = self.table.delete(draft)?;
                        Source::Part { file: Arc::new(file), offset: 0, size }
                    }
                };
                Change::Write { path, body, expect: expectation(expect), executable }
            }
            wit::Change::Move(paths) => transfer(paths, false),
            wit::Change::Copy(paths) => transfer(paths, true),
            wit::Change::Delete(wit::Delete { path, recursive, expect }) => {
                Change::Delete { path, recursive, expect: expectation(expect) }
            }
            wit::Change::MakeFolder(path) => Change::MakeFolder(path),
        })
    }

    fn drafts(&mut self) -> workspace::Result<&'static Store> {
        self.scope.view(Access::Write)?;
        Ok(&self.scope.call.server.workspaces[0].checkpoints)
    }
}

impl wit::Host for Guest {
    async fn commit(&mut self, summary: String, changes: Vec<wit::Change>) -> Reply<wit::Receipt> {
        let changes = changes.into_iter().map(|change| self.change(change)).collect::<wasmtime::Result<Vec<_>>>()?;
        let planned = self.scope.view(Access::Write).and_then(|view| {
            let first = changes.first().ok_or(Error::new(Code::Other, "The change set is empty."))?;
            Ok((first.place(view)?.workspace, Request::Changes(changes)))
        });
        self.land(&summary, planned).await
    }

    async fn rewind(&mut self, summary: String, ids: Vec<String>) -> Reply<wit::Receipt> {
        let workspaces = self.scope.call.server.workspaces;
        let planned = self.scope.view(Access::Write).and_then(|_| {
            let located = ids.iter().map(|id| Store::locate(workspaces, id)).collect::<workspace::Result<Vec<_>>>()?;
            match located.first() {
                Some(&(workspace, _)) if located.iter().all(|&(other, _)| std::ptr::eq(other, workspace)) => {
                    Ok((workspace, Request::Rewind(located.iter().map(|&(_, number)| number).collect())))
                }
                _ => Err(Error::new(Code::Other, "A rewind takes one or more checkpoints of one workspace.")),
            }
        });
        self.land(&summary, planned).await
    }
}

impl wit::HostDraft for Guest {
    fn create(&mut self) -> Reply<Resource<Draft>> {
        match self.drafts().and_then(Store::scratch) {
            Ok(file) => Ok(Ok(self.table.push(Draft { file, size: 0 })?)),
            Err(error) => reply(Err(error), self),
        }
    }

    fn append(&mut self, draft: Resource<Draft>, bytes: Vec<u8>) -> Reply<()> {
        self.scope.writing.drafted += bytes.len() as u64;
        let allowed = self.drafts().and_then(|store| store.check_size(self.scope.writing.drafted));
        let Draft { file, size } = self.table.get_mut(&draft)?;
        reply(
            allowed
                .and_then(|()| file.write_all(&bytes).map_err(|error| Error::io("The new content", error)))
                .map(|()| *size += bytes.len() as u64),
            self,
        )
    }

    fn drop(&mut self, draft: Resource<Draft>) -> wasmtime::Result<()> {
        Ok(self.table.delete(draft).map(drop)?)
    }
}
