//! Builds the built-in plugins, and writes the lists that embed them and the SDK in the binary.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use sha2::{Digest, Sha256};

const TARGET: &str = "wasm32-wasip2";
const PLUGINS: [&str; 2] = ["fs", "shell"];

fn main() {
    if let Err(problem) = build() {
        println!("cargo::error={problem}");
    }
}

fn build() -> Result<(), Box<dyn std::error::Error>> {
    for input in ["../plugins", "../sdk", "../wit", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    ensure_target()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. Every profile shares one build of the plugins.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("plugins");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--profile", "plugin", "--target", TARGET, "--target-dir"]).arg(&target_dir);
    cargo.args(PLUGINS.map(|name| format!("--package=mitten-{name}")));
    // The host's flags and clippy's wrapper are not meant for the plugins.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128").env_remove("RUSTC_WORKSPACE_WRAPPER");
    let built = cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    if !built.status.success() {
        return Err("the built-in plugins did not build: see the errors below".into());
    }
    fs::write(out.join("sdk.rs"), sdk_list(&wasi_wit(&String::from_utf8(built.stdout)?)?)?)?;
    let mut list = String::from("&[");
    for name in PLUGINS {
        let file = format!("mitten_{name}.wasm");
        let wasm = fs::read(target_dir.join(TARGET).join("plugin").join(&file))?;
        fs::write(out.join(&file), &wasm)?;
        write!(list, "({:?}, include_bytes!({:?})),", hex::encode(Sha256::digest(&wasm)), out.join(&file))?;
    }
    Ok(fs::write(out.join("built_in.rs"), list + "]")?)
}

/// Python's componentizer needs WASI's WIT, which comes with the `wasip2` crate that cargo has just built.
fn wasi_wit(messages: &str) -> Result<PathBuf, &'static str> {
    let mut all = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let message = all.find(|message| message["target"]["name"] == "wasip2").unwrap_or_default();
    Ok(Path::new(message["manifest_path"].as_str().ok_or("cargo did not build wasip2")?).with_file_name("wit/deps"))
}

/// What `mitten plugin new` needs, so that it works with no checkout.
fn sdk_list(wasi: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let (root, mut list) = (Path::new("..").canonicalize()?, String::from("&["));
    for entry in fs::read_dir(wasi)? {
        let entry = entry?;
        write!(list, "({:?}, include_str!({:?})),", Path::new("wasi").join(entry.file_name()), entry.path())?;
    }
    let mut waiting = ["Cargo.toml", "wit", "sdk"].map(PathBuf::from).to_vec();
    while let Some(path) = waiting.pop() {
        if root.join(&path).is_file() {
            write!(list, "({path:?}, include_str!({:?})),", root.join(&path))?;
            continue;
        }
        for entry in fs::read_dir(root.join(&path))? {
            let name = entry?.file_name();
            let is_source =
                !name.to_string_lossy().starts_with(['.', '_']) && name != "examples" && name != "node_modules";
            waiting.extend(is_source.then(|| path.join(name)));
        }
    }
    Ok(list + "]")
}

fn ensure_target() -> Result<(), Box<dyn std::error::Error>> {
    // Not every Rust comes from rustup, so rustc is the one to ask.
    let printed = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    let folder = String::from_utf8(printed.stdout)?;
    let installed = || Path::new(folder.trim()).is_dir();
    if !installed() {
        let _ = Command::new("rustup").args(["target", "add", TARGET]).status();
    }
    if installed() {
        Ok(())
    } else {
        Err(format!("Rust's {TARGET} target is missing: run `rustup target add {TARGET}`").into())
    }
}
