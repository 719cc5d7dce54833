//! Serves `/metrics`, `/health/live` and `/health/ready`, off the cores.
//!
//! The broker is ready while it takes connections, its quorum answers and no log has a fault. A
//! full disk alone leaves it ready, as consumers are still served.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::config::ListenerSecurity;
use crate::kafka::describe_errors;
use crate::metrics::{Exporter, describe_machine};
use crate::node::lifecycle::{NodeState, Phase};
use crate::node::listener::{self, Acceptor};
use crate::replica::{Core, CoreReport, TopicMetrics};
use crate::security::OriginCheck;

pub(crate) const CONNECTIONS_MAX: usize = 32;

/// Each connection makes one request, within this time.
const EXCHANGE_MAX: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Monitor {
    pub(crate) shared: Arc<NodeState>,
    pub(crate) exporter: Exporter,
    pub(crate) acceptor: Rc<Acceptor>,
}

impl Monitor {
    pub(crate) async fn serve(self: Rc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        let settings = &self.shared.settings;
        let bind = settings.metrics_listener.as_ref();
        let origins = Rc::new(OriginCheck::new(settings, bind, &ListenerSecurity::default()));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (stream, peer) = listener::accept(&listener).await;
            let is_local = stream.local_addr().is_ok_and(|local| local.ip() == peer.ip());
            let shows_names = is_local || !settings.security.hides_names;
            let (monitor, origins) = (self.clone(), origins.clone());
            tokio::task::spawn_local(async move {
                let (monitor, origins) = (&monitor, &*origins);
                let service = service_fn(|request| async move {
                    Ok::<_, Infallible>(monitor.respond(&request, origins, shows_names).await)
                });
                let mut http = http1::Builder::new();
                let exchange =
                    http.keep_alive(false).serve_connection(TokioIo::new(stream), service);
                let _ = timeout(EXCHANGE_MAX, exchange).await;
                drop(permit);
            });
        }
    }

    /// Keeps samples from piling up between scrapes.
    pub(crate) async fn run_upkeep(self: Rc<Self>) {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            self.collect_latencies().await;
            self.exporter.upkeep();
        }
    }

    async fn respond<B>(
        &self,
        request: &Request<B>,
        origins: &OriginCheck,
        shows_names: bool,
    ) -> Response<Full<Bytes>> {
        let (status, body) = match request.uri().path() {
            _ if let Err(why) = origins.check(request.headers()) => {
                (StatusCode::FORBIDDEN, why + "\n")
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/metrics" => (StatusCode::OK, self.metrics(shows_names).await),
            "/health/live" => (StatusCode::OK, "live\n".into()),
            "/health/ready" => match self.faults().await {
                faults if faults.is_empty() => (StatusCode::OK, "ready\n".into()),
                faults => (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n"),
            },
            _ => (StatusCode::NOT_FOUND, "try /metrics, /health/live or /health/ready\n".into()),
        };
        let mut response = Response::new(Full::new(Bytes::from(body)));
        *response.status_mut() = status;
        let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, text);
        response
    }

    async fn metrics(&self, shows_names: bool) -> String {
        let NodeState { settings, metrics, mailboxes, groups, transactions, .. } = &*self.shared;
        self.collect_latencies().await;
        let reports = self.ask_cores(CoreReport::take).await.unwrap_or_default();
        let topic_metrics = match reports.first() {
            Some(first) => {
                let topics = TopicMetrics::take(mailboxes, reports.len(), &first.metadata).await;
                Some((topics, &first.metadata))
            }
            None => None,
        };
        if let Some((topic_metrics, metadata)) = &topic_metrics {
            CoreReport::publish_cluster(metadata, settings.node_id, metrics);
            CoreReport::publish(&reports, metrics);
            topic_metrics.publish(metrics);
            metrics.cut_off.set(u8::from(self.shared.proposer().await.isolation().is_isolated()));
        }
        metrics.serving.set(u8::from(topic_metrics.is_some()));
        metrics.connections.set(self.acceptor.limits.taken() as f64);

        let mut page = self.exporter.render();
        describe_machine(&mut page, &settings.data_dir);
        if let Some((topic_metrics, metadata)) = topic_metrics {
            CoreReport::describe_cores(&mut page, &reports);
            CoreReport::describe_stages(&mut page, &reports);
            describe_errors(&mut page, &reports);
            if !shows_names {
                return page.into_text();
            }
            topic_metrics.describe_topics(&mut page, &reports);
            topic_metrics.describe_windows(&mut page);
            if settings.partition_metrics {
                topic_metrics.describe_partitions(&mut page, mailboxes).await;
            }
            groups.describe_lag(&mut page, metadata).await;
            transactions.describe_open(&mut page, metadata).await;
        }
        page.into_text()
    }

    async fn faults(&self) -> Vec<String> {
        match self.ask_cores(CoreReport::fault).await {
            Some(faults) => {
                let is_isolated = self.shared.proposer().await.isolation().is_isolated();
                let cut_off = is_isolated.then(|| "no majority of the voters answers".into());
                faults.into_iter().chain([cut_off]).flatten().collect()
            }
            None if self.shared.phase() == Phase::Starting => vec!["starting".into()],
            None => vec!["stopping".into()],
        }
    }

    async fn collect_latencies(&self) {
        let take = |core: &Core| (core.produce_latencies.take(), core.fetch_latencies.take());
        for (produce, fetch) in self.ask_cores(take).await.unwrap_or_default() {
            produce.publish(&self.shared.metrics.produce_latency_seconds);
            fetch.publish(&self.shared.metrics.fetch_latency_seconds);
        }
    }

    async fn ask_cores<T: Send + 'static>(&self, question: fn(&Core) -> T) -> Option<Vec<T>> {
        match self.shared.phase() {
            Phase::Serving => self.shared.mailboxes.ask_all(question).await,
            _ => None,
        }
    }
}
