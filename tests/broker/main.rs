//! The broker from outside: the real binary, through sockets, signals and files.

#[path = "../harness/mod.rs"]
mod harness;

mod admin_calls;
mod admin_commands;
mod administration;
mod bad_input;
mod broker_settings;
mod cleanup;
mod cluster;
mod cluster_calls;
mod crashes;
mod damage;
mod differential;
mod doctor;
mod fault_tools;
mod full_disk;
mod greedy_consumers;
mod groups;
mod http;
mod installing;
mod metrics;
mod offline_tools;
mod operating;
mod power_cuts;
mod producers;
mod programs;
mod protocol;
mod released;
mod security;
mod starting;
mod stock_clients;
mod topic_settings;
mod transactions;
mod windows;
