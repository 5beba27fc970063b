//! `checkpoints`: reading the record of past change sets.

use std::cmp::Reverse;

use super::bindings::wit::checkpoints as wit;
use super::bindings::wit::workspace::Kind;
use super::{Reply, reply};
use crate::policy::Access::Read;
use crate::runtime::Guest;
use crate::workspace::change::{Node, Step};
use crate::workspace::checkpoint::{Record, Store};
use crate::workspace::{self, Workspace};

const MAX_CONTENT: u64 = 64 << 20;

impl Guest {
    fn record(&mut self, id: &str) -> workspace::Result<(&'static Workspace, Record)> {
        let server = self.scope.call.server;
        let view = self.scope.view(Read)?;
        let (workspace, number) = Store::locate(server.workspaces, id)?;
        Ok((workspace, Record::visible(view, workspace, number)?))
    }

    fn recent_checkpoints(&mut self, limit: usize) -> workspace::Result<Vec<wit::Checkpoint>> {
        self.scope.view(Read)?;
        let mut all = Vec::new();
        // A summary can name any file.
        if !self.scope.authority.narrowing.folders.is_empty() {
            return Ok(all);
        }
        for store in self.scope.call.server.workspaces.iter().map(|workspace| &workspace.checkpoints) {
            // Numbers give the order, whatever the clock did.
            let mut latest = u64::MAX;
            // Another server may drop one while we read.
            let headers =
                store.numbers()?.into_iter().rev().filter_map(|number| Some((number, store.header(number).ok()?)));
            for (number, header) in headers.take(limit) {
                let same_caller = header.caller == self.scope.call.caller.name;
                let this_server = same_caller && header.pid == std::process::id();
                let mine = this_server || same_caller && !is_running(header.pid);
                latest = latest.min(header.time_ms);
                all.push(wit::Checkpoint {
                    id: store.id(number),
                    summary: header.summary,
                    time: latest,
                    mine,
                    this_server,
                });
            }
        }
        all.sort_by_key(|checkpoint| Reverse(checkpoint.time));
        all.truncate(limit);
        Ok(all)
    }
}

impl wit::Host for Guest {
    fn recent(&mut self, limit: u32) -> Reply<Vec<wit::Checkpoint>> {
        reply(self.recent_checkpoints(limit as usize), self)
    }

    fn paths(&mut self, id: String) -> Reply<Vec<wit::Touched>> {
        reply(self.record(&id).map(|(workspace, record)| touched(workspace, record.steps)), self)
    }

    fn content(&mut self, id: String, sha256: String) -> Reply<Vec<u8>> {
        reply(self.record(&id).and_then(|(_, record)| record.content(&sha256, MAX_CONTENT)), self)
    }
}

pub(super) fn touched(workspace: &'static Workspace, steps: Vec<Step>) -> Vec<wit::Touched> {
    let version = |node| match node {
        Node::File { sha256, size, .. } => wit::Version { kind: Kind::File, sha256, size },
        Node::Folder { .. } => wit::Version { kind: Kind::Folder, sha256: String::new(), size: 0 },
        Node::Symlink { .. } => wit::Version { kind: Kind::Symlink, sha256: String::new(), size: 0 },
    };
    let touched = |Step { path, before, after }| wit::Touched {
        path: workspace.place(path).to_string(),
        before: before.map(version),
        after: after.map(version),
    };
    steps.into_iter().map(touched).collect()
}

fn is_running(pid: u32) -> bool {
    rustix::process::Pid::from_raw(pid.cast_signed()).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}
