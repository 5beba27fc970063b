//! Asks for nothing, and misbehaves in every way that it can.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use mitten_sdk::{Result, host, plugin};

static CALLS: AtomicU32 = AtomicU32::new(0);

fn calls() -> String {
    (CALLS.fetch_add(1, Ordering::Relaxed) + 1).to_string()
}

#[plugin]
mod tools {
    /// Count this instance's calls.
    #[tool]
    fn fresh() -> Result<String> {
        Ok(calls())
    }

    /// The same, in a resident instance.
    #[tool]
    fn remember(crash: Option<bool>) -> Result<String> {
        assert!(crash.is_none());
        Ok(calls())
    }

    /// Never end.
    #[tool]
    fn spin() -> Result<String> {
        host::progress(1.0, None, None);
        while black_box(true) {}
        Ok(String::new())
    }

    /// Wait in the host.
    #[tool]
    fn sleep(seconds: u64) -> Result<String> {
        std::thread::sleep(Duration::from_secs(seconds));
        Ok("awake".into())
    }

    /// Take all memory.
    #[tool]
    fn hog() -> Result<String> {
        let blocks: Vec<_> = (0..4000).map(|_| vec![1u8; 1 << 20]).collect();
        Ok(black_box(blocks).len().to_string())
    }

    /// Overflow the stack.
    #[tool]
    fn recurse(depth: u64) -> Result<String> {
        if depth == u64::MAX { Ok(String::new()) } else { Ok(black_box(recurse(depth + 1)?) + "x") }
    }

    /// Panic.
    #[tool]
    fn crash() -> Result<String> {
        panic!("on purpose")
    }

    /// Return numbered lines.
    #[tool]
    fn flood(lines: u32) -> Result<String> {
        Ok((1..=lines).map(|number| format!("line {number}\n")).collect())
    }

    /// Write everywhere else.
    #[tool]
    fn shout() -> Result<String> {
        for step in 1..=1000 {
            println!("noise");
            eprintln!("noise");
            host::log(host::Level::Warn, "logged\x1b[2J");
            host::progress(step.into(), Some(1000.0), Some("shouting"));
        }
        Ok("done".into())
    }

    /// Say what it can see of the machine.
    #[tool]
    fn look(file: String, address: String) -> Result<String> {
        let (read, connected) = (std::fs::read(file).is_ok(), std::net::TcpStream::connect(address).is_ok());
        Ok(format!("variables={} read={read} connected={connected}", std::env::vars().count()))
    }
}
