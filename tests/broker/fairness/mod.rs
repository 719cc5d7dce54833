//! No client, and no other program on the machine, holds up a write for long.

mod shared_cpu;
mod slow_uploads;
