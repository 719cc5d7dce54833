//! This broker's registration, its unfencing and its controlled shutdown (KIP-631).

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::calls::CALL_TIME_MAX;
use super::findings::Findings;
use super::run_record::RunRecord;
use super::state::Controller;
use super::unclean_recovery;
use crate::cluster::metadata::{Broker, BrokerState, Command, Metadata, Registration};
use crate::cluster::quorum::VotePolicy;
use crate::config::{Endpoint, FlushRule};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a starting broker waits for the elections that its return has made possible.
const ELECTIONS_WAIT_MAX: Duration = Duration::from_secs(2);
/// How long a broker that stops waits for others to take its partitions.
const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(4);

impl Controller {
    /// Waits until this node can serve what it should lead.
    pub(crate) async fn joined(&self) {
        let mut snapshots = self.quorum.snapshots();
        let has_joined = |it: &Metadata| {
            self.own(it).is_some() && self.unrecorded_windows(&Metadata::default(), it).is_empty()
        };
        let _ = snapshots.wait_for(|metadata| has_joined(metadata)).await;
        let elected = snapshots.wait_for(|metadata| {
            metadata.election_rules() == self.settings.cluster.election_rules
                && unclean_recovery::due(metadata).is_empty()
        });
        let _ = timeout(ELECTIONS_WAIT_MAX, elected).await;
    }

    /// Registers this broker. After that, unfences it whenever it is fenced, and records its flush
    /// windows.
    pub(super) async fn stay_registered(&self, findings: Findings, record: RunRecord) {
        let node = self.settings.node_id;
        let (mut snapshots, mut last_logged) = (self.quorum.snapshots(), None);
        if findings.has_crashed && findings.has_logs {
            tracing::warn!(
                "the last run did not stop cleanly, or a repair followed it; starting a new leader epoch"
            );
        }
        self.prepare_registration(&record, findings.has_crashed).await;
        let mut findings = Some(findings);
        // The latest snapshot in which every flush window was on record.
        let mut recorded = Arc::<Metadata>::default();
        loop {
            let metadata = snapshots.borrow_and_update().clone();
            let commands = match self.own(&metadata) {
                _ if self.is_leaving.get() => return,
                None => {
                    let registration = self.registration();
                    let has_crashed = findings.as_ref().is_some_and(|it| it.has_crashed);
                    let has_kept_windows = findings.as_ref().is_some_and(|it| !it.may_lack_windows);
                    let preceding = findings
                        .iter_mut()
                        .flat_map(|it| it.commands_before_registration(node, &metadata, &record));
                    let register = if has_crashed && has_kept_windows && metadata.level() >= 2 {
                        Command::RegisterWithWindows(node, registration)
                    } else {
                        Command::Register { node, registration, has_crashed }
                    };
                    preceding.chain([register]).collect()
                }
                Some(own) => {
                    // The findings were for the first registration. From here on, this incarnation
                    // reports on its logs as they change.
                    findings = None;
                    let mut commands = self.unrecorded_windows(&recorded, &metadata);
                    if commands.is_empty() {
                        recorded = metadata.clone();
                    }
                    if own.is_fenced() {
                        commands.push(Command::SetBrokerState(
                            node,
                            own.epoch,
                            BrokerState::Active,
                        ));
                    }
                    commands
                }
            };
            if commands.is_empty() {
                let _ = snapshots.changed().await;
            } else if let Some(error) =
                self.propose(commands).await.into_iter().find_map(Result::err)
            {
                let cause = error.to_string();
                if last_logged.replace(cause.clone()) != Some(cause) {
                    tracing::warn!("broker {node} cannot join its cluster yet: {error}");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Catches up with the quorum, and saves this incarnation id in the data directory before it is
    /// registered. A directory that lacked the registered id would look like an older copy.
    async fn prepare_registration(&self, record: &RunRecord, has_crashed: bool) {
        tokio::select! {
            biased;
            () = self.guard_vote(record, has_crashed) => {}
            () = async { while self.catch_up(CALL_TIME_MAX).await.is_err() {} } => {}
        }
        self.quorum.set_vote_policy(VotePolicy::ANYBODY);
        let registered = self
            .metadata()
            .brokers()
            .get(self.settings.node_id)
            .map(|it| it.registration.incarnation_id);
        let mut record = RunRecord { time_ms: Some(self.time_to_record_ms()), ..record.clone() };
        record.add_incarnation(self.incarnation_id, registered);
        futures::join!(self.save_with_retries(&record), self.check_clock());
    }

    async fn save_with_retries(&self, record: &RunRecord) {
        let mut is_logged = false;
        while let Err(error) = record.save(&self.store).await {
            if !std::mem::replace(&mut is_logged, true) {
                let node = self.settings.node_id;
                tracing::warn!("broker {node} cannot join its cluster yet: {error}");
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(super) async fn leave(&self) {
        self.is_leaving.set(true);
        let (node, metadata) = (self.settings.node_id, self.metadata());
        let Some(own) = self.own(&metadata) else { return };
        if metadata
            .brokers()
            .iter()
            .any(|(other, _)| other != node && metadata.brokers().is_active(other))
        {
            let handed_over = async {
                self.propose_one(Command::SetBrokerState(node, own.epoch, BrokerState::Leaving))
                    .await
                    .ok()?;
                let is_done = |metadata: &Metadata| {
                    metadata
                        .partitions()
                        .all(|(_, it)| it.leader != Some(node) || it.successor.is_none())
                };
                self.quorum.snapshots().wait_for(|metadata| is_done(metadata)).await.ok().map(drop)
            };
            if !matches!(timeout(HAND_OVER_WAIT_MAX, handed_over).await, Ok(Some(()))) {
                tracing::warn!(
                    "not all partitions were handed over; the others will elect leaders"
                );
            }
        }
        self.quorum.resign().await;
    }

    /// This broker, if its present incarnation is the one registered.
    pub(super) fn own<'a>(&self, metadata: &'a Metadata) -> Option<&'a Broker> {
        metadata.brokers().with_incarnation(self.settings.node_id, self.incarnation_id)
    }

    fn registration(&self) -> Registration {
        let cluster = &self.settings.cluster;
        let peer_address = self.endpoints.get(&cluster.peer_listener);
        Registration {
            level: Registration::LEVEL,
            directory: self.quorum.identity().directory,
            incarnation_id: self.incarnation_id,
            rack: cluster.rack.clone(),
            cores: self.settings.budget.cores,
            endpoints: self.endpoints.clone(),
            peer_address: peer_address.map(Endpoint::to_string).unwrap_or_default(),
        }
    }

    /// A command for each topic that has a flush window under this node's settings, but none on
    /// record. Topics that are as in `recorded` are skipped.
    fn unrecorded_windows(&self, recorded: &Metadata, metadata: &Metadata) -> Vec<Command> {
        let defaults = self.settings.topic_defaults;
        let changed = metadata.changed_since(recorded).filter_map(|delta| delta.after);
        let closed = changed.filter(|topic| !topic.had_window);
        let wanted =
            closed.filter(|it| defaults.with(&it.overrides).flush_rule() != FlushRule::Strict);
        wanted.map(|topic| Command::RecordFlushWindow(topic.id)).collect()
    }
}
