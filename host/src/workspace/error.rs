//! Failures that a plugin can handle. Each message is ready for the model to read.

use std::fmt::Display;
use std::io::{self, ErrorKind};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    NotFound,
    Denied,
    Conflict,
    Exists,
    WrongKind,
    TooLarge,
    Full,
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// What the system said about `subject`.
    pub(crate) fn io(subject: impl Display, error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::new(Code::NotFound, format!("{subject} does not exist.")),
            ErrorKind::NotADirectory => {
                Self::new(Code::WrongKind, format!("{subject}: a file is where a folder is needed."))
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Self::new(Code::Full, format!("{subject}: the disk is full. Free some space, then try again."))
            }
            _ => Self::new(Code::Other, format!("{subject}: {error}.")),
        }
    }
}
