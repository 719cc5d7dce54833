//! The encodings of calls to the controller, and of its replies.

use super::messages::{Call, Reply};
use crate::cluster::pinned::check;

const SAMPLES: &str = include_str!("format.txt");

#[test]
fn calls_and_replies_keep_their_encodings() {
    check::<Call>(SAMPLES, "Call");
    check::<Reply>(SAMPLES, "Reply");
}
