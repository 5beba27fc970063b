//! Tests of the real binary, as one program so that they link once.

mod cli;
mod clients;
mod crashes;
mod editing;
mod harness;
mod hiding;
mod plugins;
mod protocol;
mod reading;
mod rewinding;
