//! The commands that connect to a broker, run as a user types them.

use super::{Broker, flushline};

/// Runs `flushline {line}` against `node`, in the node's working directory. Returns standard
/// output, or standard error if the command failed.
pub(crate) fn command(node: &Broker, line: &str) -> Result<String, String> {
    let mut command = flushline();
    command.current_dir(node.scratch()).args(line.split_whitespace());
    outcome(command.args(["--bootstrap-server", &node.address()]))
}

pub(crate) fn outcome(command: &mut std::process::Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
