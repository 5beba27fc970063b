//! A command's variables: those that steer toolchains, with no credentials.

use std::path::PathBuf;

use crate::files;
use crate::settings::{Commands, Confinement};

const KEPT: [&str; 35] = [
    "AR",
    "CC",
    "CFLAGS",
    "CI",
    "CPATH",
    "CPPFLAGS",
    "CURL_CA_BUNDLE",
    "CXX",
    "CXXFLAGS",
    "DEVELOPER_DIR",
    "GOARCH",
    "GOFLAGS",
    "GONOPROXY",
    "GONOSUMDB",
    "GOOS",
    "GOPRIVATE",
    "GOPROXY",
    "GOROOT",
    "GOSUMDB",
    "GOTOOLCHAIN",
    "JAVA_HOME",
    "LANG",
    "LANGUAGE",
    "LDFLAGS",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "LOGNAME",
    "MAKEFLAGS",
    "PATH",
    "PKG_CONFIG_PATH",
    "REQUESTS_CA_BUNDLE",
    "SDKROOT",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
];
const KEPT_FAMILIES: [&str; 24] = [
    "ASDF_",
    "CARGO_",
    "CGO_",
    "CONDA_",
    "COREPACK_",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_SSL_CA",
    "LC_",
    "MISE_",
    "NIX_SSL_",
    "NODE_",
    "NPM_CONFIG_",
    "NVM_",
    "PIP_",
    "PYENV_",
    "PYTHON",
    "RBENV_",
    "RUSTC",
    "RUSTDOC",
    "RUSTFLAGS",
    "RUSTUP_",
    "SSL_CERT_",
    "UV_",
];
/// Nothing waits for a pager, an editor or a password that no one is there to give.
const FIXED: [(&str, &str); 8] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("EDITOR", "false"),
    ("PYTHONUNBUFFERED", "1"),
    // The workspace is a mount of its own, apart from the caches and from a git folder above it.
    ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"),
    ("UV_LINK_MODE", "copy"),
];
/// Version managers look under the home folder unless these say otherwise.
const MANAGER_HOMES: [(&str, &str); 4] =
    [("RUSTUP_HOME", "~/.rustup"), ("PYENV_ROOT", "~/.pyenv"), ("RBENV_ROOT", "~/.rbenv"), ("VOLTA_HOME", "~/.volta")];
const PROXIES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|_| !name.is_empty()).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub(super) fn inherited(settings: &Commands, confinement: Confinement) -> Vec<(String, String)> {
    let is_confined = confinement != Confinement::Off;
    let own =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let granted = |name: &String| settings.env.contains(name) || settings.ssh_agent && name == "SSH_AUTH_SOCK";
    let pass = |(name, value): (String, String)| {
        let is_home = ["HOME", "TMPDIR", "CARGO_HOME", "GOPATH"].contains(&&*name) && !is_confined;
        if granted(&name) || is_home {
            Some((name, value))
        } else {
            is_kept(&name, is_confined).then(|| (name, without_credentials(&value)))
        }
    };
    let managers = MANAGER_HOMES
        .iter()
        .map(|(name, usual)| (name, path_variable(name).unwrap_or_else(|| files::expand_home(usual.as_ref()))));
    let managers = managers
        .filter(|(_, folder)| folder.is_dir())
        .map(|(name, folder)| (name.to_string(), folder.to_string_lossy().into()));
    let defaults = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C.UTF-8")].into_iter().chain(FIXED);
    // Of two with one name, the later wins.
    defaults.map(|(name, value)| (name.into(), value.into())).chain(managers).chain(own.filter_map(pass)).collect()
}

fn is_kept(name: &str, is_confined: bool) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_in_family = KEPT_FAMILIES.iter().any(|family| upper.starts_with(family)) && !is_sensitive(name);
    // The folders that these name cannot be written from the sandbox.
    let names_outside = is_confined && (upper.contains("CACHE") || ["CARGO_HOME", "CARGO_TARGET_DIR"].contains(&name));
    KEPT.contains(&name) || is_in_family && !names_outside
}

