//! Small helpers for mitten's own files. Workspace files go through `workspace`.

use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: (u64, u64),
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(meta: &Metadata) -> Self {
        Self {
            inode: (meta.dev(), meta.ino()),
            size: meta.size(),
            modified: (meta.mtime(), meta.mtime_nsec()),
            changed: (meta.ctime(), meta.ctime_nsec()),
        }
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub(crate) fn of_stat(stat: &rustix::fs::Stat) -> Self {
        Self {
            inode: (stat.st_dev as u64, stat.st_ino as u64),
            size: stat.st_size as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|meta| Self::of(&meta))
    }

    /// None if it has only just changed: on a coarse clock, it could change again and keep its stamp.
    pub(crate) fn settled(self) -> Option<Self> {
        let (seconds, nanoseconds) = self.changed;
        let changed_ms = seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
        (now_ms().cast_signed().saturating_sub(changed_ms) > if nanoseconds == 0 { 3000 } else { 30 }).then_some(self)
    }

    /// It leaves out the device, whose number may change when the machine restarts.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        std::hash::Hash::hash(&(self.inode.1, self.size, self.modified, self.changed), &mut hasher);
        std::hash::Hasher::finish(&hasher)
    }

    /// Whether it is the same file with the same content. Making a hard link changes neither.
    pub(crate) fn same_content(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }
}

/// A regular file's bytes, or none if nothing is there.
pub(crate) fn read_optional(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::metadata(path) {
        Err(error) if is_absent(&error) => Ok(None),
        // Reading a FIFO would block.
        Ok(meta) if !meta.is_file() => Err(io::Error::other("not a regular file")),
        _ => fs::read(path).map(Some),
    }
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Text in UTF-8, or in the encoding that its byte order mark names.
pub(crate) fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file, whole or not at all, with one that only its owner can read.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    stage(path, bytes)?.persist(path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// The new content of `path`, safely on disk beside it under a name that starts with a dot.
pub(crate) fn stage(path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    make_private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all().map(|()| file)
}

/// Makes a file that stays locked until the result is dropped or the process ends.
pub(crate) fn hold(path: &Path, bytes: &[u8]) -> io::Result<fs::File> {
    let folder = path.parent().unwrap_or(path);
    make_private_folder(folder)?;
    // It gets its name only once it is locked.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    file.write_all(bytes)?;
    Ok(file.persist(path)?)
}

/// Whether a file that `hold` made has been let go.
pub(crate) fn is_abandoned(path: &Path) -> bool {
    match path.metadata() {
        Ok(meta) => meta.is_file() && fs::File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok()),
        Err(error) => is_absent(&error),
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Since the Unix epoch.
pub(crate) fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// As RFC 3339 writes it.
pub(crate) fn timestamp(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).unwrap_or_default().to_string()
}

/// An id that cannot be guessed.
pub(crate) fn random_id() -> String {
    format!("{:016x}", getrandom::u64().expect("the system has a source of randomness"))
}

/// Where `path` leads from `start`, which is itself free of links, and each link on the way. Unlike
/// `canonicalize`, the path need not exist, and `follow_last` can leave a final link as it is.
pub(crate) fn trace(start: &Path, path: &Path, follow_last: bool) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    const MAX_LINKS: usize = 40;
    let (mut real, mut rest, mut links) = (start.to_owned(), path.to_owned(), Vec::new());
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return Ok((real, links)) };
        let mut after = components.as_path().to_owned();
        match next {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::Prefix(_) | Component::RootDir => real.push(next),
            Component::Normal(name) => {
                real.push(name);
                if (follow_last || components.next().is_some())
                    && let Ok(target) = fs::read_link(&real)
                {
                    links.push(real.clone());
                    if links.len() > MAX_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    real.pop();
                    after = target.join(after);
                }
            }
        }
        rest = after;
    }
}

/// `path` without links, or as it is if they loop.
pub(crate) fn real(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    trace(Path::new("/"), &absolute, true).map_or(absolute, |(real, _)| real)
}

/// This very program, even if an upgrade has since replaced its file.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    if running.exists() { Ok(running.into()) } else { std::env::current_exe() }
}

/// Expands a leading `~`.
pub(crate) fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether it is not empty, and has only ASCII letters, digits and those of `also`.
pub(crate) fn is_plain(text: &str, also: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || also.contains(letter))
}

/// Text as one word of a shell line.
pub(crate) fn shell_word(text: &str) -> String {
    if is_plain(text, "/._-:") { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Text for between the tags of HTML or XML.
pub(crate) fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// Text from outside, made safe for one line of a terminal or a log, and cut to `limit` characters.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let mut line = printable(&text.chars().take(limit).collect::<String>()).replace('\n', "\\n");
    line.extend(text.chars().nth(limit).map(|_| '…'));
    line
}

/// Text with the characters that would steer a terminal spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\n' | '\t' => safe.push(letter),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{200b}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{e0000}'..='\u{e007f}' => {
                safe.extend(letter.escape_default());
            }
            _ => safe.push(letter),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn real_paths_follow_links_before_dots() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("relative")).unwrap();
        symlink(root.join("relative"), root.join("absolute")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let check = |path: &str, follow| trace(&root, Path::new(path), follow).map(|(real, _)| real);
        assert_eq!(check("absolute/../new/./file", true).unwrap(), root.join("a/new/file"));
        assert_eq!(check("./absolute", false).unwrap(), root.join("absolute"));
        assert!(check("loop", true).is_err());
    }

    #[test]
    fn a_line_cannot_steer_a_terminal() {
        assert_eq!(one_line("a\x1b[2J\nb and more", 7), "a\\u{1b}[2J\\nb…");
    }
}
