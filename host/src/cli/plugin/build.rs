//! `mitten plugin new` and `build`. The SDK and the WIT travel inside this binary, and are
//! written to the project's `.mitten` folder.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::cli::print;
use crate::files;
use crate::policy::Manifest;
use crate::registry::{self, Description};
use crate::settings::Home;

/// Each file's path in the repository, and its text.
static SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

const TARGET: &str = "wasm32-wasip2";
const COMPONENTIZE_PY: &str = "componentize-py==0.25.*";
const JCO: [&str; 2] = ["@bytecodealliance/jco@1", "@bytecodealliance/componentize-js@0.23"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(in crate::cli) enum Language {
    Rust,
    Python,
    Js,
}

pub(super) fn new_project(name: &str, language: Language) -> Result<()> {
    Manifest::named(name)?;
    ensure!(name.starts_with(|first: char| first.is_ascii_alphabetic()), "the name must start with a letter");
    let (folder, own) = (Path::new(name), ["rust/", "python/", "js/"][language as usize]);
    fs::create_dir(folder).with_context(|| format!("./{name} cannot be made"))?;
    for (path, text) in under("sdk/templates/") {
        if let Some(path) = path.strip_prefix(own).or(Some(path).filter(|path| !path.contains('/'))) {
            put(
                &folder.join(path.trim_end_matches(".in").replace("gitignore", ".gitignore")),
                &text.replace("NAME", name),
            )?;
        }
    }
    write_sdk(folder, language)?;
    print(&format!(
        "Made ./{name}. Next:\n  mitten plugin add {name}     # or `mitten plugin dev {name}`, to reload on each save\n  mitten call {name}_greet name=Ada"
    ))
}

/// Returns the path of the component.
pub(super) fn build(home: &Home, folder: &Path) -> Result<PathBuf> {
    let folder = files::real(folder);
    let text = files::read_optional(&folder.join("plugin.toml"))?.map(|bytes| files::text(&bytes));
    let text = text.with_context(|| {
        format!("{} has no plugin.toml. Start a plugin with `mitten plugin new NAME`", folder.display())
    })?;
    let manifest = Manifest::parse(&text).context("plugin.toml")?;
    let sources = [("Cargo.toml", Language::Rust), ("app.py", Language::Python), ("app.js", Language::Js)];
    let (_, language) = sources
        .into_iter()
        .find(|(file, _)| folder.join(file).exists())
        .context("there is no Cargo.toml, app.py or app.js")?;
    write_sdk(&folder, language)?;
    let project = Project { folder: &folder, manifest: &manifest, tools: files::real(&home.cache.join("toolchains")) };
    let wasm = match language {
        Language::Rust => project.rust()?,
        Language::Python => registry::with_sections(project.python()?, &text),
        Language::Js => registry::with_sections(project.js()?, &text),
    };
    Description::validated(&wasm, None, "").context("the component that was built")?;
    let output = folder.join(format!("target/{}.wasm", manifest.name));
    files::replace(&output, &wasm)?;
    Ok(output)
}

fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    SDK.iter().filter_map(move |&(path, text)| Some((path.strip_prefix(prefix)?, text)))
}

/// A file that is already right is left alone, so that nothing is rebuilt.
fn put(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text))
        .with_context(|| path.display().to_string())
}

fn write_sdk(project: &Path, language: Language) -> Result<()> {
    let parts: &[(&str, &str)] = match language {
        Language::Rust => {
            &[("sdk/src/", "sdk/src/"), ("sdk/macros/", "sdk/macros/"), ("sdk/Cargo", "sdk/Cargo"), ("wit/", "wit/")]
        }
        Language::Python => &[("sdk/python/", ""), ("wasi/", "wit/deps/"), ("wit/", "wit/deps/mitten/")],
        Language::Js => &[("sdk/js/", ""), ("wit/", "wit/deps/mitten/")],
    };
    for (from, to) in parts {
        under(from).try_for_each(|(path, text)| put(&project.join(format!(".mitten/{to}{path}")), text))?;
    }
    // The SDK's crates take their versions from the repository's workspace.
    if let (Language::Rust, Some((_, text))) = (language, under("Cargo.toml").next()) {
        let mut root: toml_edit::DocumentMut = text.parse()?;
        root.remove("profile");
        root["workspace"]["members"] = toml_edit::value(toml_edit::Array::from_iter(["sdk", "sdk/macros"]));
        root["workspace"]["default-members"] = toml_edit::Item::None;
        put(&project.join(".mitten/Cargo.toml"), &root.to_string())?;
    }
    Ok(())
}

struct Project<'a> {
    folder: &'a Path,
    manifest: &'a Manifest,
    /// Where a missing componentizer is installed.
    tools: PathBuf,
}

