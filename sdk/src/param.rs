//! Argument types and their schemas. Schemas are built at compile time and stored in the
//! component, so the host lists tools without running anything.

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// A type that a tool can take, alone or in an `Option` or a `Vec`. Put
/// [`#[param]`](macro@crate::param) on an enum or a struct to make it one.
pub trait Param: DeserializeOwned {
    /// The members of its JSON schema, without the braces.
    const SCHEMA: &'static str;
}

macro_rules! params {
    ($schema:literal: $($type:ty),*) => {
        $(impl Param for $type { const SCHEMA: &'static str = $schema; })*
    };
}

params!(r#""type":"string""#: String);
params!(r#""type":"boolean""#: bool);
params!(r#""type":"number""#: f32, f64);
params!(r#""type":"integer""#: i8, i16, i32, i64, isize);
params!(r#""type":"integer","minimum":0"#: u8, u16, u32, u64, usize);
params!(r#""type":"object","additionalProperties":true"#: serde_json::Map<String, serde_json::Value>);

/// Reads a call's arguments.
pub fn parse<T: DeserializeOwned>(arguments: &str) -> Result<T> {
    serde_json::from_str(arguments).map_err(|error| Error::new(format!("An argument does not fit: {error}")))
}

/// The length of [`concat`]'s result.
pub const fn concat_len(parts: &[&str]) -> usize {
    match parts {
        [] => 0,
        [only] => only.len(),
        // Halving keeps a long catalogue within the compiler's limit on recursion.
        _ => {
            let (left, right) = parts.split_at(parts.len() / 2);
            concat_len(left) + concat_len(right)
        }
    }
}

/// Joins constant strings.
pub const fn concat<const N: usize>(mut parts: &[&str]) -> [u8; N] {
    let mut joined = [0; N];
    let mut free = joined.as_mut_slice();
    while let [part, rest @ ..] = parts {
        let (filled, left) = free.split_at_mut(part.len());
        filled.copy_from_slice(part.as_bytes());
        (free, parts) = (left, rest);
    }
    joined
}
