//! Lets a test name a fetch's topics, in the versions that have only their ids.

use std::collections::BTreeMap;

use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

/// One broker's. A topic that it lacks gets an id that no topic has.
#[derive(Default)]
pub(super) struct TopicIds(BTreeMap<TopicName, Uuid>);

impl TopicIds {
    pub(super) fn insert(&mut self, name: TopicName, id: Uuid) {
        self.0.insert(name, id);
    }

    pub(super) fn add_ids(&mut self, request: &mut FetchRequest) {
        let named = request.topics.iter_mut().map(|it| (&it.topic, &mut it.topic_id));
        let forgotten = request.forgotten_topics_data.iter_mut();
        for (name, id) in named.chain(forgotten.map(|it| (&it.topic, &mut it.topic_id))) {
            let unknown = Uuid::from_u128(1000 + self.0.len() as u128);
            *id = *self.0.entry(name.clone()).or_insert(unknown);
        }
    }

    pub(super) fn replace_ids(&self, response: &mut FetchResponse) {
        for topic in &mut response.responses {
            if let Some((name, _)) = self.0.iter().find(|(_, id)| **id == topic.topic_id) {
                (topic.topic, topic.topic_id) = (name.clone(), Uuid::nil());
            }
        }
    }
}
