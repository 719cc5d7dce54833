//! What one broker keeps through crashes, power cuts, damage, a full disk and log cleanup.

mod cleanup;
mod crashes;
mod damage;
mod fault_injection;
mod flush_windows;
mod full_disk;
mod power_cuts;
mod shared_files;
