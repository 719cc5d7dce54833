//! A Flushline broker started for a run: this same program, on free ports, in a new directory.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::OwnBroker;
use crate::process::{Process, Scratch};

/// The settings that keep a run away from real data and real clients.
const CONFINEMENT: [(&str, &str); 4] = [
    ("log.dirs", "data"),
    ("listeners", "PLAINTEXT://127.0.0.1:0"),
    ("metrics.listener", "127.0.0.1:0"),
    ("http.listener", "127.0.0.1:0"),
];
/// Other ways to say the same.
const ALSO_CONFINED: [&str; 2] = ["log.dir", "advertised.listeners"];
const SCRAPE_TIME_MAX: Duration = Duration::from_secs(30);

/// A running broker. Dropping it kills it and removes its data.
pub struct Broker {
    // Declared before `scratch`, so that it ends before its directory goes.
    pub(crate) process: Process,
    pub(crate) scratch: Scratch,
    command: Vec<OsString>,
    address: String,
    pub(crate) http_address: String,
    metrics_address: String,
    /// From its latest start until it said that it was ready.
    pub(crate) start_time: Duration,
}

impl Broker {
    /// # Errors
    /// The directory cannot be written, or the broker refuses to start.
    pub async fn start(options: &OwnBroker) -> anyhow::Result<Self> {
        Self::start_under(&[], options).await
    }

    /// Starts it through `wrapper`, a command that ends by executing its remaining arguments.
    pub(crate) async fn start_under(wrapper: &[&str], options: &OwnBroker) -> anyhow::Result<Self> {
        for setting in &options.overrides {
            let key = setting.split('=').next().unwrap_or_default().trim();
            ensure!(
                !ALSO_CONFINED.contains(&key)
                    && CONFINEMENT.iter().all(|&(confined, _)| confined != key),
                "cannot override {key}: this broker has its own ports, and its own directory under --dir"
            );
        }
        let spare_cores = (std::thread::available_parallelism()?.get() as u32 - 1).max(1);
        let cores = format!("num.cores={}", options.cores.unwrap_or(spare_cores));
        let confinement = CONFINEMENT.iter().map(|(key, value)| format!("{key}={value}"));

        let mut command: Vec<OsString> = wrapper.iter().map(Into::into).collect();
        command.extend([std::env::current_exe()?.into(), "serve".into()]);
        for setting in [cores].into_iter().chain(options.overrides.clone()).chain(confinement) {
            command.push(format!("--override={setting}").into());
        }
        let scratch = Scratch::new(&options.dir)?;
        let started = Instant::now();
        let process = Process::spawn(&command[0], &command[1..], &scratch)?;
        let (address, http_address, metrics_address, start_time) = Default::default();
        let mut broker =
            Self { process, scratch, command, address, http_address, metrics_address, start_time };
        broker.ready(started).await?;
        Ok(broker)
    }

    /// Kills the broker with SIGKILL, and starts it again on the same data and new ports.
    ///
    /// # Errors
    /// It does not start.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.process.end()?;
        let started = Instant::now();
        self.process = Process::spawn(&self.command[0], &self.command[1..], &self.scratch)?;
        self.ready(started).await
    }

    async fn ready(&mut self, started: Instant) -> anyhow::Result<()> {
        self.process.ready(|output| output.lines().any(|line| line.starts_with("ready"))).await?;
        self.start_time = started.elapsed();
        let output = self.process.output();
        let address = |listener: &str| {
            let mut urls = output.lines().filter_map(|line| line.strip_prefix(listener));
            let address = urls.find_map(|url| url.split_once("://")?.1.split(['/', ' ']).next());
            address
                .map(str::to_owned)
                .with_context(|| format!("no {listener} address in: {output}"))
        };
        (self.address, self.metrics_address) = (address("kafka")?, address("metrics")?);
        self.http_address = address("http")?;
        Ok(())
    }

    /// Its Kafka listener, as `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub(crate) async fn metrics(&self) -> anyhow::Result<Metrics> {
        let scrape = async {
            let mut stream = TcpStream::connect(&self.metrics_address).await?;
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
            let mut page = String::new();
            stream.read_to_string(&mut page).await?;
            anyhow::Ok(Metrics(page))
        };
        tokio::time::timeout(SCRAPE_TIME_MAX, scrape)
            .await?
            .context("cannot read the broker's metrics")
    }
}

/// One reading of a broker's `/metrics`.
pub(crate) struct Metrics(String);

impl Metrics {
    /// One metric, over all its labels. A missing metric is an error, never a zero.
    pub(crate) fn sum(&self, name: &str) -> anyhow::Result<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(name));
        let series = series.filter(|rest| rest.starts_with([' ', '{']));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("the broker does not export {name}"))
    }
}

#[test]
fn metric_is_summed_over_its_labels_and_not_its_namesakes() {
    let metrics = Metrics("# TYPE a counter\na{core=\"0\"} 2\na{core=\"1\"} 3.5\na_sum 9\n".into());
    assert_eq!(metrics.sum("a").unwrap(), 5.5);
    assert!(metrics.sum("b").is_err());
}
