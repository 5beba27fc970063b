//! The workspaces as read-only WASI preopens, each under its real path.
//!
//! wasmtime-wasi has no hook for single files, so every function that takes a path or lists a
//! folder is replaced here by one that goes through the call's `View`. The functions that would
//! change something need no guard: they refuse a read-only descriptor before looking at the path.

use std::fs::File;
use std::path::Path;

use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::filesystem::{self, Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode, HostDescriptor,
    HostDirectoryEntryStream, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{FsError, FsResult};
use wasmtime_wasi::{FsPerms, OpenMode};

use crate::policy::Access::Read;
use crate::runtime::Guest;
use crate::workspace::{self, Code, Kind, Place};

/// The version that wasmtime-wasi defines. If they differed, guests would get no preopens.
const VERSION: &str = "0.2.12";

type Context<'a> = StoreContextMut<'a, Guest>;
type Handle = Resource<Descriptor>;

pub(super) fn guard(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    let mut preopens = linker.instance(&format!("wasi:filesystem/preopens@{VERSION}"))?;
    preopens.func_wrap("get-directories", |mut store: Context<'_>, ()| Ok((store.data_mut().preopens()?,)))?;
    let mut types = linker.instance(&format!("wasi:filesystem/types@{VERSION}"))?;
    types.func_wrap(
        "[method]descriptor.open-at",
        |mut store: Context<'_>,
         (at, flags, path, open, wanted): (Handle, PathFlags, String, OpenFlags, DescriptorFlags)| {
            settle(store.data_mut().open_at(&at, flags, &path, open, wanted))
        },
    )?;
    types.func_wrap_async(
        "[method]descriptor.stat-at",
        |mut store: Context<'_>, (at, flags, path): (Handle, PathFlags, String)| {
            Box::new(async move {
                let stat = async |guest: &mut Guest, folder, name| {
                    guest.filesystem().stat_at(folder, PathFlags::empty(), name).await
                };
                settle(store.data_mut().in_parent(&at, flags, &path, stat).await)
            })
        },
    )?;
    types.func_wrap_async(
        "[method]descriptor.metadata-hash-at",
        |mut store: Context<'_>, (at, flags, path): (Handle, PathFlags, String)| {
            Box::new(async move {
                let hash = async |guest: &mut Guest, folder, name| {
                    guest.filesystem().metadata_hash_at(folder, PathFlags::empty(), name).await
                };
                settle(store.data_mut().in_parent(&at, flags, &path, hash).await)
            })
        },
    )?;
    types.func_wrap_async(
        "[method]descriptor.readlink-at",
        |mut store: Context<'_>, (at, path): (Handle, String)| {
            Box::new(async move {
                let read = async |guest: &mut Guest, folder, name| guest.filesystem().readlink_at(folder, name).await;
                settle(store.data_mut().in_parent(&at, PathFlags::empty(), &path, read).await)
            })
        },
    )?;
    types.func_wrap_async("[method]descriptor.read-directory", |mut store: Context<'_>, (folder,): (Handle,)| {
        Box::new(async move { settle(store.data_mut().read_directory(folder).await) })
    })?;
    types.func_wrap_async(
        "[method]directory-entry-stream.read-directory-entry",
        |mut store: Context<'_>, (stream,): (Resource<DirectoryEntryStream>,)| {
            Box::new(async move { settle(store.data_mut().next_entry(stream.rep()).await) })
        },
    )?;
    linker.allow_shadowing(false);
    Ok(())
}

/// Tells an error that the guest handles from a trap.
fn settle<T>(result: FsResult<T>) -> wasmtime::Result<(Result<T, ErrorCode>,)> {
    match result {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?),)),
    }
}

fn refusal(error: workspace::Error) -> FsError {
    FsError::from(match error.code {
        Code::NotFound => ErrorCode::NoEntry,
        Code::Denied => ErrorCode::NotPermitted,
        Code::WrongKind => ErrorCode::NotDirectory,
        _ => ErrorCode::Io,
    })
}

impl Guest {
    fn preopens(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        let mut preopens = Vec::new();
        for workspace in self.scope.call.server.workspaces {
            let root = workspace.place("");
            if let Ok(folder) = self.scope.view(Read).and_then(|view| view.open_folder(&root)) {
                preopens.push((self.hold(root, folder, true)?, workspace.root.to_string_lossy().into()));
            }
        }
        Ok(preopens)
    }

