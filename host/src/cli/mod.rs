//! The command line.

mod allow;
mod log;
mod plugin;
mod registries;
mod sandbox;
mod task;
mod tools;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::policy::Mode;
use crate::server::Server;
use crate::settings::{Home, Settings};
use crate::{files, launcher, mcp, runtime};

/// An MCP server that gives a model hands on this machine, through sandboxed plugins.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serving: Serving,
}

#[derive(Args)]
struct Serving {
    /// A folder that tools may use. Repeat it for more; the first is the default [default: the current folder]
    /// [env: MITTEN_WORKSPACE]
    #[arg(long, global = true, value_name = "DIR")]
    workspace: Vec<PathBuf>,
    /// What tools may do [default: build] [env: MITTEN_MODE]
    #[arg(long, global = true)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP on stdin and stdout.
    Stdio,
    /// List the tools.
    Tools(tools::List),
    /// Call one tool, and exit with 1 if it fails.
    Call(tools::Call),
    /// Write, install, grant and audit plugins.
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Let commands reach a host, a local service or a file. With nothing named, offer your registries and what was lately refused.
    Allow(allow::Allow),
    /// Check the command sandbox, and offer the fix if this system denies it.
    Sandbox,
    /// Watch the tasks.
    #[command(subcommand)]
    Task(task::Command),
    /// Show the latest calls, what they used, and what they were denied.
    Log(log::Log),
    #[command(hide = true)]
    Compile,
    #[command(hide = true)]
    Launcher,
}

pub(crate) fn run() -> Result<ExitCode> {
    let Cli { command, serving } = Cli::parse();
    match command {
        Some(Command::Compile) => return runtime::compile::run_compiler().map(|()| ExitCode::SUCCESS),
        Some(Command::Launcher) => return launcher::run().map(|()| ExitCode::SUCCESS),
        _ => {}
    }
    let home = Home::find()?;
    if command.is_none() && io::stdin().is_terminal() {
        return how_to_connect(&home, &serving).map(|()| ExitCode::SUCCESS);
    }
    start_log(&command);
    let names_workspace = !serving.workspace.is_empty();
    let settings = serving.over(Settings::load(&home)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        let server = match command {
            // These are about the user, and work from any folder.
            Some(Command::Plugin(_) | Command::Allow(_) | Command::Sandbox | Command::Log(_)) => {
                Server::new(home, settings, Vec::new())?
            }
            Some(Command::Task(_)) if !names_workspace => Server::new(home, settings, Vec::new())?,
            _ => Server::start(home, settings).await?,
        };
        let work = async {
            match command {
                Some(Command::Tools(list)) => list.run(server).await,
                Some(Command::Call(call)) => call.run(server).await,
                Some(Command::Plugin(command)) => command.run(server).await,
                Some(Command::Task(command)) => command.run(server).await.map(|()| ExitCode::SUCCESS),
                Some(Command::Log(log)) => log.run(server).map(|()| ExitCode::SUCCESS),
                Some(Command::Allow(allow)) => allow.run(server).map(|()| ExitCode::SUCCESS),
                Some(Command::Sandbox) => sandbox::run(server).map(|()| ExitCode::SUCCESS),
                _ => mcp::stdio::serve(server).await.map(|()| ExitCode::SUCCESS),
            }
        };
        // Ctrl-C at a question ends the program at once.
        let code = if server.workspaces.is_empty() { work.await } else { until_signalled(work).await };
        server.stop().await;
        code
    });
    // A thread may be blocked for good on a terminal's stdin.
    runtime.shutdown_background();
    code
}

impl Serving {
    fn over(self, mut settings: Settings) -> Settings {
        let variable = std::env::var_os("MITTEN_WORKSPACE").filter(|paths| !paths.is_empty());
        if !self.workspace.is_empty() {
            settings.workspaces = self.workspace;
        } else if let Some(paths) = variable {
            settings.workspaces = std::env::split_paths(&paths).collect();
        }
        settings.mode = self.mode.unwrap_or(settings.mode);
        settings
    }
}

async fn until_signalled(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Handled, a file size limit is an error like a full disk, and not the end of the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    tokio::select! {
        code = work => code,
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
    }
}

/// The log goes to stderr, as stdout belongs to the protocol.
fn start_log(command: &Option<Command>) {
    use tracing::level_filters::LevelFilter;
    use tracing_subscriber::prelude::*;
    let chosen = std::env::var("MITTEN_LOG").ok().and_then(|level| level.parse().ok());
    // The plugin commands say themselves what the log would.
    let usual = if matches!(command, Some(Command::Plugin(_))) { LevelFilter::ERROR } else { LevelFilter::WARN };
    let filter = tracing_subscriber::filter::Targets::new().with_target("mitten", chosen.unwrap_or(usual));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).without_time().with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
}

/// Asks at the terminal. With no terminal the answer is no.
fn confirm(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("{question} [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn how_to_connect(home: &Home, serving: &Serving) -> Result<()> {
    let workspace = files::real(serving.workspace.first().map_or(".".as_ref(), PathBuf::as_path));
    let server =
        serde_json::json!({ "command": std::env::current_exe()?, "args": ["stdio", "--workspace", workspace] });
    print(&format!(
        "mitten is an MCP server, so a client starts it. Add this to your client's configuration:\n\n{:#}\n\n\
         To try it here:  mitten tools, mitten call list_files, mitten --help\nSettings:        {}\nPlugins:         {}",
        serde_json::json!({ "mcpServers": { "mitten": server } }),
        home.config.display(),
        home.plugins.display(),
    ))
}

/// Prints a line. Text from tools cannot steer a terminal, and a closed pipe is not an error.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let text = text.strip_suffix('\n').unwrap_or(text);
    let written =
        if stdout.is_terminal() { writeln!(stdout, "{}", files::printable(text)) } else { writeln!(stdout, "{text}") };
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
}