impl Project<'_> {
    fn rust(&self) -> Result<Vec<u8>> {
        let library = self.run("rustc", &["--print", "target-libdir", "--target", TARGET])?;
        if !Path::new(library.trim()).is_dir() {
            self.run("rustup", &["target", "add", TARGET])
                .with_context(|| format!("Rust's {TARGET} target is missing"))?;
        }
        let messages =
            self.run("cargo", &["build", "--release", "--target", TARGET, "--message-format=json-render-diagnostics"])?;
        let artifact = |line: &str| {
            Some(serde_json::from_str::<serde_json::Value>(line).ok()?["filenames"][0].as_str()?.to_owned())
        };
        let built = messages.lines().filter_map(artifact).rfind(|file| file.ends_with(".wasm"));
        Ok(fs::read(built.context("cargo built no .wasm: is the crate a cdylib?")?)?)
    }

    /// The component, and its tools. They are read by the machine's own Python, which is far quicker than compiling the component.
    fn python(&self) -> Result<(Vec<u8>, String)> {
        let tools = self.run(
            "python3",
            &[
                "-B",
                "-c",
                "import sys; sys.path[:0] = ['.mitten', 'vendor']; import app, mitten; print(mitten.catalogue())",
            ],
        )?;
        let environment = self.tools.join("python").to_string_lossy().into_owned();
        let componentize = self.program("componentize-py", &format!("{environment}/bin"), || {
            self.run("python3", &["-m", "venv", &environment])?;
            self.run(&format!("{environment}/bin/pip"), &["install", "--quiet", COMPONENTIZE_PY])
        })?;
        // JavaScript's engine imports this by itself.
        let version =
            under("wasi/http.wit").find_map(|(_, text)| text.split_once("package wasi:http@")?.1.split(';').next());
        let version = version.filter(|_| self.manifest.hosts().next().is_some());
        self.write_world(version.map(|version| format!("wasi:http/outgoing-handler@{version}")))?;
        let fixed = "--quiet -d .mitten/wit -w plugin componentize entry -p . -p .mitten -o .mitten/out.wasm";
        let mut arguments: Vec<_> = fixed.split(' ').collect();
        arguments.extend(["-p", "vendor"].into_iter().filter(|_| self.folder.join("vendor").is_dir()));
        self.run(&componentize, &arguments)?;
        Ok((fs::read(self.folder.join(".mitten/out.wasm"))?, tools))
    }

    fn js(&self) -> Result<(Vec<u8>, String)> {
        let tools = self.run(
            "node",
            &[
                "--input-type=module",
                "-e",
                "import './app.js'; import { handler } from './.mitten/mitten.js'; console.log(handler.catalogue())",
            ],
        )?;
        let prefix = self.tools.join("js").to_string_lossy().into_owned();
        let jco = self.program("jco", &format!("{prefix}/node_modules/.bin"), || {
            self.run(
                "npm",
                &[&["install", "--no-audit", "--no-fund", "--loglevel=error", "--prefix", &prefix][..], &JCO].concat(),
            )
        })?;
        let import = |name| {
            format!("import * as {name} from \"{}\";\ninterfaces.{name} = {name};\n", Manifest::import_name(name))
        };
        let imports: String = self.manifest.interfaces().map(import).collect();
        let start =
            r#"import { interfaces } from "./mitten.js"; import "../app.js"; export { handler } from "./mitten.js";"#;
        put(&self.folder.join(".mitten/entry.js"), &format!("{start}\n{imports}"))?;
        self.write_world(None)?;
        let fixed = "componentize .mitten/entry.js --wit .mitten/wit --world-name plugin --out .mitten/out.wasm --bundle --bundle-config .mitten/bundle.js";
        let mut arguments: Vec<_> = fixed.split(' ').collect();
        arguments.extend(
            ["--disable", "fetch-event"].into_iter().chain(self.manifest.hosts().next().is_none().then_some("http")),
        );
        self.run(&jco, &arguments)?;
        Ok((fs::read(self.folder.join(".mitten/out.wasm"))?, tools))
    }

    /// These languages import a whole world, so it holds only what the manifest declares.
    fn write_world(&self, more: Option<String>) -> Result<()> {
        let imports: String = self
            .manifest
            .interfaces()
            .map(Manifest::import_name)
            .chain(more)
            .map(|name| format!("    import {name};\n"))
            .collect();
        let world = format!(
            "package local:plugin;\n\nworld plugin {{\n{imports}    export {};\n}}\n",
            Manifest::import_name("handler")
        );
        put(&self.folder.join(".mitten/wit/world.wit"), &world)
    }

    /// The one on the PATH, or else our own in `folder`, installed if need be.
    fn program(&self, name: &str, folder: &str, install: impl FnOnce() -> Result<String>) -> Result<String> {
        if std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|entry| entry.join(name).is_file())
        {
            return Ok(name.into());
        }
        if !Path::new(folder).join(name).exists() {
            eprintln!("Installing {name} in {}, once.", self.tools.display());
            files::make_private_folder(&self.tools)?;
            install()?;
        }
        Ok(format!("{folder}/{name}"))
    }

    /// Returns its stdout. Its stderr goes to the user.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder).stdin(Stdio::null()).stderr(Stdio::inherit());
        if !io::stderr().is_terminal() {
            command.env("NO_COLOR", "1");
        }
        let output = command.output().with_context(|| format!("{program} is needed, and cannot be run"))?;
        if !output.status.success() {
            bail!("{program} failed ({})", output.status);
        }
        Ok(files::text(&output.stdout))
    }
}
