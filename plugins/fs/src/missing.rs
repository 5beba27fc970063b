//! Offers the real name when a path is almost right.

use mitten_sdk::Error;
use mitten_sdk::workspace::{self, ErrorCode};

/// The error, and for a missing `path` the closest name that exists.
pub(crate) fn explain(path: &str, error: workspace::Error) -> Error {
    if error.code != ErrorCode::NotFound {
        return error.into();
    }
    let Some(real) = closest(path.trim_end_matches('/')) else {
        return Error::new(format!("{error} Find the path with list_files."));
    };
    // A look-alike character cannot be told from the plain one unless it is spelled out.
    let unusual = real.chars().filter(|letter| !letter.is_ascii() && !path.contains(*letter)).take(4);
    let spelled: String = unusual.map(|letter| format!(" It holds U+{:04X}.", u32::from(letter))).collect();
    Error::new(format!("{error} Did you mean \"{real}\"?{spelled}"))
}

fn closest(path: &str) -> Option<String> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let (folder, entries) = match workspace::entries(folder) {
        Ok(entries) => (folder.to_owned(), entries),
        Err(error) if error.code == ErrorCode::NotFound && !folder.is_empty() => {
            let folder = closest(folder.trim_end_matches('/'))? + "/";
            let entries = workspace::entries(&folder).ok()?;
            (folder, entries)
        }
        Err(_) => return None,
    };
    let (name, allowed) = (name.to_lowercase(), (name.len() / 4).max(1));
    let candidates = entries.iter().filter(|entry| entry.name.len().abs_diff(name.len()) <= 3 * allowed);
    let distances = candidates.map(|entry| (strsim::osa_distance(&name, &entry.name.to_lowercase()), &entry.name));
    distances.min().filter(|&(distance, _)| distance <= allowed).map(|(_, real)| folder + real)
}
