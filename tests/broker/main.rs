//! The broker from outside: the real binary, through sockets, signals and files.

#[path = "../harness/mod.rs"]
mod harness;

mod bad_input;
mod crashes;
mod damage;
mod groups;
mod power_cuts;
mod protocol;
mod starting;
mod stock_clients;
mod windows;
