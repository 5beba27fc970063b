//! `mitten sandbox`: says whether commands can be confined here, and offers the fix if they cannot.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::{confirm, print};
use crate::server::Server;
use crate::settings::{Confinement, Settings};

const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const PROFILE: &str = "/etc/apparmor.d/mitten";

const LANDLOCK_LEAVES_OPEN: &str = "\
Landlock is a lesser sandbox. Commands still write only to the workspace, and cannot read the rest of your home folder. But they can:
  - read hidden files in the workspace, such as .env
  - change protected paths, such as git hooks, which then run outside the sandbox
  - send UDP anywhere, and reach any host on TCP ports from 1024 up, local services included
  - use your SSH agent, Docker and D-Bus sockets if they guess the path, and list your processes";

pub(super) fn run(server: &'static Server) -> Result<()> {
    let (sandbox, chosen) = (&server.commands.sandbox, server.settings.commands.sandbox);
    let Err(failure) = sandbox.probe(server, chosen) else {
        return print(&match chosen {
            Confinement::Off => "Commands run with no sandbox, as commands.sandbox is \"off\".".into(),
            Confinement::Landlock => format!("The landlock sandbox works.\n{LANDLOCK_LEAVES_OPEN}"),
            _ => format!("The {chosen} sandbox works."),
        });
    };
    print(failure.to_string().split(" Ask the user").next().unwrap_or_default())?;
    if chosen == Confinement::Namespaces && std::fs::read_to_string(RESTRICTION).is_ok_and(|value| value.trim() == "1")
    {
        let profile = apparmor_profile(&std::env::current_exe()?.to_string_lossy())?;
        print(&format!(
            "\nAppArmor denies user namespaces to programs with no profile. This one, in {PROFILE}, lets mitten have them:\n\n{profile}"
        ))?;
        if confirm("Install it, with sudo?")? {
            install(&profile)?;
            return sandbox
                .probe(server, chosen)
                .and_then(|()| print("The namespaces sandbox works. Restart your MCP client."));
        }
    }
    let config = server.home.config.display();
    if chosen != Confinement::Namespaces || sandbox.probe(server, Confinement::Landlock).is_err() {
        bail!(
            "no sandbox works here. Allow user namespaces; or, if this machine is itself disposable, set sandbox = \"off\" under [commands] in {config}"
        );
    }
    print(&format!(
        "\n{LANDLOCK_LEAVES_OPEN}\nTo choose it, set sandbox = \"landlock\" under [commands] in {config}."
    ))?;
    ensure!(confirm("Do that now?")?, "nothing was changed");
    Settings::edit(server.home, |settings| {
        settings.entry("commands").or_insert(toml_edit::table())["sandbox"] = toml_edit::value("landlock");
    })?;
    print("Done. Restart your MCP client.")
}

fn apparmor_profile(program: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || " /._-+".contains(letter);
    ensure!(
        program.chars().all(is_plain),
        "AppArmor would read {program} as a pattern. Install mitten under a plainer path"
    );
    Ok(format!(
        "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile mitten \"{program}\" flags=(unconfined) {{\n  userns,\n}}\n"
    ))
}

fn install(profile: &str) -> Result<()> {
    let script = format!("cat > {PROFILE} && apparmor_parser --replace {PROFILE}");
    let mut sudo =
        Command::new("sudo").args(["sh", "-c", &script]).stdin(Stdio::piped()).spawn().context("sudo did not start")?;
    sudo.stdin.take().map(|mut stdin| stdin.write_all(profile.as_bytes())).transpose()?;
    ensure!(sudo.wait()?.success(), "the profile was not installed");
    Ok(())
}
