//! A setting that asks for security or durability takes effect or stops the start, however it is
//! given.

use std::fs::{self, File};
use std::path::PathBuf;

use flushline_launcher::{LoggedProcess, StartMessage, StartState, Stdout};
use tempfile::TempDir;

use super::*;

const SASL: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:0";
const LOOPBACK: &str = "http.listener=127.0.0.1:0\nmetrics.listener=127.0.0.1:0";

/// `flushline serve FILE` in a directory of its own, with an environment.
struct Setup {
    directory: TempDir,
    variables: Vec<(String, String)>,
}

struct Running {
    _process: LoggedProcess,
    start_message: StartMessage,
}

impl Setup {
    fn new(lines: &str) -> Self {
        let setup = Self { directory: scratch(), variables: Vec::new() };
        setup.file("server.properties", &format!("num.cores=1\njournal.bytes=5242880\n{lines}"));
        setup
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn with(mut self, variable: &str, value: &str) -> Self {
        self.variables.push((variable.into(), value.into()));
        self
    }

    /// Adds the Dockerfile's variables, with free ports and a data directory of the test's own.
    fn in_the_image(mut self) -> Self {
        let dockerfile = include_str!("../../../Dockerfile").replace("\\\n", "");
        let line = dockerfile.lines().find_map(|line| line.strip_prefix("ENV ")).unwrap();
        for (variable, value) in line.split_whitespace().map(|it| it.split_once('=').unwrap()) {
            let value = match value.rsplit_once(':') {
                Some((host, _)) => format!("{host}:0"),
                None => "volume".into(),
            };
            self = self.with(variable, &value);
        }
        self
    }

    fn command(&self) -> Command {
        let mut command = flushline();
        command.args(["serve", "server.properties"]).current_dir(&self.directory);
        command.envs(self.variables.iter().cloned());
        command
    }

    fn check(&self) -> Result<String, String> {
        outcome(self.command().arg("--check"))
    }

    #[track_caller]
    fn is_refused(&self, cause: &str) {
        let error = self.check().expect_err(cause);
        assert_mentions(&error, &[cause]);
        assert!(!error.contains("hush"), "{error}");
    }

    #[track_caller]
    fn start(&self) -> Running {
        let log = self.directory.path().join("stderr");
        let stderr = File::create(&log).unwrap();
        let mut process = LoggedProcess::spawn(
            &mut self.command(),
            stderr,
            Stdout::Separate(tempfile::tempfile().unwrap()),
        )
        .unwrap();
        let start_message = wait_for("the start", || match process.poll_start().unwrap() {
            StartState::Starting => None,
            StartState::Ready(message) => Some(message),
            StartState::Exited(status) => panic!("{status}: {:?}", fs::read_to_string(&log)),
        });
        Running { _process: process, start_message }
    }

    fn admits(&self, broker: &Running, (user, password): (&str, &str)) -> bool {
        let login = format!("sasl.mechanism=PLAIN\nsasl.username={user}\nsasl.password={password}");
        let file = self.file("client", &format!("security.protocol=SASL_PLAINTEXT\n{login}"));
        let (dialer, address) =
            (Dialer::from_file(file).unwrap(), broker.line("kafka    SASL_PLAINTEXT://"));
        block_on(Connection::open(&dialer, address, WAIT_TIMEOUT)).is_ok()
    }
}

impl Running {
    #[track_caller]
    fn line(&self, prefix: &str) -> &str {
        let found = self.start_message.text().lines().find_map(|line| line.strip_prefix(prefix));
        found.unwrap_or_else(|| panic!("no {prefix:?} in:\n{}", self.start_message.text()))
    }
}

fn account(password: &str) -> String {
    format!(r#"sasl.jaas.config=PlainLoginModule required username="admin" password="{password}";"#)
}

#[test]
fn settings_file_overrides_the_defaults_of_the_container_image() {
    let setup = Setup::new(&format!("{SASL}\n{LOOPBACK}\n{}", account(ADMIN.1))).in_the_image();
    let broker = setup.start();
    assert!(setup.admits(&broker, ADMIN));
    assert_eq!(broker.line("data     "), "volume");
}

#[test]
fn image_with_logins_shows_no_topic_names_to_a_scraper_on_another_address() {
    let setup = Setup::new(&format!("{SASL}\n{}", account(ADMIN.1))).in_the_image();
    let broker = setup.start();
    assert!(setup.admits(&broker, ADMIN));
    let dialer = Dialer::from_file(setup.directory.path().join("client")).unwrap();
    let client = Client::dial(broker.line("kafka    SASL_PLAINTEXT://"), &dialer);
    client.create_topic("payroll", 1, &[]);
    client.produce("payroll", 0, batch(&["v"])).unwrap();

    let port = broker.line("metrics  http://0.0.0.0:").trim_end_matches("/metrics");
    let scrape = |from: &str| {
        let url = format!("http://127.0.0.1:{port}/metrics");
        outcome(Command::new("curl").args(["-sf", "--noproxy", "*", "--interface", from, &url]))
            .unwrap()
    };
    assert_mentions(&scrape("127.0.0.1"), &["payroll"]);
    let page = scrape("127.0.0.2");
    assert!(page.contains("flushline_records_in_total") && !page.contains("payroll"));
}

#[test]
fn bitnamis_variables_and_a_jaas_file_take_effect() {
    let setup = Setup::new(LOOPBACK)
        .with("KAFKA_CFG_LISTENERS", "SASL_PLAINTEXT://127.0.0.1:0")
        .with("KAFKA_OPTS", "-Xmx1g -Djava.security.auth.login.config=jaas.conf")
        .with("KAFKA_SSL_SERVICE_HOST", "10.0.0.1");
    let jaas = r#"// The broker's accounts.
        KafkaServer {
            org.apache.kafka.common.security.scram.ScramLoginModule required
            username="admin" /* the nodes' own */ password="hush-admin";
            org.apache.kafka.common.security.plain.PlainLoginModule required
            user_alice="hush//a;}";
        };
        Client { org.apache.zookeeper.server.auth.DigestLoginModule required username="zk" password="zk"; };
    "#;
    setup.file("jaas.conf", &format!("\u{feff}{}", jaas.replace('\n', "\r\n")));
    let broker = setup.start();
    let accounts = [ADMIN, ("alice", "hush//a;}"), ("zk", "zk")];
    assert_eq!(accounts.map(|it| setup.admits(&broker, it)), [true, true, false]);
}

#[test]
fn security_or_durability_that_would_not_take_effect_stops_the_start() {
    let account = account(ADMIN.1);
    for (lines, cause) in [
        ("create.topic.policy.class.name=a.Policy", "no Java class"),
        ("alter.config.policy.class.name=a.Policy", "no Java class"),
        ("ssl.engine.factory.class=a.Engine", "no Java class"),
        ("sasl.login.callback.handler.class=a.Handler", "no Java class"),
        ("ssl.keystore.filename=broker.jks", "asks for security"),
        ("authoriser.class.name=StandardAuthorizer", "write authorizer.class.name"),
        ("listener=SASL_PLAINTEXT://:9092", "write listeners"),
        ("min_insync_replicas=2", "write min.insync.replicas"),
        ("controller.quorum.voter=1@a:1,2@b:1", "write controller.quorum.voters"),
        ("retention.ms=-1", "write log.retention.ms"),
        ("log.retention.days=365", "log.retention.ms"),
        ("KAFKA_LOG_RETENTION_MS=-1", "write log.retention.ms"),
        ("export KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:9092", "write listeners"),
        ("- authorizer.class.name=StandardAuthorizer", "write authorizer.class.name"),
        ("listener.security.protocol.map=PLAINTEXT=SASL_PLAINTEXT", "expected NAME:PROTOCOL"),
        ("ssl.client.auth=required", "no listener would ask"),
        ("listener.name.plaintext.ssl.client.auth=required", "no listener would ask"),
        ("ssl.keystore.location=broker.pem", "no listener with TLS"),
        ("security.protocol=SASL_SSL", "no listener has that protocol"),
        (&account, "no listener with a login"),
        ("super.users=User:admin", "authorizer.class.name"),
        ("allow.everyone.if.no.acl.found=false", "authorizer.class.name"),
    ] {
        Setup::new(lines).is_refused(cause);
    }
    for (variable, value, cause) in [
        ("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas.conf", "no listener with a login"),
        ("KAFKA_OPTS", "-Djava.security.auth.login.config=absent.conf", "cannot read it"),
        ("KAFKA_OPTS", "-Dcom.sun.net.ssl.checkRevocation=true", "runs no Java"),
        ("KAFKA_CLIENT_USERS", "alice", "sasl.jaas.config"),
        ("KAFKA_TLS_CLIENT_AUTH", "required", "write ssl.client.auth"),
    ] {
        let setup = Setup::new("").with(variable, value);
        setup.file("jaas.conf", r#"KafkaServer { PlainLoginModule required user_a="hush"; };"#);
        setup.is_refused(cause);
    }
    let setup = Setup::new("").with("KAFKA_CFG_LISTENERS", "SASL_PLAINTEXT://:9092");
    setup.with("KAFKA_LISTENERS", "PLAINTEXT://:9092").is_refused("two values");
}

#[test]
fn node_that_is_told_to_join_others_does_not_start_alone() {
    let listeners =
        "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER";
    let bootstrap = |host| format!("{listeners}\ncontroller.quorum.bootstrap.servers={host}:9093");
    for lines in ["zookeeper.connect=zk.invalid:2181", &bootstrap("first.invalid")] {
        Setup::new(lines).is_refused("controller.quorum.voters");
    }
    Setup::new(&bootstrap("localhost")).check().unwrap();
}

#[test]
fn config_providers_give_passwords_from_a_file_a_directory_and_the_environment() {
    let lines = r#"config.providers=file,dir,env
        config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
        sasl.jaas.config=PlainLoginModule required username="admin" password="${file:secret:pw}" \
            user_alice="${dir:mounted:alice}" user_bob="${env:KAFKA_SASL_BOB}";"#;
    let setup = Setup::new(&format!("{SASL}\n{LOOPBACK}\n{lines}")).with("KAFKA_SASL_BOB", "a${b}");
    setup.file("secret", "pw=hush-admin\r\n");
    setup.file("mounted/alice", "hush-alice\n");
    let broker = setup.start();
    let accounts = [ADMIN, ALICE, ("bob", "a${b}"), ("admin", "${file:secret:pw}")];
    assert_eq!(accounts.map(|it| setup.admits(&broker, it)), [true, true, true, false]);
}

#[test]
fn unresolved_placeholder_is_never_a_password() {
    let file = "config.providers=file";
    for (lines, password, cause) in [
        ("", "${file:secret:pw}", "not in config.providers"),
        ("", "${PASSWORD}", "placeholder"),
        ("", "$(PASSWORD)", "placeholder"),
        (file, "${file:absent:pw}", "cannot read it"),
        (file, "${file:secret:other}", "no such key"),
        (file, "${file:secret:empty}", "is empty"),
        (
            &format!("{file}\nconfig.providers.file.param.allowed.paths=elsewhere"),
            "${file:secret:pw}",
            "allowed.paths",
        ),
        ("config.providers=env", "${env:FLUSHLINE_TEST_UNSET}", "not set"),
        (
            "config.providers=env\nconfig.providers.env.param.allowlist.pattern=A.*",
            "${env:PATH}",
            "allowlist",
        ),
        (
            "config.providers=vault\nconfig.providers.vault.class=a.Vault",
            "${vault:a:b}",
            "expected File",
        ),
    ] {
        let setup = Setup::new(&format!("{SASL}\n{lines}\n{}", account(password)));
        setup.file("secret", "pw=hush\nempty=");
        setup.is_refused(cause);
    }
}
