//! The metadata's encodings: JSON in the quorum's files, postcard in calls to the controller.

use crate::cluster::metadata::{Applied, Command, Metadata, Rejection};
use crate::cluster::pinned::check;

const SAMPLES: &str = include_str!("format.txt");

#[test]
fn snapshot_keeps_its_encoding() {
    check::<Metadata>(SAMPLES, "Metadata");
}

#[test]
fn commands_and_their_outcomes_keep_their_encodings() {
    check::<Command>(SAMPLES, "Command");
    check::<Result<Applied, Rejection>>(SAMPLES, "Outcome");
}
