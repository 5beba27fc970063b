//! Tests of the real binary, as one program so that they link once.

mod cli;
mod clients;
mod commands;
mod confinement;
mod crashes;
mod editing;
mod harness;
mod hiding;
mod network;
mod plugins;
mod projects;
mod protocol;
mod reading;
mod rewinding;
