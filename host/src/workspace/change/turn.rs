//! The right to change a workspace, held by one change set at a time across all processes.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use tokio::sync::MutexGuard;

use crate::workspace::checkpoint::Ledger;
use crate::workspace::{Code, Error, Result, Workspace};

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Turn {
    pub workspace: &'static Workspace,
    // Declared first, so that the next in the queue finds them released.
    locks: Vec<File>,
    pub(super) ledger: MutexGuard<'static, Ledger>,
}

impl Turn {
    /// Waits for this process's earlier change sets.
    pub(crate) async fn wait(workspace: &'static Workspace) -> Self {
        Self { workspace, locks: Vec::new(), ledger: workspace.queue.lock().await }
    }

    /// Waits for other processes. The lock is on the folder itself, so it leaves no file behind and
    /// binds servers with different homes. Shared locks above it bind those on an enclosing folder.
    pub(super) fn lock(&mut self) -> Result<()> {
        if !self.locks.is_empty() {
            return Ok(());
        }
        let (root, deadline) = (&self.workspace.root, Instant::now() + PATIENCE);
        let mut locks = Vec::new();
        for folder in root.ancestors().collect::<Vec<_>>().into_iter().rev() {
            let attempt = if folder == root { File::try_lock } else { File::try_lock_shared };
            let take = || {
                let (file, mut pause) = (File::open(folder).map_err(TryLockError::Error)?, Duration::from_micros(100));
                while matches!(attempt(&file), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
                    std::thread::sleep(pause);
                    pause = (pause * 9 / 8).min(Duration::from_millis(5));
                }
                attempt(&file).map(|()| file)
            };
            match take() {
                Ok(file) => locks.push(file),
                Err(TryLockError::WouldBlock) => {
                    let message =
                        format!("Another process has kept {} locked for {PATIENCE:?}. Try again.", folder.display());
                    return Err(Error::new(Code::Other, message));
                }
                Err(TryLockError::Error(error)) if folder == root => return Err(Error::io(folder.display(), error)),
                // No server can be working in a folder above that we cannot even open.
                Err(TryLockError::Error(_)) => {}
            }
        }
        self.locks = locks;
        Ok(())
    }
}
