//! The journal's names for folders. A caller sees the tasks whose folders are in its workspaces.
//!
//! On one machine a name is the real path. Machines that share a journal keep their checkouts in
//! different places, so there it starts with the repository's origin, or failing that its first
//! commit, or failing that the folder's own name.

use crate::workspace::{Place, Workspace};

/// Each workspace's name, which ends with a slash. None stands for every folder.
#[derive(Clone)]
pub(crate) struct Sites(Option<Vec<(String, &'static Workspace)>>);

impl Sites {
    pub(super) const EVERYWHERE: Self = Self(None);

    pub(super) fn new(workspaces: &'static [Workspace], is_shared: bool) -> Self {
        let mut sites: Vec<(String, _)> = Vec::new();
        for workspace in workspaces {
            let mut name = if is_shared { shared_name(workspace) } else { workspace.root.to_string_lossy().into() };
            // Two checkouts of one project.
            if sites.iter().any(|(earlier, _)| earlier.starts_with(&format!("{name}/")) || name.starts_with(earlier)) {
                name = format!("{}#{name}", workspace.root.file_name().unwrap_or_default().display());
            }
            sites.push((format!("{}/", name.trim_end_matches('/')), workspace));
        }
        Self(Some(sites))
    }

    pub(super) fn prefixes(&self) -> Vec<&str> {
        self.0.as_ref().map_or(vec![""], |sites| sites.iter().map(|(name, _)| name.as_str()).collect())
    }

    pub(super) fn name(&self, folder: &Place) -> String {
        let site = self.0.iter().flatten().find(|(_, workspace)| folder.is_in(workspace));
        [site.map_or("", |(name, _)| name), &folder.join("").path].concat()
    }

    pub(super) fn place(&self, name: &str) -> Option<Place> {
        let (workspace, path) =
            self.0.iter().flatten().find_map(|(site, workspace)| Some((workspace, name.strip_prefix(site)?)))?;
        Some(workspace.place(path.trim_end_matches('/')))
    }

    /// A folder as results show it.
    pub(super) fn show(&self, name: &str) -> String {
        self.place(name).map_or_else(|| name.trim_end_matches('/').into(), |place| place.to_string())
    }
}

fn shared_name(workspace: &Workspace) -> String {
    let by_folder = || format!("~{}", workspace.root.file_name().unwrap_or_default().display());
    let Some(repository) = &workspace.repository else { return by_folder() };
    let url = repository.config().and_then(|config| config.get_string("remote.origin.url").ok());
    let below = workspace.root.strip_prefix(&repository.top).unwrap_or("".as_ref());
    let project = url.as_deref().and_then(origin).or_else(|| repository.first_commit());
    project.map_or_else(by_folder, |project| format!("{project}/{}", below.display()).trim_end_matches('/').into())
}

/// The same for each way to write a remote's address, and free of credentials. None for a local one.
fn origin(url: &str) -> Option<String> {
    let url = match url.split_once(':')? {
        (_, rest) if rest.starts_with("//") => url::Url::parse(url),
        (host, path) => url::Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))),
    };
    let url = url.ok()?;
    let host = url.host_str().filter(|host| !host.is_empty())?.to_lowercase();
    Some(host + url.path().trim_end_matches('/').trim_end_matches(".git"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_agree_on_their_origin() {
        for url in ["git@example.com:a/b.git", "https://me:secret@Example.com/a/b/", "ssh://git@example.com:22/a/b.git"]
        {
            assert_eq!(origin(url).as_deref(), Some("example.com/a/b"), "{url}");
        }
        assert_eq!([origin("/srv/b.git"), origin("file:///srv/b.git")], [None, None]);
    }
}
