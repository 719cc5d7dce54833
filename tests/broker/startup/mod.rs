//! Starting a broker: the checks that it makes, and the files that ship with it.

mod checks;
mod packaging;
