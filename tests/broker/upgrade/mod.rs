//! This build works with the data of earlier builds.

mod formats;