    fn hold(
        &mut self,
        place: Place,
        file: File,
        is_folder: bool,
    ) -> Result<Handle, wasmtime::component::ResourceTableError> {
        let handle = self.table.push(match is_folder {
            true => Descriptor::Dir(filesystem::Dir::new(file, FsPerms::ReadOnly, OpenMode::READ, true)),
            false => Descriptor::File(filesystem::File::new(file, FsPerms::ReadOnly, OpenMode::READ, true)),
        })?;
        self.places.insert(handle.rep(), place);
        Ok(handle)
    }

    fn place(&self, handle: u32) -> FsResult<Place> {
        self.places.get(&handle).cloned().ok_or(ErrorCode::BadDescriptor.into())
    }

    /// The visible thing that `path` names from the folder `at`.
    fn find(&mut self, at: &Handle, flags: PathFlags, path: &str) -> FsResult<(Place, Kind)> {
        if Path::new(path).is_absolute() {
            return Err(ErrorCode::NotPermitted.into());
        }
        let path = self.place(at.rep())?.absolute().join(path);
        let found = self.scope.view(Read).and_then(|view| {
            let place = view.resolve(&path.to_string_lossy(), flags.contains(PathFlags::SYMLINK_FOLLOW))?;
            Ok((Kind::of(&view.metadata(&place)?), place))
        });
        found.inspect_err(|error| self.scope.note(error)).map(|(kind, place)| (place, kind)).map_err(refusal)
    }

    fn open_at(
        &mut self,
        at: &Handle,
        flags: PathFlags,
        path: &str,
        open: OpenFlags,
        wanted: DescriptorFlags,
    ) -> FsResult<Handle> {
        if open.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE) || wanted.contains(DescriptorFlags::WRITE) {
            return Err(ErrorCode::ReadOnly.into());
        }
        let (place, kind) = self.find(at, flags, path)?;
        let view = self.scope.view(Read).map_err(refusal)?;
        let file = match kind {
            Kind::Folder => view.open_folder(&place),
            _ if open.contains(OpenFlags::DIRECTORY) => return Err(ErrorCode::NotDirectory.into()),
            Kind::File => view.open_place(&place).map(|(file, _)| file),
            Kind::Symlink => return Err(ErrorCode::Loop.into()),
            Kind::Other => return Err(ErrorCode::Unsupported.into()),
        };
        Ok(self.hold(place, file.map_err(refusal)?, kind == Kind::Folder)?)
    }

    /// Lets wasmtime-wasi answer about one name in an open folder, once that name is judged.
    async fn in_parent<T>(
        &mut self,
        at: &Handle,
        flags: PathFlags,
        path: &str,
        ask: impl AsyncFnOnce(&mut Self, Handle, String) -> FsResult<T>,
    ) -> FsResult<T> {
        let (place, _) = self.find(at, flags, path)?;
        let (parent, name) = place.parent().map_or((place.clone(), "."), |parent| (parent, place.split().1));
        let folder = self.scope.view(Read).and_then(|view| view.open_folder(&parent)).map_err(refusal)?;
        let folder = self.hold(parent, folder, true)?;
        let answer = ask(self, Resource::new_borrow(folder.rep()), name.into()).await;
        self.table.delete(folder)?;
        answer
    }

    async fn read_directory(&mut self, folder: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        let place = self.place(folder.rep())?;
        let stream = self.filesystem().read_directory(folder).await?;
        self.places.insert(stream.rep(), place);
        Ok(stream)
    }

    async fn next_entry(&mut self, stream: u32) -> FsResult<Option<DirectoryEntry>> {
        let folder = self.place(stream)?;
        while let Some(entry) = self.filesystem().read_directory_entry(Resource::new_borrow(stream)).await? {
            let kind = match entry.type_ {
                DescriptorType::Directory => Kind::Folder,
                DescriptorType::RegularFile => Kind::File,
                _ => Kind::Other,
            };
            if self.scope.view(Read).and_then(|view| view.shows(&folder.join(&entry.name), kind)).map_err(refusal)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
