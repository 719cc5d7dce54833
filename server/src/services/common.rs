//! The parts that several services of a core share. Each constructor takes those that it uses.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::authorizer::Authorizer;
use super::leader_check::LeaderCheck;
use super::metadata_cache::MetadataCache;
use super::random::Random;
use super::rate_limited_log::RateLimitedLog;
use crate::cluster::controller::Proposer;
use crate::config::Settings;
use crate::replica::Router;

pub(super) struct Common {
    pub(super) settings: Arc<Settings>,
    pub(super) router: Rc<Router>,
    pub(super) proposer: Proposer,
    pub(super) metadata: Rc<MetadataCache>,
    pub(super) authorizer: Rc<Authorizer>,
    pub(super) leader_check: Rc<LeaderCheck>,
    pub(super) client_log: Rc<RateLimitedLog>,
    pub(super) random: Rc<Random>,
}

impl Common {
    pub(super) fn new(
        router: Router,
        proposer: Proposer,
        has_joined: watch::Receiver<bool>,
        seed: u64,
    ) -> Self {
        let core = router.local().clone();
        let (settings, metrics) = (core.settings.clone(), core.metrics.clone());
        let metadata = Rc::new(MetadataCache::new(core.clone(), proposer.clone(), has_joined));
        let client_log = Rc::new(RateLimitedLog::new(move || core.now()));
        Self {
            authorizer: Rc::new(Authorizer::new(&settings, &metadata, &client_log, metrics)),
            leader_check: Rc::new(LeaderCheck::new(&metadata)),
            random: Rc::new(Random::new(seed)),
            router: Rc::new(router),
            settings,
            proposer,
            metadata,
            client_log,
        }
    }
}
