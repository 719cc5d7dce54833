//! One node of Apache Kafka, as broker and controller, for tests that compare Flushline with it.

use std::fs::{self, File};
use std::process::Stdio;

use flushline_launcher::ReservedPort;
use tempfile::TempDir;

use super::{Process, java_with_kafka, run, scratch, wait_until};

const CLUSTER_ID: &str = "Zmx1c2hsaW5lLXRlc3RzLg";

/// `process` is the first field, so that Kafka is killed before its directory is removed.
pub(crate) struct Kafka {
    process: Process,
    ports: [ReservedPort; 2],
    scratch: TempDir,
}

impl Kafka {
    /// Starts node 1 with one listener for clients, which is named after its `protocol`.
    /// It does not wait for the node to serve.
    pub(crate) fn spawn(protocol: &str, settings: &[(&str, &str)]) -> Self {
        let ports = [(); 2].map(|()| ReservedPort::on_loopback().unwrap());
        let [clients, quorum] = ports.each_ref().map(ReservedPort::address);
        let scratch = scratch();
        let mut properties = format!(
            "process.roles=broker,controller\n\
             node.id=1\n\
             log.dirs=data\n\
             listeners={protocol}://{clients},CONTROLLER://{quorum}\n\
             listener.security.protocol.map={protocol}:{protocol},CONTROLLER:PLAINTEXT\n\
             inter.broker.listener.name={protocol}\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters=1@{quorum}\n\
             controller.quorum.append.linger.ms=0\n"
        );
        properties.extend(settings.iter().map(|(name, value)| format!("{name}={value}\n")));
        fs::write(scratch.path().join("server.properties"), properties).unwrap();

        let log = File::create(scratch.path().join("log")).unwrap();
        let program = |arguments: &[&str]| {
            let mut command = java_with_kafka();
            command.args(arguments).arg("server.properties").current_dir(&scratch);
            command.stdin(Stdio::null());
            command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
            command
        };
        run(&mut program(&["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c"]));
        Self { process: Process::spawn(&mut program(&["kafka.Kafka"])), ports, scratch }
    }

    /// Waits until its port takes connections.
    pub(crate) fn await_start(&mut self) {
        wait_until("Kafka to listen", || {
            assert!(self.process.0.try_wait().unwrap().is_none(), "Kafka ended:\n{}", self.log());
            std::net::TcpStream::connect(self.address()).is_ok()
        });
    }

    pub(crate) fn address(&self) -> String {
        self.ports[0].to_string()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }
}
