//! `workspace`: reading.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use wasmtime::component::Resource;

use super::bindings::wit::workspace as wit;
use super::{Reply, reply};
use crate::policy::Access::Read;
use crate::runtime::Guest;
use crate::workspace::{self, Code, Error, Kind, Place, hash_file, read_at};

pub(super) const MAX_READ: u32 = 16 << 20;
/// Hashing more than this moves to a thread that may block.
const INLINE_HASH: u64 = 1 << 20;

#[allow(unreachable_pub, reason = "the bindings re-export it")]
pub struct OpenFile {
    place: Place,
    file: Arc<File>,
    /// As it was when it was opened. Its size bounds every read, so a growing log holds still.
    pub(super) meta: Metadata,
}

impl OpenFile {
    fn open(guest: &mut Guest, path: &str) -> workspace::Result<Self> {
        let (place, file, meta) = guest.scope.view(Read)?.open(path)?;
        Ok(Self { place, file: Arc::new(file), meta })
    }

    fn read(&self, offset: u64, max: u32) -> workspace::Result<Vec<u8>> {
        if max > MAX_READ {
            return Err(Error::new(Code::TooLarge, format!("One read returns at most {MAX_READ} bytes.")));
        }
        let length = self.meta.len().saturating_sub(offset).min(max.into());
        read_at(&self.file, offset, length as usize).map_err(|error| self.place.error(error))
    }
}

impl wit::Host for Guest {
    fn roots(&mut self) -> wasmtime::Result<Vec<String>> {
        let workspaces =
            self.scope.call.server.workspaces.iter().filter(|_| self.scope.authority.workspace(Read).is_ok());
        Ok(workspaces.map(|workspace| workspace.root.to_string_lossy().into()).collect())
    }

    fn stat(&mut self, path: String) -> Reply<wit::Info> {
        reply(
            self.scope.view(Read).and_then(|view| {
                let place = view.resolve(&path, true)?;
                Ok(info(&place, &view.metadata(&place)?))
            }),
            self,
        )
    }

    fn entries(&mut self, path: String) -> Reply<Vec<wit::Entry>> {
        reply(
            self.scope.view(Read).and_then(|view| {
                let folder = view.resolve(&path, true)?;
                Ok(view
                    .entries(&folder)?
                    .into_iter()
                    .map(|(name, kind)| wit::Entry { name, kind: kind.into() })
                    .collect())
            }),
            self,
        )
    }

    fn open(&mut self, path: String) -> Reply<Resource<OpenFile>> {
        match OpenFile::open(self, &path) {
            Ok(file) => Ok(Ok(self.table.push(file)?)),
            Err(error) => reply(Err(error), self),
        }
    }

    fn read(&mut self, path: String, offset: u64, max: u32) -> Reply<Vec<u8>> {
        reply(OpenFile::open(self, &path).and_then(|file| file.read(offset, max)), self)
    }

    fn outer_ignores(&mut self, path: String) -> Reply<Vec<wit::OuterIgnore>> {
        let ignores = self.scope.view(Read).and_then(|view| Ok(view.resolve(&path, true)?.workspace.outer_ignores()));
        let ignores =
            ignores.map(|all| if self.scope.authority.narrowing.folders.is_empty() { all } else { Vec::new() });
        reply(
            ignores
                .map(|ignores| ignores.into_iter().map(|(prefix, bytes)| wit::OuterIgnore { prefix, bytes }).collect()),
            self,
        )
    }
}

impl wit::HostFile for Guest {
    fn info(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<wit::Info> {
        let OpenFile { place, meta, .. } = self.table.get(&file)?;
        Ok(info(place, meta))
    }

    fn read(&mut self, file: Resource<OpenFile>, offset: u64, max: u32) -> Reply<Vec<u8>> {
        reply(self.table.get(&file)?.read(offset, max), self)
    }

    async fn sha256(&mut self, file: Resource<OpenFile>) -> Reply<String> {
        let OpenFile { place, file, meta } = self.table.get(&file)?;
        let (place, file, size) = (place.clone(), file.clone(), meta.len());
        let hash = move || hash_file(&file, size).map_err(|error| place.error(error));
        reply(if size <= INLINE_HASH { hash() } else { tokio::task::spawn_blocking(hash).await? }, self)
    }

    fn drop(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<()> {
        Ok(self.table.delete(file).map(drop)?)
    }
}

fn info(place: &Place, meta: &Metadata) -> wit::Info {
    let modified = meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec());
    wit::Info { path: place.to_string(), kind: Kind::of(meta).into(), size: meta.len(), modified }
}

impl From<Kind> for wit::Kind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::File => Self::File,
            Kind::Folder => Self::Folder,
            Kind::Symlink => Self::Symlink,
            Kind::Other => Self::Other,
        }
    }
}

impl From<Error> for wit::Error {
    fn from(Error { code, message }: Error) -> Self {
        let code = match code {
            Code::NotFound => wit::ErrorCode::NotFound,
            Code::Denied => wit::ErrorCode::Denied,
            Code::Conflict => wit::ErrorCode::Conflict,
            Code::Exists => wit::ErrorCode::Exists,
            Code::WrongKind => wit::ErrorCode::WrongKind,
            Code::TooLarge => wit::ErrorCode::TooLarge,
            Code::Full | Code::Other => wit::ErrorCode::Other,
        };
        Self { code, message }
    }
}
