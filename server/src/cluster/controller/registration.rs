//! This broker's own standing in the cluster, from its start to its leave.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::calls::Call;
use super::{CALL_TIME_MAX, Controller, Findings, RunRecord, comparison};
use crate::cluster::metadata::{Broker, BrokerState, Command, Metadata, Registration};
use crate::cluster::quorum::{Leader, Support};
use crate::config::{Endpoint, FlushRule, ListenerRole};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a start waits for the elections that it has made possible.
const ELECTIONS_WAIT_MAX: Duration = Duration::from_secs(2);
/// How long a broker that stops waits for others to take its partitions.
const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(4);

impl Controller {
    /// Waits until this node can serve what it should lead.
    pub(crate) async fn joined(&self) {
        let mut snapshots = self.quorum.snapshots();
        let has_joined =
            |it: &Metadata| self.own(it).is_some() && self.closed_windows(it).is_empty();
        let _ = snapshots.wait_for(|metadata| has_joined(metadata)).await;
        let elected = snapshots.wait_for(|metadata| {
            metadata.election_rules() == self.settings.cluster.election_rules
                && comparison::due(metadata).is_empty()
        });
        let _ = timeout(ELECTIONS_WAIT_MAX, elected).await;
    }

    /// Registers, and then mends whatever the metadata comes to say wrongly of this node.
    pub(super) async fn stay_registered(&self, findings: Findings, record: RunRecord) {
        let node = self.settings.node_id;
        let (mut snapshots, mut complaint) = (self.quorum.snapshots(), None);
        if findings.has_crashed && findings.has_logs {
            tracing::warn!(
                "the last run did not stop cleanly, or a repair followed it; starting a new leader epoch"
            );
        }
        self.prepare_registration(&record, findings.has_crashed).await;
        let mut findings = Some(findings);
        loop {
            let metadata = snapshots.borrow_and_update().clone();
            let commands = match self.own(&metadata) {
                _ if self.is_leaving.get() => return,
                None => {
                    let registration = self.registration();
                    let has_crashed = findings.as_ref().is_some_and(|it| it.has_crashed);
                    let trust =
                        findings.iter_mut().flat_map(|it| it.admissions(node, &metadata, &record));
                    let register = Command::Register { node, registration, has_crashed };
                    trust.chain([register]).collect()
                }
                Some(own) => {
                    // From here on this run vouches for its logs itself.
                    findings = None;
                    let mut commands = self.closed_windows(&metadata);
                    if own.is_fenced() {
                        commands.push(Command::SetStanding(node, own.epoch, BrokerState::Active));
                    }
                    commands
                }
            };
            if commands.is_empty() {
                let _ = snapshots.changed().await;
            } else if let Some(refusal) =
                self.propose(commands).await.into_iter().find_map(Result::err)
            {
                let cause = refusal.to_string();
                if complaint.replace(cause.clone()) != Some(cause) {
                    tracing::warn!("broker {node} cannot join its cluster yet: {refusal}");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Learns which run registered last, and has the directory name this one before the cluster does.
    async fn prepare_registration(&self, record: &RunRecord, has_crashed: bool) {
        tokio::select! {
            biased;
            () = self.vote_with_care(record, has_crashed) => {}
            () = async { while self.catch_up(CALL_TIME_MAX).await.is_err() {} } => {}
        }
        self.quorum.support(Support::default());
        let last =
            self.metadata().brokers().get(self.settings.node_id).map(|it| it.registration.run);
        let runs = last.into_iter().filter(|run| record.runs.contains(run)).chain([self.run]);
        let (watermarks, time_ms) = (record.watermarks.clone(), Some(self.time_to_record_ms()));
        let record = RunRecord { runs: runs.collect(), watermarks, time_ms };
        // If that fails, the next start trusts its logs less than it could.
        let _ = futures::join!(record.save(&self.store), self.check_clock());
    }

    pub(super) async fn send_heartbeats(&self) {
        let (node, cluster) = (self.settings.node_id, &self.settings.cluster);
        let mut leaders = self.quorum.leader();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let beat = async {
                let Some(Leader { is_self: false, address: Some(address), .. }) = leader else {
                    return std::future::pending().await;
                };
                let pause = sleep(cluster.heartbeat_interval);
                if let Some(epoch) = self.own(&self.metadata()).map(|own| own.epoch) {
                    let call =
                        Call::Heartbeat { node, epoch, applied: *self.quorum.applied().borrow() };
                    // Silence is the controller's to notice.
                    let _ = self
                        .call(
                            ListenerRole::Controller,
                            &address,
                            &call,
                            cluster.session_timeout / 3,
                        )
                        .await;
                }
                pause.await;
            };
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {}
                () = beat => {}
            }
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
                self.propose_one(Command::SetStanding(node, own.epoch, BrokerState::Leaving))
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
        self.quorum.hand_over().await;
    }

    fn own<'a>(&self, metadata: &'a Metadata) -> Option<&'a Broker> {
        metadata.brokers().in_run(self.settings.node_id, self.run)
    }

    fn registration(&self) -> Registration {
        let cluster = &self.settings.cluster;
        let peer_address = self.endpoints.get(&cluster.peer_listener);
        Registration {
            level: Registration::LEVEL,
            directory: self.quorum.identity().directory,
            run: self.run,
            rack: cluster.rack.clone(),
            cores: self.settings.budget.cores,
            endpoints: self.endpoints.clone(),
            peer_address: peer_address.map(Endpoint::to_string).unwrap_or_default(),
        }
    }

    /// For the topics to which this node's own settings give a window that is not on record.
    fn closed_windows(&self, metadata: &Metadata) -> Vec<Command> {
        let defaults = self.settings.topic_defaults;
        let closed = metadata.topics().filter(|topic| !topic.had_window);
        let wanted =
            closed.filter(|it| defaults.with(&it.overrides).flush_rule() != FlushRule::Strict);
        wanted.map(|topic| Command::OpenWindow(topic.id)).collect()
    }
}
