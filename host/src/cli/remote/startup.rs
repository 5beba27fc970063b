//! The entry that starts the server when the user logs in: a systemd user unit, or a launchd agent.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use etcetera::BaseStrategy;
use serde_json::{Map, Value};

use crate::files;

const UNIT: &str = "mitten-remote.service";
const LABEL: &str = "mitten.remote";
const ARGUMENTS: [&str; 3] = ["remote", "start", "--foreground"];
const IS_LAUNCHD: bool = cfg!(target_os = "macos");

pub(super) fn place() -> Result<PathBuf> {
    let base = etcetera::choose_base_strategy()?;
    let path = match IS_LAUNCHD {
        true => base.home_dir().join(format!("Library/LaunchAgents/{LABEL}.plist")),
        false => base.config_dir().join("systemd/user").join(UNIT),
    };
    ensure!(!path.exists(), "{} is already there, from another set-up", path.display());
    Ok(path)
}

/// What `systemctl enable` would make.
fn enabling_link(entry: &Path) -> PathBuf {
    entry.with_file_name("default.target.wants").join(UNIT)
}

/// Commands need the user's own PATH, which a service does not get.
pub(super) fn add(entry: &Path, program: &Path, variables: &Map<String, Value>) -> Result<()> {
    let mut variables: Vec<_> =
        variables.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?.to_owned()))).collect();
    let kept = ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];
    variables.extend(kept.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))));
    let program = program.to_string_lossy();
    files::replace(
        entry,
        if IS_LAUNCHD { agent(&program, &variables) } else { unit(&program, &variables) }.as_bytes(),
    )?;
    if !IS_LAUNCHD {
        let link = enabling_link(entry);
        link.parent().map(fs::create_dir_all).transpose()?;
        std::os::unix::fs::symlink(entry, link)?;
    }
    Ok(())
}

/// Whether the system's service manager took it up. A container may have none.
pub(super) fn start(entry: &Path) -> bool {
    if IS_LAUNCHD {
        manage("launchctl", &["bootstrap", &domain(), &entry.to_string_lossy()])
            || manage("launchctl", &["kickstart", &service()])
    } else {
        manage("systemctl", &["--user", "daemon-reload"]) && manage("systemctl", &["--user", "start", UNIT])
    }
}

pub(super) fn remove(entry: &Path) -> Result<()> {
    let _ = if IS_LAUNCHD {
        manage("launchctl", &["bootout", &service()])
    } else {
        manage("systemctl", &["--user", "stop", UNIT])
    };
    for path in [&enabling_link(entry), entry] {
        fs::remove_file(path).or_else(|error| if files::is_absent(&error) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn service() -> String {
    format!("{}/{LABEL}", domain())
}

fn manage(program: &str, arguments: &[&str]) -> bool {
    Command::new(program)
        .args(arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|it| it.success())
}

fn unit(program: &str, variables: &[(&str, String)]) -> String {
    let quote = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%"))
    };
    let environment: String =
        variables.iter().map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}")))).collect();
    // The colon keeps systemd from expanding variables.
    format!(
        "[Unit]\nDescription=mitten's remote endpoint\n\n[Service]\nExecStart={} {}\n{environment}KillMode=mixed\n\
         Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=default.target\n",
        quote(&format!(":{program}")),
        ARGUMENTS.join(" ")
    )
}

fn agent(program: &str, variables: &[(&str, String)]) -> String {
    let string = |text: &str| format!("<string>{}</string>", files::escape_markup(text));
    let arguments: String = [program].into_iter().chain(ARGUMENTS).map(string).collect();
    let environment: String =
        variables.iter().map(|(name, value)| format!("<key>{name}</key>{}", string(value))).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n<key>Label</key><string>{LABEL}</string>\n\
         <key>ProgramArguments</key><array>{arguments}</array>\n<key>EnvironmentVariables</key><dict>{environment}</dict>\n\
         <key>RunAtLoad</key><true/>\n<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>\n</dict></plist>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_in_an_entry() {
        let variables = [("PATH", "/a \"b\"\n%h<&".to_owned())];
        assert!(unit("/my bin/mitten", &variables).contains(
            "ExecStart=\":/my bin/mitten\" remote start --foreground\nEnvironment=\"PATH=/a \\\"b\\\"\\n%%h<&\"\n"
        ));
        assert!(agent("/mitten", &variables).contains("%h&lt;&amp;</string>"));
    }
}
