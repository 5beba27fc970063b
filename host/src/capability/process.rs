//! `process`: running programs.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::Semaphore;

use super::bindings::wit::process::{Chunk, Command, Host, Phase, Size, Status, Until};
use crate::approval::{self, Kind, Shown};
use crate::command::{Owner, Process, Spec};
use crate::files::one_line;
use crate::runtime::Guest;
use crate::workspace::View;

const MAX_READ: u32 = 4 << 20;
const SIDES: std::ops::RangeInclusive<u16> = 2..=500;

/// Each waiting call holds an instance. Beyond these, a wait returns at once.
static WAITERS: Semaphore = Semaphore::const_new(96);

/// What a call has started. If the call does not end in good order, no one will learn the ids.
#[derive(Default)]
pub(crate) struct Started(Vec<Arc<Process>>);

impl Started {
    pub(crate) fn let_live(&mut self) {
        self.0.clear();
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.iter().for_each(|process| process.begin_stop("its call was cancelled"));
    }
}

type Reply<T> = wasmtime::Result<Result<T, String>>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    Ok(result.map_err(|error| format!("{}.", format!("{error:#}").trim_end_matches('.'))))
}

fn check(size: Size) -> Result<Size> {
    ensure!(
        SIDES.contains(&size.rows) && SIDES.contains(&size.columns),
        "A terminal has {} to {} rows and columns",
        SIDES.start(),
        SIDES.end()
    );
    Ok(size)
}

impl Guest {
    fn owner(&self, program: Option<&str>) -> Result<Owner> {
        let trail = &self.scope.call.trail;
        self.scope
            .authority
            .process(program)
            .inspect_err(|refusal| trail.denied(refusal))
            .map_err(|refusal| anyhow!(refusal))?;
        program.inspect(|program| trail.used(format!("process:{}", one_line(program, 60))));
        Ok((self.scope.call.caller.clone(), self.scope.authority.granted.name.clone()))
    }

    fn process(&self, id: &str) -> Result<Arc<Process>> {
        self.scope.call.server.commands.find(&self.owner(None)?, id)
    }

    async fn approve(&mut self, shown: impl FnOnce(&str) -> Shown) -> Result<()> {
        if !self.scope.call.needs_approval(Kind::Command) {
            return Ok(());
        }
        self.scope.slot = None;
        self.scope
            .call
            .approval(Kind::Command, shown(&self.scope.authority.granted.name))
            .await
            .map_err(|why| anyhow!(why))
    }

    async fn write_to(&mut self, id: &str, bytes: &[u8], close: bool) -> Result<()> {
        let process = self.process(id)?;
        // What is typed into a shell is a command too.
        if !bytes.is_empty() {
            let summary =
                |plugin: &str| format!("Let {plugin} type this into `{}`?", one_line(&process.status().label, 100));
            self.approve(|plugin| Shown {
                summary: summary(plugin),
                detail: approval::marked("input", &String::from_utf8_lossy(bytes)),
            })
            .await?;
        }
        process.write(bytes, close).await
    }

    async fn start_process(&mut self, command: Command) -> Result<String> {
        let (server, owner) = (self.scope.call.server, self.owner(Some(&command.program))?);
        command.terminal.map(check).transpose()?;
        if let Some((name, _)) = command.variables.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
            anyhow::bail!("`{}` cannot be the name of a variable", one_line(name, 60));
        }
        let mut view = View::new(server.workspaces);
        let folder =
            view.resolve(&command.folder, true).and_then(|place| view.open_folder(&place).map(|_| place.absolute()));
        let folder = folder.context("The working folder")?;
        self.approve(|plugin| approval::of_command(plugin, &command, &folder)).await?;
        ensure!(crate::files::real(&folder) == folder, "The working folder has become a link, so nothing was started");
        server.commands.listen_on(&self.scope.call);
        let process = server.commands.start(server, owner, Spec { folder, command })?;
        Ok(self.scope.started.0.push_mut(process).id.clone())
    }
}

impl Host for Guest {
    async fn start(&mut self, command: Command) -> Reply<String> {
        reply(self.start_process(command).await)
    }

    async fn wait(&mut self, id: String, until: Until) -> Reply<Status> {
        let process = match self.process(&id) {
            Ok(process) => process,
            Err(error) => return reply(Err(error)),
        };
        if let Ok(_waiting) = WAITERS.try_acquire() {
            // It uses no processor now, and stopping a process must not queue behind it.
            self.scope.slot = None;
            self.scope.call.server.commands.listen_on(&self.scope.call);
            process.wait(until).await;
        }
        let server = self.scope.call.server;
        if until.written_past.is_none() && !process.is_gone() && !matches!(process.status().phase, Phase::Queued) {
            server.commands.sandbox.inspect(server).await;
        }
        reply(Ok(Status { notes: process.new_notes(), ..process.status() }))
    }

    fn read(&mut self, id: String, offset: u64, max: u32) -> Reply<Chunk> {
        reply(self.process(&id).and_then(|process| process.read(offset, max.min(MAX_READ) as usize)))
    }

    fn set_bookmark(&mut self, id: String, offset: u64) -> Reply<()> {
        reply(self.process(&id).map(|process| process.set_bookmark(offset)))
    }

    async fn write(&mut self, id: String, bytes: Vec<u8>, close: bool) -> Reply<()> {
        reply(self.write_to(&id, &bytes, close).await)
    }

    fn resize(&mut self, id: String, size: Size) -> Reply<()> {
        reply(self.process(&id).and_then(|process| process.resize(check(size)?)))
    }

    async fn stop(&mut self, id: String) -> Reply<()> {
        let process = self.process(&id);
        reply(
            async { process?.stop("stopped").await.then_some(()).context("It was killed, but is stuck in the system") }
                .await,
        )
    }

    fn all(&mut self) -> Reply<Vec<Status>> {
        reply(
            self.owner(None).map(|owner| {
                self.scope.call.server.commands.all(&owner).iter().map(|process| process.status()).collect()
            }),
        )
    }
}
