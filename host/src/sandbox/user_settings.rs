//! Copies the user's settings for git and the package managers into the commands' home, less credentials.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use git2::ConfigLevel;

use super::environment::{is_sensitive, names_certificates, path_variable, without_credentials};
use super::git_config;
use crate::files;
use crate::server::Server;

/// Each file's place under the home folder, and the variable and path that say where it is if it has been moved.
const FILES: [(&str, &str, &str); 11] = [
    (".bunfig.toml", "", ""),
    (".cargo/config.toml", "CARGO_HOME", "config.toml"),
    (".condarc", "", ""),
    (".config/git/ignore", "XDG_CONFIG_HOME", "git/ignore"),
    (".config/go/env", "XDG_CONFIG_HOME", "go/env"),
    (".config/pip/pip.conf", "XDG_CONFIG_HOME", "pip/pip.conf"),
    (".config/uv/uv.toml", "XDG_CONFIG_HOME", "uv/uv.toml"),
    (".npmrc", "", ""),
    (".pip/pip.conf", "", ""),
    (".yarnrc", "", ""),
    (".yarnrc.yml", "", ""),
];

/// Sends SSH through the proxy, which is the only way out.
const SSH_TUNNEL: &str = r#"proxy=${https_proxy#http://}
exec 3<>"/dev/tcp/${proxy%:*}/${proxy#*:}"
printf 'CONNECT %s:%s HTTP/1.1\r\n\r\n' "$1" "$2" >&3
while read -r line <&3 && [ "$line" != $'\r' ]; do :; done
cat <&3 &
exec cat >&3
"#;

/// Returns the files that the settings point to, which commands need too.
pub(super) fn copy(server: &Server, home: &Path, private_home: &Path) -> io::Result<Vec<PathBuf>> {
    // Commands have written here, so no link may lead a write outside.
    let (target, mut named) = (Dir::open_ambient_dir(private_home, cap_std::ambient_authority())?, Vec::new());
    let put = |at: &str, text: &str| {
        let _ = target.remove_file(at);
        let written =
            target.create_dir_all(Path::new(at).parent().unwrap_or("".as_ref())).and_then(|()| target.write(at, text));
        written.unwrap_or_else(|error| tracing::warn!("Commands will not have the settings in ~/{at}: {error}"));
    };
    for (at, variable, below) in FILES {
        let Ok(Some(bytes)) =
            files::read_optional(&path_variable(variable).map_or(home.join(at), |moved| moved.join(below)))
        else {
            continue;
        };
        let text = files::text(&bytes);
        match at.rsplit(['.', '/']).next() {
            Some("ignore") => put(at, &text),
            Some("toml") => {
                put(at, &text.parse().map(|table| clean_table(table, &mut named).to_string()).unwrap_or_default())
            }
            _ => put(at, &clean_lines(&text, &mut named)),
        }
    }
    put(".gitconfig", &git_config::render(&git_settings(server, &mut named)));
    if server.settings.commands.ssh_agent {
        put(".ssh/tunnel", SSH_TUNNEL);
        named.push(home.join(".ssh/known_hosts"));
    }
    Ok(named)
}

fn git_settings(server: &Server, named: &mut Vec<PathBuf>) -> Vec<git_config::Entry> {
    // Through the repository, an `includeIf` for its folder applies.
    let repository = server.workspaces.first().and_then(|workspace| workspace.repository.as_ref()?.config());
    let is_users = |entry: &git2::ConfigEntry<'_>| matches!(entry.level(), ConfigLevel::Global | ConfigLevel::XDG);
    let config = repository.or_else(|| git2::Config::open_default().ok());
    let mut entries = config.and_then(|config| git_config::entries(&config, is_users).ok()).unwrap_or_default();
    entries.retain(|(name, value)| {
        let (section, key) = (name.split('.').next().unwrap_or_default(), name.rsplit('.').next().unwrap_or_default());
        let has_credentials = [name, value].iter().any(|text| without_credentials(text) != **text);
        !section.starts_with("include") && !is_sensitive(section) && !is_sensitive(key) && !has_credentials
    });
    for (name, value) in &entries {
        let is_needed =
            ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template"].contains(&name.as_str());
        named.extend(
            Some(files::expand_home(value.as_ref()))
                .filter(|path| path.is_absolute() && (is_needed || names_certificates(name))),
        );
    }
    if server.settings.commands.ssh_agent && server.settings.commands.network != crate::settings::Network::Full {
        entries.push(("core.sshcommand".into(), "ssh -o 'ProxyCommand=bash ~/.ssh/tunnel %h %p'".into()));
    }
    entries
}

fn note_certificates(name: &str, value: &str, named: &mut Vec<PathBuf>) {
    let path = files::expand_home(value.trim().trim_matches(['"', '\'']).as_ref());
    named.extend((names_certificates(name) && path.is_absolute()).then_some(path));
}

fn clean_table(table: toml::Table, named: &mut Vec<PathBuf>) -> toml::Table {
    let kept = table.into_iter().filter(|(key, _)| !is_sensitive(key));
    kept.map(|(key, value)| (clean_value(&key, value, named), key)).map(|(value, key)| (key, value)).collect()
}

fn clean_value(key: &str, value: toml::Value, named: &mut Vec<PathBuf>) -> toml::Value {
    match value {
        toml::Value::Table(table) => clean_table(table, named).into(),
        toml::Value::Array(items) => {
            items.into_iter().map(|item| clean_value(key, item, named)).collect::<Vec<_>>().into()
        }
        toml::Value::String(text) => {
            note_certificates(key, &text, named);
            without_credentials(&text).into()
        }
        other => other,
    }
}

/// For files of `key = value` or `key: value` lines. A dropped key takes the lines indented under it along.
fn clean_lines(text: &str, named: &mut Vec<PathBuf>) -> String {
    let (mut clean, mut dropping) = (String::new(), None);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let (indent, trimmed) = (line.len() - line.trim_start().len(), line.trim_start());
        let (key, value) = trimmed.split_once(['=', ' ', '\t']).unwrap_or((trimmed, ""));
        // npm puts a registry's address before the key.
        let key = key.trim_end_matches(':').rsplit(':').next().unwrap_or(key);
        dropping = dropping
            .filter(|&outer| indent > outer)
            .or((is_sensitive(key) || value.contains(['{', '[']) && is_sensitive(value)).then_some(indent));
        if dropping.is_none() {
            note_certificates(key, value.trim_start_matches(['=', ' ']), named);
            clean.extend([&without_credentials(line), "\n"]);
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_lose_only_their_credentials() {
        let mut named = Vec::new();
        let npm = "; old: s3cret\r\n@me:registry=https://u:s3cret@a.test/\r\n//a.test/:_authToken=s3cret\r\ncafile = /ca.pem\r\nproxy=http://p.test\r\n";
        assert_eq!(clean_lines(npm, &mut named), "@me:registry=https://a.test/\ncafile = /ca.pem\n");
        assert_eq!(
            clean_lines("scopes:\n  npmAuthToken:\n    s3cret\n  server: x\n", &mut named),
            "scopes:\n  server: x\n"
        );
        let cargo = "build.jobs = 2\nregistries.own = { index = 'https://u:s3cret@a.test', token = '''\ns3cret''' }"
            .parse()
            .unwrap();
        assert_eq!(
            clean_table(cargo, &mut named),
            "build.jobs = 2\nregistries.own.index = 'https://a.test'".parse().unwrap()
        );
        assert_eq!(named, [Path::new("/ca.pem")]);
    }
}
