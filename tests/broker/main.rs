//! The broker from outside: the real binary, through sockets, signals and files.

#[path = "../harness/mod.rs"]
mod harness;

mod admin;
mod clients;
mod cluster;
mod commands;
mod differential;
mod fairness;
mod groups;
mod http;
mod metrics;
mod operating;
mod protocol;
mod security;
mod startup;
mod storage;
mod transactions;
mod upgrade;
