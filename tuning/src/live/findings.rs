//! All that was learnt of a running broker, and the report of it.

use flushline_bench::Workload;
use flushline_bench::summary::{MIB, figure};
use serde::Serialize;

use super::describe::TopicConfig;
use super::diagnosis::Limit;
use super::traffic::{STAGES, Traffic};
use crate::advice::Advice;
use crate::change::Change;
use crate::conditions::Conditions;
use crate::decision::{Decision, Judge};
use crate::document::{Block, Document};
use crate::goals::Goals;
use crate::sweep::Outcome;
use crate::table::Results;

const SHARED: &str = "The broker sees requests, not producers, so figures are means over all of a \
    topic's producers. Syncs and stages are those of the topic's busiest node, for all its topics.";
const PREDICTED: &str = "A prediction is the observed rate, scaled by the ratio of a changed run to \
    an unchanged one. It holds if the application has that many records to send. All other figures \
    below are the replay's own.";

#[derive(Serialize)]
pub(super) struct Findings<'a> {
    pub(super) date: String,
    pub(super) bootstrap_server: &'a str,
    pub(super) nodes: usize,
    pub(super) cores: usize,
    /// Of the watched nodes' data directories.
    pub(super) disk_bytes: f64,
    pub(super) watched_seconds: f64,
    pub(super) goals: Goals,
    /// Never empty. Only the first can have a replay.
    pub(super) topics: Vec<TopicFindings>,
    /// What was left out, and why.
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct TopicFindings {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) config: TopicConfig,
    pub(super) observed: Traffic,
    /// The observed shape. Each field is an option of `flushline bench`.
    pub(super) bench: Workload,
    pub(super) bench_flags: String,
    pub(super) limit: Limit,
    #[serde(skip)]
    pub(super) decision: Decision,
    pub(super) advice: Advice,
    pub(super) replay: Option<Replay>,
}

#[derive(Serialize)]
pub(super) struct Replay {
    #[serde(flatten)]
    pub(super) conditions: Conditions,
    pub(super) repeats: u32,
    #[serde(flatten, serialize_with = "crate::sweep::in_two_lists")]
    pub(super) outcomes: Vec<Outcome>,
}

impl Findings<'_> {
    pub(super) fn document(&self) -> Document {
        let first = &self.topics[0];
        let (mut headline, mut summary) = (first.heading(), first.summary());
        if !self.goals.is_empty() {
            summary.insert(0, format!("{headline}."));
            headline = first.decision.headline(Change::of_setting(first.config.setting));
        }
        let mut facts = self.facts();
        let mut blocks = first.advice.blocks();
        blocks.extend(self.tables());
        blocks.extend(self.notes.iter().cloned().map(Block::Note));
        if let Some(replay) = &first.replay {
            facts.push(("Replayed", format!("{}; {} repeats", first.bench, replay.repeats)));
            facts.extend(replay.conditions.facts());
            let judge = Judge { outcomes: &replay.outcomes, goals: self.goals };
            let results =
                Results { judge: &judge, decision: &first.decision, baseline_name: "as observed" };
            blocks.push(Block::Heading(format!("Replay of {}", first.name)));
            blocks.push(Block::Text(PREDICTED.into()));
            blocks.extend(results.plots());
            blocks.extend(results.tables(first.bench.nodes()));
        }
        for topic in &self.topics[1..] {
            blocks.push(Block::Heading(topic.heading()));
            blocks.extend(topic.summary().into_iter().map(Block::Text));
            blocks.extend(topic.advice.blocks());
        }
        let warning = first.advice.noise_warning.clone();
        Document { verdict: first.advice.verdict, headline, summary, warning, facts, blocks }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { bootstrap_server, nodes, cores, watched_seconds, .. } = self;
        let gib = figure(self.disk_bytes / MIB / 1024.0);
        let watched = format!(
            "{bootstrap_server}, for {watched_seconds:.1} s: {nodes} node(s), with {cores} core(s) \
             and {gib} GiB of disk"
        );
        vec![("Goals", self.goals.to_string()), ("Date", self.date.clone()), ("Watched", watched)]
    }

    fn tables(&self) -> [Block; 5] {
        let mut traffic = vec![cells(&[
            "topic",
            "records/s",
            "MiB/s",
            "records/batch",
            "bytes/batch",
            "batches/request",
            "in flight",
            "flush setting",
            "limited by",
        ])];
        let mut times = vec![cells(&["topic", "request", "disk sync", "disk sync p99, at most"])];
        times[0].extend(STAGES.map(|stage| format!("in {stage}")));
        for TopicFindings { name, config, observed, limit, .. } in &self.topics {
            let mut row = vec![name.clone()];
            let figures = [
                observed.records_per_second,
                observed.bytes_per_second / MIB,
                observed.records_per_batch,
                observed.batch_bytes,
                observed.batches_per_request,
                observed.requests_in_flight,
            ];
            row.extend(figures.map(figure));
            row.extend([config.setting.to_string(), limit.name().to_owned()]);
            traffic.push(row);

            let node = &observed.node;
            let p99 = node.sync_p99_ms.map_or("-".into(), figure);
            let mut row =
                vec![name.clone(), figure(observed.request_ms), figure(node.sync_ms), p99];
            row.extend(STAGES.map(|stage| figure(node.stage_ms(stage))));
            times.push(row);
        }
        [
            Block::Heading("Busy topics".into()),
            Block::Table(traffic),
            Block::Heading("Time per request, in ms".into()),
            Block::Table(times),
            Block::Note(SHARED.into()),
        ]
    }
}

fn cells(texts: &[&str]) -> Vec<String> {
    texts.iter().copied().map(String::from).collect()
}

impl TopicFindings {
    fn heading(&self) -> String {
        format!("Topic {} is limited by {}", self.name, self.limit.name())
    }

    fn summary(&self) -> Vec<String> {
        let rate = figure(self.observed.records_per_second);
        vec![
            format!("It receives {rate} records/s. {}", self.limit.evidence(&self.observed)),
            self.advice.reason.clone(),
            self.limit.other_remedy().into(),
        ]
    }
}
