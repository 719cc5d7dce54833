//! A consumer's side of an incremental fetch session with one broker (KIP-227).
//!
//! A full fetch lists every partition, and asks for a session. Once the broker has granted one, a
//! fetch lists only the partitions whose position has changed. A broker that declines, by answering
//! with session id 0, gets a full fetch each time.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};

const NO_SESSION: i32 = 0;
/// Asks for a new session, and closes the one that the request names.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
const PARTITION_BYTES_MAX: i32 = 4 << 20;

#[derive(Default)]
pub(super) struct FetchSession {
    id: i32,
    /// Of the next fetch.
    epoch: i32,
    positions: BTreeMap<i32, i64>,
    /// The partitions that were moved, added or removed since the last fetch.
    changed: BTreeSet<i32>,
    /// Where a full fetch starts its list. A response that is full leaves out the last partitions,
    /// so the list rotates (KIP-74). Within a session the broker rotates it.
    first_partition: i32,
}

impl FetchSession {
    pub(super) fn seek(&mut self, partition: i32, offset: i64) {
        self.positions.insert(partition, offset);
        self.changed.insert(partition);
        self.first_partition = partition.saturating_add(1);
    }

    pub(super) fn unassign(&mut self, partition: i32) {
        self.positions.remove(&partition);
        self.changed.insert(partition);
    }

    pub(super) fn follows(&self, partition: i32) -> bool {
        self.positions.contains_key(&partition)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub(super) fn is_incremental(&self) -> bool {
        self.epoch != INITIAL_EPOCH
    }

    /// The session and the partitions of the next fetch. Its answer must go to [`Self::advance`].
    pub(super) fn next_request(&mut self, topic: &TopicName) -> FetchRequest {
        let wanted = |(&partition, &offset): (&i32, &i64)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_BYTES_MAX)
        };
        let (mut listed, mut forgotten) = (Vec::new(), Vec::new());
        if self.is_incremental() {
            for partition in &self.changed {
                match self.positions.get_key_value(partition) {
                    Some(position) => listed.push(wanted(position)),
                    None => forgotten.push(*partition),
                }
            }
        } else {
            listed.extend(self.positions.range(self.first_partition..).map(wanted));
            listed.extend(self.positions.range(..self.first_partition).map(wanted));
        }
        self.changed.clear();

        let mut request =
            FetchRequest::default().with_session_id(self.id).with_session_epoch(self.epoch);
        if !listed.is_empty() {
            let topic = FetchTopic::default().with_topic(topic.clone());
            request.topics.push(topic.with_partitions(listed));
        }
        if !forgotten.is_empty() {
            let topic = ForgottenTopic::default().with_topic(topic.clone());
            request.forgotten_topics_data.push(topic.with_partitions(forgotten));
        }
        request
    }

    /// Takes in the answer to the last fetch, and returns its error code. If the broker has lost
    /// track of the session, the code is 0 and the next fetch is a full one.
    pub(super) fn advance(&mut self, answer: &FetchResponse) -> i16 {
        (self.id, self.epoch) = match ResponseError::try_from_code(answer.error_code) {
            None if answer.session_id == NO_SESSION => (NO_SESSION, INITIAL_EPOCH),
            None => (answer.session_id, self.epoch.checked_add(1).unwrap_or(1)),
            Some(ResponseError::FetchSessionIdNotFound) if self.is_incremental() => {
                (NO_SESSION, INITIAL_EPOCH)
            }
            Some(ResponseError::InvalidFetchSessionEpoch) if self.is_incremental() => {
                (self.id, INITIAL_EPOCH)
            }
            Some(_) => return answer.error_code,
        };
        0
    }

    /// The fetch that frees the broker's session, if there is one.
    pub(super) fn closing_request(&self) -> Option<FetchRequest> {
        let request = FetchRequest::default().with_session_id(self.id);
        (self.id != NO_SESSION).then_some(request.with_session_epoch(FINAL_EPOCH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_three_partitions() -> FetchSession {
        let mut session = FetchSession::default();
        for partition in 0..3 {
            session.seek(partition, 0);
        }
        session
    }

    /// A request's session id and epoch, its positions, and the partitions that it forgets.
    type Asked = ((i32, i32), Vec<(i32, i64)>, Vec<i32>);

    fn next(session: &mut FetchSession) -> Asked {
        let request = session.next_request(&TopicName::default());
        let listed = request.topics.iter().flat_map(|topic| &topic.partitions);
        let listed = listed.map(|it| (it.partition, it.fetch_offset)).collect();
        let forgotten = request.forgotten_topics_data.into_iter().flat_map(|it| it.partitions);
        ((request.session_id, request.session_epoch), listed, forgotten.collect())
    }

    fn answer(session_id: i32) -> FetchResponse {
        FetchResponse::default().with_session_id(session_id)
    }

    #[test]
    fn fetch_in_a_session_lists_only_what_changed() {
        let mut session = of_three_partitions();
        assert_eq!(next(&mut session), ((0, 0), vec![(0, 0), (1, 0), (2, 0)], vec![]));
        session.advance(&answer(7));
        session.seek(1, 5);
        session.unassign(2);
        assert_eq!(next(&mut session), ((7, 1), vec![(1, 5)], vec![2]));
        session.advance(&answer(7));
        assert_eq!(next(&mut session), ((7, 2), vec![], vec![]));
        let closing = session.closing_request().unwrap();
        assert_eq!((closing.session_id, closing.session_epoch), (7, -1));
    }

    #[test]
    fn broker_that_declines_gets_full_fetches_in_rotating_order() {
        let mut session = of_three_partitions();
        next(&mut session);
        session.advance(&answer(0));
        session.seek(0, 5);
        assert_eq!(next(&mut session), ((0, 0), vec![(1, 0), (2, 0), (0, 5)], vec![]));
        assert!(session.closing_request().is_none());
    }

    #[test]
    fn lost_session_is_replaced_once_by_a_full_fetch() {
        for (error, id) in [
            (ResponseError::FetchSessionIdNotFound, 0),
            (ResponseError::InvalidFetchSessionEpoch, 7),
        ] {
            let (mut session, refusal) =
                (of_three_partitions(), answer(0).with_error_code(error.code()));
            next(&mut session);
            session.advance(&answer(7));
            next(&mut session);
            assert_eq!(session.advance(&refusal), 0);
            assert_eq!(next(&mut session), ((id, 0), vec![(0, 0), (1, 0), (2, 0)], vec![]));
            assert_eq!(session.advance(&refusal), error.code());
        }
    }
}
