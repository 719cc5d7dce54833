//! `flushline tune` for a workload that the user describes.

use anyhow::ensure;
use flushline_bench::{Acks, Workload};
use flushline_records::batch::Codec;
use serde::Serialize;

use crate::advice::{Advice, Subject};
use crate::change::{Change, Constraints, Producer};
use crate::conditions::{self, Conditions};
use crate::decision::Judge;
use crate::document::Document;
use crate::goals::Goals;
use crate::setting::Setting;
use crate::sweep::{Outcome, Sweep};
use crate::table::Results;
use crate::{Command, Report};

/// The broker's default `message.max.bytes`.
pub(crate) const BATCH_BYTES_MAX_USUAL: u32 = 1_048_588;

/// All that a sweep found.
#[derive(Serialize)]
struct Findings<'a> {
    date: String,
    #[serde(flatten)]
    conditions: Conditions,
    workload: &'a Workload,
    /// Each run ends by killing them all at once.
    nodes_killed: u16,
    repeats: u32,
    goals: Goals,
    #[serde(flatten, serialize_with = "crate::sweep::in_two_lists")]
    outcomes: &'a [Outcome],
    advice: Advice,
}

pub(crate) async fn run(command: &Command) -> anyhow::Result<Report> {
    let (workload, goals, repeats) = (&command.workload, command.goals, command.repeats);
    check(workload)?;
    let constraints = Constraints {
        batch_bytes_max: BATCH_BYTES_MAX_USUAL,
        is_compressed: workload.compression != Codec::None,
    };
    let (current, producers) = (Setting::default(), Producer::candidates(workload, constraints));
    let changes = Change::candidates(current, &producers, Setting::candidates(&goals), &goals);
    let sweep =
        Sweep { workload, timing: command.timing, broker: &command.broker, repeats, watched: None };
    let outcomes = sweep.run(&changes).await?;

    let judge = Judge { outcomes: &outcomes, goals };
    let decision = judge.decide();
    let subject = Subject { workload, current, topic: "TOPIC", connection: &[] };
    let findings = Findings {
        date: conditions::date(),
        conditions: Conditions::of(&command.broker.dir),
        workload,
        nodes_killed: workload.nodes(),
        repeats,
        goals,
        outcomes: &outcomes,
        advice: Advice::new(&decision, &outcomes, &subject),
    };
    let results = Results { judge: &judge, decision: &decision, baseline_name: "default" };
    Ok(Report {
        json: serde_json::to_string_pretty(&findings)?,
        document: findings.document(&results),
        has_recommendation: findings.advice.recommended.is_some(),
    })
}

/// Refuses at once what would otherwise fail, or mislead, after minutes of measuring.
fn check(workload: &Workload) -> anyhow::Result<()> {
    workload.check()?;
    ensure!(
        workload.acks != Acks::None,
        "flush settings bound the loss of acknowledged records; use --acks 1 or all"
    );
    ensure!(
        workload.nodes() == 1 || workload.acks == Acks::All,
        "with replicas, --acks 1 can lose records under any flush setting; use --acks all"
    );
    Ok(())
}

impl Findings<'_> {
    fn document(&self, results: &Results<'_>) -> Document {
        let mut facts = vec![
            ("Goals", self.goals.to_string()),
            ("Workload", self.workload.to_string()),
            ("Date", self.date.clone()),
        ];
        facts.extend(self.conditions.facts());
        facts.push(("Repeats", self.repeats.to_string()));
        let mut blocks = Vec::from(results.plots());
        blocks.extend(self.advice.blocks());
        blocks.extend(results.tables(self.nodes_killed));
        Document {
            verdict: self.advice.verdict,
            headline: results.decision.headline(Change::default()),
            summary: vec![self.advice.reason.clone()],
            warning: self.advice.noise_warning.clone(),
            facts,
            blocks,
        }
    }
}
