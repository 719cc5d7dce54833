//! Sets up the allocator, and runs the command line.

use std::process::ExitCode;

/// mimalloc keeps freed buffers for reuse and puts them in huge pages. An O_DIRECT write from such
/// pages needs far fewer scatter-gather segments, and takes no page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Never return memory to the kernel. It would be cleared before its next use, and if a
    // hypervisor has reclaimed it meanwhile, that stalls a core for tens of milliseconds.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    flushline::run()
}
