//! Who may call over HTTP: tokens that the user made, and those that clients got by OAuth.

pub(crate) mod client;
pub(crate) mod oauth;
mod tokens;

pub(crate) use self::tokens::{Keyring, Token, Tokens};
