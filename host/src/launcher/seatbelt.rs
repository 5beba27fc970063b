//! The macOS sandbox: the same mounts, as a Seatbelt profile. Of two rules the later one wins.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::wire::{Launch, Mount, Setup, What};

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork pseudo-tty sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))
"#;

/// Makes the command run under `sandbox-exec`.
pub(super) fn wrap(setup: &Setup, launch: &mut Launch) -> Result<()> {
    let terminal = launch.terminal.iter().map(|path| Mount::new(path, What::Writable));
    let mounts: Vec<_> = setup.mounts.iter().cloned().chain(terminal).chain(launch.mounts.iter().cloned()).collect();
    let mut arguments = arguments(&mounts, setup.own_network)?;
    arguments.extend(["--".into(), std::mem::replace(&mut launch.program, "/usr/bin/sandbox-exec".into())]);
    launch.arguments.splice(..0, arguments);
    Ok(())
}

/// Paths go in as parameters, so none can be read as part of the profile.
fn arguments(mounts: &[Mount], own_network: bool) -> Result<Vec<String>> {
    let (mut profile, mut arguments) = (BASE.to_owned(), Vec::new());
    profile += match own_network {
        true => "(allow network-outbound (remote ip \"localhost:*\"))\n",
        false => "(allow network-outbound (remote ip) (literal \"/private/var/run/mDNSResponder\"))\n",
    };
    for (index, mount) in mounts.iter().enumerate() {
        let (rule, filter) = match mount.what {
            What::ReadOnly => ("allow file-read*", "subpath"),
            What::Writable => ("allow file-read* file-write* file-ioctl network-bind network-outbound", "subpath"),
            What::Mask(_) => ("deny file-read-data file-write* file-link", "subpath"),
            What::Frozen => ("deny file-write* file-link", "subpath"),
            What::Pinned => ("deny file-write-unlink", "literal"),
            _ => continue,
        };
        let _ = writeln!(profile, "({rule} ({filter} (param \"P{index}\")))");
        arguments.push(format!("-DP{index}={}", mount.at().to_str().context("a path is not UTF-8")?));
    }
    arguments.extend(["-p".into(), profile]);
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_come_after_the_workspace_and_paths_stay_out_of_the_profile() {
        let mounts = [Mount::new("/w\") (allow default", What::Writable), Mount::new("/w/.env", What::Mask("".into()))];
        let arguments = arguments(&mounts, true).unwrap();
        assert_eq!(arguments[..3], ["-DP0=/w\") (allow default", "-DP1=/w/.env", "-p"]);
        assert!(!arguments[3].contains("allow default") && !arguments[3].contains("(remote ip)"));
        assert!(arguments[3].ends_with("(deny file-read-data file-write* file-link (subpath (param \"P1\")))\n"));
    }
}
