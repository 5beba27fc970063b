//! Carries steps out: first all that can fail for lack of space, then the renames.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use super::node::{Access, Node, Sources, Step, is_folder, source};
use crate::files;
use crate::workspace::hidden::STAGED_PREFIX;
use crate::workspace::{Place, Result, Workspace};

/// Beyond this many files or folders, one flush of the file system is faster than one for each.
#[cfg(target_os = "linux")]
const SYNC_ONE_BY_ONE: usize = 32;

/// Steps whose new files are ready, under hidden names.
pub(super) struct Staged<'a> {
    workspace: &'static Workspace,
    steps: Vec<(&'a Step, Option<Place>)>,
}

pub(super) fn staged_prefix(tag: &str) -> String {
    format!("{STAGED_PREFIX}{tag}-")
}

pub(super) fn stage<'a>(
    workspace: &'static Workspace,
    tag: &str,
    steps: &'a [Step],
    sources: &Sources,
) -> Result<Staged<'a>> {
    let changing: HashSet<_> = steps.iter().map(|step| step.path.as_str()).collect();
    // A file that leaves one path and turns up at another is linked, not copied.
    let mut leaving: HashMap<_, Vec<_>> = HashMap::new();
    for step in steps {
        if let Some(Node::File { sha256, access, .. }) = &step.before {
            leaving.entry((sha256, access.mode)).or_default().push(workspace.place(&step.path));
        }
    }
    let (prefix, mut staged, mut written) = (staged_prefix(tag) + &files::random_id(), Vec::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let (place, Some(node @ (Node::File { .. } | Node::Symlink { .. }))) =
            (workspace.place(&step.path), &step.after)
        else {
            staged.push((step, None));
            continue;
        };
        // The nearest folder that is there throughout is on the target's file system.
        let lasting =
            std::iter::successors(place.parent(), Place::parent).find(|folder| !changing.contains(&*folder.path));
        let temporary = lasting.unwrap_or_else(|| workspace.place("")).join(&format!("{prefix}-{index}"));
        let failed = |error| place.error(error);
        let (folder, name) = (temporary.open_parent().map_err(failed)?, temporary.split().1);
        match node {
            Node::File { sha256, size, access } => {
                let donor = leaving.get_mut(&(sha256, access.mode)).and_then(Vec::pop);
                let link = |donor: Place| donor.open_parent()?.hard_link(donor.split().1, &folder, name);
                if donor.map(link).is_none_or(|linked| linked.is_err()) {
                    let mut options = OpenOptions::new();
                    let mut file = folder
                        .open_with(name, options.write(true).create_new(true).mode(0o600))
                        .map_err(failed)?
                        .into_std();
                    source(sources, sha256)?.copy_to(sha256, *size, &mut file, failed)?;
                    if let Some(Ok(old)) = step.before.as_ref().and_then(Node::file).map(|_| place.open()) {
                        copy_attributes(&old, &file);
                    }
                    set_access(&file, *access).map_err(failed)?;
                    written.push(temporary.clone());
                }
            }
            Node::Symlink { target } => folder.symlink_contents(target, name).map_err(failed)?,
            Node::Folder { .. } => {}
        }
        staged.push((step, Some(temporary)));
    }
    sync(&written)?;
    Ok(Staged { workspace, steps: staged })
}

impl Staged<'_> {
    pub(super) fn put_in_place(self) -> Result<()> {
        let at = |step: &Step, act: &dyn Fn(&Dir, &str) -> io::Result<()>| {
            let place = self.workspace.place(&step.path);
            place.open_parent().and_then(|folder| act(&folder, place.split().1)).map_err(|error| place.error(error))
        };
        for (step, _) in self.steps.iter().rev() {
            if is_folder(&step.before) {
                at(step, &|folder, name| folder.remove_dir(name))?;
            } else if step.before.is_some() && (step.after.is_none() || is_folder(&step.after)) {
                at(step, &|folder, name| folder.remove_file(name))?;
            }
        }
        for (step, temporary) in &self.steps {
            if let Some(temporary) = temporary {
                at(step, &|folder, name| temporary.open_parent()?.rename(temporary.split().1, folder, name))?;
            } else if let Some(Node::Folder { access }) = step.after {
                at(step, &|folder, name| {
                    folder.create_dir(name)?;
                    let made = self.workspace.place(&step.path).open()?;
                    // Its files are yet to come, and a shared parent passes on its set-group bit.
                    let mode = access.mode | 0o700 | made.metadata()?.permissions().mode() & 0o2000;
                    set_access(&made, Access { mode, ..access })
                })?;
            }
        }
        for (step, _) in self.steps.iter().rev() {
            if let Some(Node::Folder { access }) = step.after
                && access.mode & 0o700 != 0o700
            {
                at(step, &|_, _| set_access(&self.workspace.place(&step.path).open()?, access))?;
            }
        }
        let gone: HashSet<_> =
            self.steps.iter().filter(|(step, _)| is_folder(&step.before)).map(|(step, _)| &*step.path).collect();
        let parents = self.steps.iter().map(|(step, _)| step.path.rsplit_once('/').map_or("", |(parent, _)| parent));
        let folders: BTreeSet<_> = parents.filter(|parent| !gone.contains(parent)).collect();
        sync(&folders.into_iter().map(|path| self.workspace.place(path)).collect::<Vec<_>>())
    }
}

fn sync(places: &[Place]) -> Result<()> {
    #[cfg(target_os = "linux")]
    let mut flushed = HashSet::new();
    for place in places {
        let mut sync = || {
            let file = place.open()?;
            #[cfg(target_os = "linux")]
            if places.len() > SYNC_ONE_BY_ONE {
                let is_first = flushed.insert(std::os::unix::fs::MetadataExt::dev(&file.metadata()?));
                return if is_first { Ok(rustix::fs::syncfs(&file)?) } else { Ok(()) };
            }
            file.sync_all()
        };
        sync().map_err(|error| place.error(error))?;
    }
    Ok(())
}

fn set_access(file: &File, Access { mode, owner }: Access) -> io::Result<()> {
    // Only root can give a file away, but anyone can keep a group that they belong to.
    if let Some((user, group)) = owner {
        let _ = fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)));
    }
    file.set_permissions(Permissions::from_mode(mode))
}

/// Carries over access lists, labels and tags, as far as the system allows.
fn copy_attributes(from: &File, to: &File) {
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
    let mut names = [0u8; 4096];
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    // New content must not inherit a program's privileges.
    for name in
        names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty() && *name != b"security.capability")
    {
        let mut value = vec![0u8; 64 << 10];
        if let Ok(length) = fgetxattr(from, name, &mut value[..]) {
            let _ = fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}
