//! This build works with the data of earlier builds, and in one cluster with them.

mod formats;
mod rolling;
