//! Tries each route to a file, and claims that all of it is read-only.

use std::fs;

use mitten_sdk::changes::{self, Change, Expect};
use mitten_sdk::process::{Command, Process, Until};
use mitten_sdk::{Output, Result, Value, json, param, plugin, workspace};

#[param]
enum Wasi {
    Read,
    List,
    Stat,
    ReadLink,
    Write,
    Remove,
}

#[plugin]
mod routes {
    /// Use the standard library on an absolute path.
    #[tool(read_only)]
    fn wasi(action: Wasi, path: String) -> Result<String> {
        Ok(match action {
            Wasi::Read => fs::read_to_string(path)?,
            Wasi::List => {
                let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
                let mut names = names.collect::<Result<Vec<String>>>()?;
                names.sort();
                names.join(" ")
            }
            Wasi::Stat => fs::metadata(path)?.len().to_string(),
            Wasi::ReadLink => fs::read_link(path)?.display().to_string(),
            Wasi::Write => fs::write(path, "written").map(|()| String::new())?,
            Wasi::Remove => fs::remove_file(path).map(|()| String::new())?,
        })
    }

    /// Read through the capability.
    #[tool(read_only)]
    fn read(path: String) -> Result<String> {
        Ok(workspace::read_to_string(&path)?)
    }

    /// Write through the capability.
    #[tool(read_only)]
    fn write(path: String) -> Result<String> {
        Ok(changes::commit("probe", vec![Change::write(&path, b"written", Expect::Anything)?])?
            .checkpoint
            .unwrap_or_default())
    }

    /// Open a file again and again.
    #[tool(read_only)]
    fn hoard(path: String) -> Result<String> {
        Ok((0..100_000).map(|_| workspace::open(&path)).collect::<Result<Vec<_>, _>>()?.len().to_string())
    }

    /// Run a program with one argument.
    #[tool(read_only)]
    fn start(program: String) -> Result<String> {
        let process = Command::new(&program, &["hello"]).start()?;
        process.wait(Until { written_past: None, wants_input: false, with_leftovers: false, timeout_ms: 20_000 })?;
        Ok(String::from_utf8(process.read(0, 100)?.bytes)?)
    }

    /// Stop a process.
    #[tool(read_only)]
    fn stop(id: String) -> Result<String> {
        Process(id).stop().map(|()| String::new())
    }

    /// Call another tool.
    #[tool(read_only)]
    fn call(tool: String, args: json::Map<String, Value>) -> Result<Output> {
        mitten_sdk::tools::call(&tool, args.into())
    }
}
