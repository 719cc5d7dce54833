//! The findings as one HTML page that loads nothing and runs no script.

use flushline_bench::page::{STYLE, encode_text, table_rows};

use crate::plot::{self, Series};
use crate::{Findings, table};

const THROUGHPUT: [Series; 1] = [("acknowledged", |outcome| outcome.records_per_second)];
const LATENCY: [Series; 3] = [
    ("p99, acknowledged", |outcome| outcome.acknowledgement.p99_ms),
    ("p99, produced to consumed", |outcome| outcome.produce_to_consume.p99_ms),
    ("p50, acknowledged", |outcome| outcome.acknowledgement.p50_ms),
];

pub(crate) fn html(findings: &Findings<'_>) -> String {
    let lines = table::lines_to_paste(findings);
    format!(
        include_str!("page.html"),
        style = STYLE,
        workload = encode_text(&findings.workload.to_string()),
        repeats = findings.repeats,
        dir = encode_text(&findings.dir),
        reason = encode_text(&findings.advice.reason),
        lines = encode_text(&lines),
        throughput = plot::svg(findings, "records/s", &THROUGHPUT, findings.goals.min_throughput),
        latency = plot::svg(findings, "ms", &LATENCY, findings.goals.max_p99_ms),
        speed = table_rows(&table::speed(findings)),
        cost = table_rows(&table::cost(findings)),
        legend = table::legend(findings),
    )
}