/// Whether a setting with this name may hold a credential, or names a proxy that commands cannot reach.
pub(super) fn is_sensitive(name: &str) -> bool {
    const WORDS: [&str; 10] =
        ["accesskey", "apikey", "askpass", "auth", "key", "keyfile", "login", "pass", "privatekey", "sslkey"];
    const PARTS: [&str; 9] =
        ["authoriz", "cookie", "credential", "header", "passphrase", "passw", "proxy", "secret", "token"];
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(std::iter::once(' ').chain(name.chars())) {
        spaced.extend((letter.is_ascii_uppercase() && before.is_ascii_lowercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    let mut words = spaced
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !["goproxy", "gonoproxy"].contains(word));
    words.any(|word| WORDS.contains(&word) || PARTS.iter().any(|part| word.contains(part)))
}

/// Takes `user:password@`, and conda's `/t/TOKEN`, out of each URL.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |clean, part| {
        let url = &part[..part.find([' ', '\t', '"', '\'']).unwrap_or(part.len())];
        let authority = url.split('/').next().unwrap_or(url);
        // What is not a port after a colon is a password, which may hold a slash.
        let has_password = authority.split_once(':').is_some_and(|(_, after)| after.parse::<u16>().is_err())
            && !authority.contains(['[', '@']);
        let login = if has_password { url } else { authority }.rfind('@');
        // For SSH, `git@` is part of the address.
        let rest =
            &part[login.filter(|&at| !clean.ends_with("ssh") || url[..at].contains(':')).map_or(0, |at| at + 1)..];
        let token =
            rest.split_once('/').and_then(|(host, path)| Some((host, path.strip_prefix("t/")?.split_once('/')?.1)));
        clean + "://" + &token.map_or(rest.into(), |(host, path)| format!("{host}/{path}"))
    })
}

/// Whether a setting with this name points to certificates that the user trusts.
pub(super) fn names_certificates(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.contains("client")
        && !name.ends_with("sslcert")
        && ["cert", "cafile", "cainfo", "capath", "ca_bundle"].iter().any(|word| name.contains(word))
}

/// The certificates and toolchains that these variables point to.
pub(super) fn paths_named(variables: &[(String, String)]) -> Vec<PathBuf> {
    let is_toolchain =
        |name: &str| ["GOROOT", "JAVA_HOME"].contains(&name) || MANAGER_HOMES.iter().any(|(known, _)| *known == name);
    let paths = variables
        .iter()
        .filter(|(name, _)| is_toolchain(name) || names_certificates(name))
        .map(|(_, path)| PathBuf::from(path));
    paths.filter(|path| path.is_absolute()).collect()
}

/// Points commands at mitten's proxy, or with none, at the user's own.
pub(super) fn proxy(port: Option<u16>) -> Vec<(String, String)> {
    let Some(port) = port else {
        let own = |name: &str| Some((name.into(), without_credentials(&std::env::var(name).ok()?)));
        return PROXIES.into_iter().chain(["no_proxy", "NO_PROXY"]).filter_map(own).collect();
    };
    let java =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}")).join(" ");
    let (url, direct) = (format!("http://127.0.0.1:{port}"), "localhost,127.0.0.1,::1,0.0.0.0");
    let others = [
        ("no_proxy", direct),
        ("NO_PROXY", direct),
        ("NODE_USE_ENV_PROXY", "1"),
        ("YARN_HTTPS_PROXY", &url),
        ("GRADLE_OPTS", &java),
        ("MAVEN_OPTS", &java),
    ];
    PROXIES
        .map(|name| (name, url.as_str()))
        .into_iter()
        .chain(others)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_stay_behind() {
        for name in
            ["PATH", "GIT_AUTHOR_NAME", "npm_config_registry", "PIP_INDEX_URL", "GOPROXY", "NODE_EXTRA_CA_CERTS"]
        {
            assert!(is_kept(name, true), "{name}");
        }
        for name in [
            "GITHUB_TOKEN",
            "DATABASE_URL",
            "CARGO_REGISTRY_TOKEN",
            "NODE_AUTH_TOKEN",
            "npm_config__auth",
            "UV_INDEX_X_PASSWORD",
            "SSH_AUTH_SOCK",
        ] {
            assert!(!is_kept(name, true), "{name}");
        }
        assert!(is_sensitive("Authorization") && !is_sensitive("init-author-name"));
        assert!(is_sensitive("npmAuthIdent") && !["monkey", "keygen", "signingkey"].into_iter().any(is_sensitive));
        assert_eq!(
            without_credentials("https://u:p/w@a.test/x https://b.test/t/abc/own"),
            "https://a.test/x https://b.test/own"
        );
        let urls = "https://me:p@ss@a.test/x@1 ssh://git@b.test ssh://me:pw@c.test,http://token@d.test";
        assert_eq!(
            without_credentials("https://me:p@ss@a.test/x@1 ssh://git@b.test"),
            "https://a.test/x@1 ssh://git@b.test"
        );
        assert!(!without_credentials(urls).contains("pw") && !without_credentials(urls).contains("token"));
    }
}
