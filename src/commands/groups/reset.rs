//! `flushline groups --reset-offsets`. A new offset always lies within its log.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use flushline_client::{ByPartition, Client, OffsetSpec};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::errors::{explain, in_use};
use super::{Command, Selection, table};
use crate::commands::output::print;

#[derive(clap::Args)]
#[group(id = "target", multiple = false)]
#[group(conflicts_with_all = ["list", "describe", "delete", "delete_offsets"])]
pub(super) struct Target {
    /// Reset to the first record
    #[arg(long)]
    to_earliest: bool,
    /// Reset to the end
    #[arg(long)]
    to_latest: bool,
    /// Keep the committed offset, or take the end where there is none
    #[arg(long)]
    to_current: bool,
    /// Reset to this offset
    #[arg(long, value_name = "OFFSET", allow_negative_numbers = true)]
    to_offset: Option<i64>,
    /// Move forward by this many records, or back if it is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Reset to the first record at or after this time, which is in UTC unless it says otherwise
    #[arg(long, value_name = "YYYY-MM-DDTHH:MM:SS.sss", value_parser = parse_time)]
    to_datetime: Option<Timestamp>,
    /// Reset to the first record that is at most this old, such as PT1H30M
    #[arg(long, value_name = "PnDTnHnMnS", value_parser = parse_age)]
    by_duration: Option<Timestamp>,
}

fn parse_time(text: &str) -> Result<Timestamp, jiff::Error> {
    text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?))
}

fn parse_age(text: &str) -> Result<Timestamp, jiff::Error> {
    let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    Ok(now.checked_sub(text.parse::<Span>()?)?.timestamp())
}

impl Command {
    pub(super) async fn reset(&self, client: &mut Client, group: &str) -> anyhow::Result<()> {
        if client.describe_group(group).await?.is_some_and(|group| !group.members.is_empty()) {
            return Err(in_use(group));
        }
        let committed = client.committed_offsets(group).await?;
        let selections = if self.all_topics { select_all(&committed) } else { self.topic.clone() };
        ensure!(
            self.all_groups || !selections.is_empty(),
            "consumer group {group:?} has no offsets; check its name, or give a --topic"
        );

        let mut offsets = ByPartition::new();
        for selection in &selections {
            offsets.extend(self.target.plan(client, selection, &committed).await?);
        }
        if self.execute {
            client.commit_offsets(group, &offsets).await.map_err(|error| explain(group, error))?;
        }
        let rows = offsets.into_iter().map(|((topic, index), offset)| {
            vec![group.into(), topic, index.to_string(), offset.to_string()]
        });
        print(&format!("\n{}", table(&["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET"], rows)))
    }
}

fn select_all(committed: &ByPartition<i64>) -> Vec<Selection> {
    let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
    for (topic, index) in committed.keys() {
        topics.entry(topic.clone()).or_default().insert(*index);
    }
    topics.into_iter().map(|(topic, all)| Selection { topic, partitions: Some(all) }).collect()
}

impl Target {
    async fn plan(
        &self,
        client: &mut Client,
        selection: &Selection,
        committed: &ByPartition<i64>,
    ) -> anyhow::Result<ByPartition<i64>> {
        let (topic, indexes) = selection.resolve(client).await?;
        let starts = client.offsets(&topic, OffsetSpec::Earliest).await?;
        let found = match self.to_datetime.or(self.by_duration) {
            Some(time) => client.offsets_at(&topic, time.as_millisecond().max(0)).await?,
            None => Vec::new(),
        };
        let ends = client.offsets(&topic, OffsetSpec::Latest).await?;

        let mut offsets = ByPartition::new();
        for index in indexes {
            let (partition, at) = ((selection.topic.clone(), index), index as usize);
            let current = committed.get(&partition).copied();
            let wanted = if let Some(shift) = self.shift_by {
                let lacks = || format!("cannot shift {}: it has no offset", topic.describe(index));
                Some(current.with_context(lacks)?.saturating_add(shift))
            } else if self.to_earliest {
                Some(starts[at])
            } else if self.to_current {
                current
            } else {
                self.to_offset.or(found.get(at).copied().filter(|&offset| offset >= 0))
            };
            let offset = wanted.unwrap_or(ends[at]).max(starts[at]).min(ends[at]);
            if let Some(wanted) = wanted.filter(|&wanted| wanted != offset) {
                eprintln!("Offset {wanted} is outside {}; using {offset}.", topic.describe(index));
            }
            offsets.insert(partition, offset);
        }
        Ok(offsets)
    }
}
