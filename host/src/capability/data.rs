//! `data`: a plugin's private files, in a folder for each set of workspaces.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;
use wasmtime::component::Resource;

use super::bindings::wit::data::{Host, HostStored, HostWriter};
use super::workspace::MAX_READ;
use crate::files;
use crate::runtime::Guest;

/// What a file takes on disk, however little it holds.
const LEAST_SIZE: u64 = 64 << 10;

#[allow(unreachable_pub, reason = "the bindings re-export it")]
pub struct Stored(File);

#[allow(unreachable_pub, reason = "the bindings re-export it")]
pub struct Writer {
    file: NamedTempFile,
    size: u64,
}

fn reply<T>(result: Result<T>) -> wasmtime::Result<Result<T, String>> {
    Ok(result.map_err(|error| format!("The plugin's data: {error:#}.")))
}

impl Guest {
    /// The plugin's folder, and its cap in bytes.
    fn data(&self) -> Result<(PathBuf, u64)> {
        let (authority, call) = (&self.scope.authority, &self.scope.call);
        let cap = authority.granted.data_mb().filter(|_| authority.mode.is_some());
        ensure!(cap.is_some(), "it has no grant to keep any");
        call.trail.used("data");
        Ok((call.server.home.cache.join("data").join(&authority.granted.name), u64::from(cap.unwrap_or(0)) << 20))
    }

    /// What a caller or a grant with less to see reads is kept apart.
    fn data_path(&self, name: &str) -> Result<PathBuf> {
        ensure!(name.len() <= 64 && files::is_plain(name, "_-"), "that is not a name");
        let can_read = self.scope.authority.workspace(crate::policy::Access::Read).is_ok();
        let roots: Vec<_> = self.scope.call.server.workspaces.iter().map(|workspace| &workspace.root).collect();
        let reach = files::sha256(&serde_json::to_vec(&(roots, can_read, &self.scope.authority.narrowing.folders))?);
        Ok(self.data()?.0.join(format!("{reach:.16}.{name}")))
    }

    fn save_data(&self, Writer { file, .. }: Writer, name: &str) -> Result<()> {
        let (folder, mut room) = self.data()?;
        file.persist(self.data_path(name)?)?;
        let described =
            fs::read_dir(folder)?.flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        let mut all: Vec<_> = described.collect();
        all.sort_by_key(|(meta, _)| std::cmp::Reverse(meta.modified().ok()));
        for (meta, path) in all {
            match room.checked_sub(meta.len().max(LEAST_SIZE)) {
                Some(left) => room = left,
                None => _ = fs::remove_file(path),
            }
        }
        Ok(())
    }
}

impl Host for Guest {}

impl HostStored for Guest {
    fn open(&mut self, name: String) -> wasmtime::Result<Option<Resource<Stored>>> {
        let file = self.data_path(&name).ok().and_then(|path| File::open(path).ok());
        Ok(file.map(|file| self.table.push(Stored(file))).transpose()?)
    }

    fn read(&mut self, stored: Resource<Stored>, max: u32) -> wasmtime::Result<Result<Vec<u8>, String>> {
        let (Stored(file), mut bytes) = (self.table.get(&stored)?, Vec::with_capacity(max.min(MAX_READ) as usize));
        reply(file.take(max.min(MAX_READ).into()).read_to_end(&mut bytes).map(|_| bytes).map_err(Into::into))
    }

    fn drop(&mut self, stored: Resource<Stored>) -> wasmtime::Result<()> {
        Ok(self.table.delete(stored).map(drop)?)
    }
}

impl HostWriter for Guest {
    fn create(&mut self) -> wasmtime::Result<Result<Resource<Writer>, String>> {
        let file = self.data().and_then(|(folder, _)| {
            Ok(files::make_private_folder(&folder).and_then(|()| NamedTempFile::new_in(folder))?)
        });
        reply(file.and_then(|file| Ok(self.table.push(Writer { file, size: 0 })?)))
    }

    fn append(&mut self, writer: Resource<Writer>, bytes: Vec<u8>) -> wasmtime::Result<Result<(), String>> {
        let (data, unsaved) = (self.data(), self.unsaved);
        let Writer { file, size } = self.table.get_mut(&writer)?;
        reply(data.and_then(|(_, cap)| {
            ensure!(unsaved + bytes.len() as u64 <= cap, "it would pass its limit of {} MB", cap >> 20);
            (*size, self.unsaved) = (*size + bytes.len() as u64, unsaved + bytes.len() as u64);
            Ok(file.write_all(&bytes)?)
        }))
    }

    fn save(&mut self, writer: Resource<Writer>, name: String) -> wasmtime::Result<Result<(), String>> {
        let writer = self.table.delete(writer)?;
        self.unsaved -= writer.size;
        reply(self.save_data(writer, &name))
    }

    fn drop(&mut self, writer: Resource<Writer>) -> wasmtime::Result<()> {
        self.unsaved -= self.table.delete(writer)?.size;
        Ok(())
    }
}
