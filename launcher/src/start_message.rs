//! Reads what `flushline serve` prints on standard output once it serves.

/// A complete start message. Each line is a label and a value, and the last label is `ready`:
///
/// ```text
/// Flushline 0.1.0, node 1
/// kafka    PLAINTEXT://127.0.0.1:9092
/// metrics  http://127.0.0.1:9644/metrics
/// ready    in 12 ms
/// ```
#[derive(Clone, Debug)]
pub struct StartMessage(String);

impl StartMessage {
    /// `None` until `output` holds the ready line. Log lines may be mixed in.
    pub fn parse(output: String) -> Option<Self> {
        output.lines().any(|line| line.starts_with("ready")).then_some(Self(output))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// The URL of the first listener labelled `kafka`, `quorum`, `http` or `metrics`, if it is on.
    pub fn url(&self, label: &str) -> Option<&str> {
        let mut values = self.0.lines().filter_map(|line| line.strip_prefix(label));
        values.find(|value| value.contains("://")).map(str::trim)
    }

    /// The `host:port` of [`Self::url`].
    pub fn address(&self, label: &str) -> Option<&str> {
        self.url(label)?.split_once("://")?.1.split(['/', ' ']).next()
    }
}

#[test]
fn addresses_are_read_once_the_ready_line_is_there() {
    let lines = "Flushline 0.1.0, node 1\nmetrics  http://127.0.0.1:9644/metrics\n";
    assert!(StartMessage::parse(lines.into()).is_none());
    let message = StartMessage::parse(format!("{lines}ready    in 12 ms\n")).unwrap();
    assert_eq!(message.url("metrics"), Some("http://127.0.0.1:9644/metrics"));
    assert_eq!(message.address("metrics"), Some("127.0.0.1:9644"));
    assert_eq!(message.address("http"), None);
}
