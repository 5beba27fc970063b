//! The command line.

mod allow;
mod approve;
mod clients;
mod doctor;
mod log;
mod plugin;
mod registries;
mod remote;
mod sandbox;
mod serve;
mod setup;
mod task;
mod token;
mod tools;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use futures_util::FutureExt;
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

#[derive(Args, Default)]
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
    /// Serve MCP over HTTP, to those who have a token.
    Http {
        /// [default: 127.0.0.1:3000] [env: MITTEN_HTTP_LISTEN]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Choose workspaces, make the sandbox work, and allow the usual hosts.
    Setup(setup::Setup),
    /// Check the set-up, and say how to fix what is wrong.
    Doctor(doctor::Doctor),
    /// Print a client's configuration.
    PrintConfig(clients::PrintConfig),
    /// Offer the server at a public HTTPS address of your own.
    #[command(subcommand)]
    Remote(remote::Command),
    /// Make, list and revoke tokens.
    #[command(subcommand)]
    Token(token::Command),
    /// Answer what waits for you: a write, a command, a host or a client's sign-in.
    Approve(approve::Approve),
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
    let command = match command.unwrap_or(Command::Stdio) {
        // Taking access away must work even when the settings are broken.
        Command::Token(command) => return command.run(&home, serving).map(|()| ExitCode::SUCCESS),
        Command::Approve(approve) => return approve.run(&home, &serving).map(|()| ExitCode::SUCCESS),
        other => other,
    };
    let mut settings = serving.over(Settings::load(&home)?);
    if let Command::Http { listen: Some(listen) } = command {
        settings.http.listen = listen;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        // The others are about the user, and work from any folder.
        let opens_workspaces =
            matches!(command, Command::Stdio | Command::Http { .. } | Command::Tools(_) | Command::Call(_))
                || matches!(command, Command::Task(_)) && !serving.workspace.is_empty();
        let server = if opens_workspaces {
            Server::start(home, settings).await?
        } else {
            Server::new(home, settings, Vec::new())?
        };
        // Ctrl-C at a question ends the program at once, and `http` stops in its own time.
        let code = if opens_workspaces && !matches!(command, Command::Http { .. }) {
            let signal = signalled()?;
            tokio::select! { code = command.run(server, &serving) => code, code = signal => Ok(code) }
        } else {
            command.run(server, &serving).await
        };
        server.stop().await;
        code
    });
    // A thread may be blocked for good on a terminal's stdin.
    runtime.shutdown_background();
    code
}

impl Command {
    async fn run(self, server: &'static Server, serving: &Serving) -> Result<ExitCode> {
        match self {
            Self::Tools(list) => return list.run(server).await,
            Self::Call(call) => return call.run(server).await,
            Self::Plugin(command) => return command.run(server).await,
            Self::Setup(setup) => return setup.run(server, serving).await,
            Self::Doctor(doctor) => return doctor.run(server).await,
            Self::Remote(command) => return command.run(server, serving).await,
            Self::PrintConfig(config) => config.run(server, serving),
            Self::Task(command) => command.run(server).await,
            Self::Log(log) => log.run(server),
            Self::Allow(allow) => allow.run(server),
            Self::Sandbox => sandbox::run(server),
            Self::Http { .. } => serve::http(server, signalled()?.map(drop)).await,
            _ => mcp::stdio::serve(server).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl Serving {
    /// For a command on which these flags would have no effect.
    fn refuse(&self, remedy: &str) -> Result<()> {
        anyhow::ensure!(
            self.workspace.is_empty() && self.mode.is_none(),
            "--workspace and --mode do nothing here: {remedy}"
        );
        Ok(())
    }

    fn over(&self, mut settings: Settings) -> Settings {
        let variable = std::env::var_os("MITTEN_WORKSPACE").filter(|paths| !paths.is_empty());
        if !self.workspace.is_empty() {
            settings.workspaces.clone_from(&self.workspace);
        } else if let Some(paths) = variable {
            settings.workspaces = std::env::split_paths(&paths).collect();
        }
        settings.mode = self.mode.unwrap_or(settings.mode);
        settings
    }
}

/// Ends on Ctrl-C or a request to stop, with the exit code for it.
fn signalled() -> Result<impl Future<Output = ExitCode>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Handled, a file size limit is an error like a full disk, and not the end of the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    Ok(async move { ExitCode::from(tokio::select! { _ = interrupt.recv() => 130, _ = terminate.recv() => 143 }) })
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
    Ok(["y", "yes"].contains(&ask(&format!("{question} [y/N]"))?.to_lowercase().as_str()))
}

fn ask(question: &str) -> Result<String> {
    eprint!("{question} ");
    Ok(io::stdin().lines().next().context("the question was not answered")??.trim().into())
}

fn how_to_connect(home: &Home, serving: &Serving) -> Result<()> {
    let workspace = files::real(serving.workspace.first().map_or(".".as_ref(), PathBuf::as_path));
    let server =
        serde_json::json!({ "command": std::env::current_exe()?, "args": ["stdio", "--workspace", workspace] });
    print(&format!(
        "mitten is an MCP server, so a client starts it. Add this to your client's configuration:\n\n{:#}\n\n\
         Your client's:   mitten print-config CLIENT\nFirst steps:     mitten setup, mitten call list_files, mitten --help\nSettings:        {}\nPlugins:         {}",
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
