//! Making staged work durable: group commit through the journal, and checkpoints behind it.
//!
//! One round is in flight at a time, and what arrives meanwhile forms the next.

pub(crate) mod checkpoint;
pub(crate) mod debt;
mod flush;
pub(crate) mod journal;
mod plan;
pub(crate) mod reserve;
mod round;
pub(crate) mod space;

pub(crate) use flush::open_segment;
pub(crate) use round::run;
