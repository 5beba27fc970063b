//! Tests of the real binary, as one program so that they link once.

mod auditing;
mod authoring;
mod cli;
mod clients;
mod commands;
mod confinement;
mod crashes;
mod draining;
mod editing;
mod gates;
mod harness;
mod hiding;
mod installing;
mod network;
mod plugins;
mod projects;
mod protocol;
mod reading;
mod requests;
mod rewinding;
mod tasks;
