//! Prometheus metrics.
//!
//! Node-wide metrics are registered once, as the fields of [`Metrics`]. Series that come and go,
//! such as those of topics and groups, are written onto a [`Page`] at each scrape.

mod exporter;
mod latencies;
mod machine;
mod page;
mod registry;
mod stages;

pub(crate) use exporter::Exporter;
pub(crate) use latencies::Latencies;
pub(crate) use machine::{CORE_THREAD_PREFIX, describe_machine};
pub(crate) use page::{Family, Page};
pub(crate) use registry::Metrics;
pub(crate) use stages::{Stage, StageHistograms, StageTimes};
