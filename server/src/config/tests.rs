//! Tests of parsing and validation, for broker and topic settings.

use super::*;

const MIB: usize = 1 << 20;
const MACHINE: Machine = Machine { cpus: 2, memory_bytes: None };

fn load(text: impl AsRef<[u8]>, machine: Machine) -> Result<Settings, SettingsError> {
    let mut sources = Sources::default();
    sources.properties(text.as_ref(), "server.properties").unwrap();
    Settings::new(&sources, machine)
}

impl Settings {
    pub(crate) fn of(text: &str) -> Self {
        load(text, MACHINE).unwrap()
    }

    pub(crate) fn on_machine_with(memory_bytes: usize) -> Self {
        load("", Machine { memory_bytes: Some(memory_bytes), ..MACHINE }).unwrap()
    }
}

fn settings(text: &str) -> Settings {
    Settings::of(text)
}

#[test]
fn combined_kraft_node_starts_with_warnings() {
    let settings = settings(
        "process.roles=broker,controller\n\
         node.id=7\n\
         controller.quorum.bootstrap.servers=localhost:9093\n\
         listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
         advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\n\
         inter.broker.listener.name=PLAINTEXT\n\
         controller.listener.names=CONTROLLER\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL\n\
         num.io.threads=8\n\
         share.coordinator.state.topic.min.isr=1\n\
         ssl.key.password=secret\n\
         log.cleaner.enable=false\n",
    );
    let endpoint = |host: &str| Endpoint { host: host.into(), port: 9092 };
    let listener = Listener {
        name: "PLAINTEXT".into(),
        bind: endpoint(""),
        advertised: endpoint("localhost"),
        protection: ListenerSecurity::default(),
    };
    assert_eq!((settings.node_id, &settings.listeners[..]), (7, &[listener][..]));
    let [cleaner, ignored] = settings.warnings() else { panic!("{:?}", settings.warnings()) };
    assert!(cleaner.starts_with("log.cleaner.enable is not applied"));
    assert!(ignored.contains("num.io.threads") && !ignored.contains("secret"));
}

#[test]
fn file_means_the_same_however_an_editor_saved_it() {
    let clean = "num.partitions=3\nlog.dirs=/données\nauto.create.topics.enable=false\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 5] = [
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{}", clean.trim_end()).into(),
        clean.replace('=', " : ").replace('\n', " \t\n\n# note\n").into(),
        clean.replace("false", "FALSE").replace("num.partitions", "Num.Partitions").into(),
        utf16,
    ];
    assert_eq!(settings(clean).data_dir, PathBuf::from("/données"));
    for variant in variants {
        assert_eq!(load(&variant, MACHINE).unwrap(), settings(clean), "{variant:?}");
    }
}

#[test]
fn binary_file_is_refused() {
    let error = Sources::default().properties(&b"\x7fELF\x02\0\0"[..], "file").unwrap_err();
    assert!(error.contains("not text"), "{error}");
}

#[test]
fn later_source_wins() {
    let mut sources = Sources::default();
    sources.properties(&b"num.partitions=2\nnode.id=2\nlog.dirs=a\nlog.dir=b"[..], "file").unwrap();
    let variables = [("KAFKA_NUM_PARTITIONS", "3"), ("KAFKA_BROKER_ID", "3"), ("KAFKA_OPTS", "-X")];
    sources.environment(variables.map(|(name, value)| (name.into(), value.into())));
    sources.assignment("num.partitions=4").unwrap();
    let settings = Settings::new(&sources, MACHINE).unwrap();
    assert_eq!((settings.partitions_default, settings.node_id), (4, 3));
    assert_eq!(settings.data_dir, PathBuf::from("a"));
    assert!(settings.warnings().is_empty());
}

#[test]
fn unknown_setting_warns_with_the_nearest_name() {
    assert!(settings("num.partitons=3").warnings()[0].ends_with("is num.partitions"));
    assert!(settings("flush.ms=3").warnings()[0].ends_with("for log.flush.interval.ms"));
}

#[test]
fn what_cannot_be_given_stops_the_start() {
    for (text, cause) in [
        ("num.partitions=many", "num.partitions=many (from server.properties): expected a whole"),
        ("log.flush.interval.messages=0", "1 or more"),
        ("log.dirs=\"/data\"", "quotes are part of a value"),
        ("log.cleanup.policy=compact,keep", "any of compact and delete"),
        ("log.cleaner.min.cleanable.ratio=0,5", "such as 0.5"),
        ("log.cleaner.min.cleanable.ratio=NaN", "from 0 to 1"),
        ("log.dirs=a,b", "exactly one directory"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=SSL://:9093", "SSL has TLS; name a PEM file"),
        ("listeners=IN://:1\nlistener.security.protocol.map=IN:TLS", "map IN to one of"),
        ("listeners=IN://:1", "add IN:PLAINTEXT"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "no client can connect"),
        ("authorizer.class.name=com.example.Authorizer", "one of empty, StandardAuthorizer"),
        ("listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=GSSAPI", "mechanisms are PLAIN"),
        ("listener.name.in.plain.sasl.server.callback.handler.class=A", "no Java class"),
        ("listeners=SSL://:1\nssl.keystore.location=k\nssl.client.auth=required", "authorities"),
        ("min.insync.replicas=2", "single node"),
        ("controller.quorum.voters=1@a:1,2@b:1", "add CONTROLLER://a:1 to listeners"),
        ("controller.quorum.voters=2@a:1,2@b:1", "repeats an id"),
        ("controller.quorum.voters=a:1", "expected ID@HOST:PORT"),
        ("process.roles=controller", "every node is a broker"),
        ("process.roles=broker", "list the other nodes"),
        ("journal.bytes=1073741824\nmemory.budget.bytes=536870912", "set memory.budget.bytes="),
    ] {
        let error = load(text, MACHINE).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn securing_a_listener_leaves_no_other_way_in() {
    let secured = "listeners=SASL_SSL://:1,INNER://:2,CONTROLLER://:3\nssl.keystore.location=k\n\
                   controller.listener.names=CONTROLLER\ncontroller.quorum.voters=1@a:3\n\
                   listener.security.protocol.map=INNER:PLAINTEXT\n\
                   sasl.jaas.config=ScramLoginModule required username=a password=secret;";
    let Settings { security, cluster, listeners, .. } = settings(secured);
    assert_eq!(security.http, listeners[0].protection);
    assert_eq!(cluster.controller_listener.unwrap().protection, listeners[0].protection);
    assert!(!format!("{:?}", settings(secured)).contains("secret"));
    for (change, cause) in [
        ("http.security.protocol=SSL", "around the listener SASL_SSL"),
        ("inter.broker.listener.name=INNER", "anyone could call as a node"),
        ("listener.security.protocol.map=INNER:SSL,CONTROLLER:SSL", "listener CONTROLLER"),
        ("listener.name.outer.ssl.client.auth=required", "no such listener"),
        ("sasl.jaas.config=", "give them a username"),
        ("sasl.jaas.config=ScramLoginModule required password=secret;", "username="),
        ("listener.name.sasl_ssl.plain.sasl.jaas.config=\"secret\"", "username="),
        ("authorizer.class.name=StandardAuthorizer\nsuper.users=a", "User:NAME"),
    ] {
        let error = load(format!("{secured}\n{change}"), MACHINE).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{change}: {error}");
    }
}

#[test]
fn budget_follows_the_machine_and_its_shares_fit() {
    let on = |cpus, limit| load("", Machine { cpus, memory_bytes: Some(limit) }).unwrap().budget;
    let budget = on(2, 1 << 40);
    assert_eq!((budget.total_bytes, budget.journal_bytes), (2048 * MIB, 256 * MIB));
    assert_eq!((budget.cache_bytes, budget.buffer_bytes), (156 * MIB, 640 * MIB));
    assert_eq!((budget.group_bytes, budget.transaction_bytes), (256 * MIB, 512 * MIB));
    assert_eq!(on(16, 1 << 40).total_bytes, 5632 * MIB);

    for cpus in [1, 3, 64, 256] {
        for limit in [32 * MIB, 128 * MIB, 200 * MIB, 1 << 40] {
            let budget = on(cpus, limit);
            let of_core = budget.engine(1).journal_memory_bytes() + budget.cache_bytes;
            let coordinators = budget.group_bytes + budget.transaction_bytes;
            let shares =
                budget.cores * of_core + budget.key_map_bytes + budget.buffer_bytes + coordinators;
            let shares = shares + budget.fetch_session_bytes + budget.tail_fetch_bytes;
            assert!(shares < budget.total_bytes && budget.total_bytes <= limit / 2, "{budget:?}");
            assert!(budget.batch_bytes_max() >= 1_048_588, "{budget:?}");
        }
    }
}

#[test]
fn batch_size_depends_on_neither_the_journal_nor_the_cores() {
    for (asked, taken) in [(50_000_000, 50_000_000), (i32::MAX as usize, 440 * MIB)] {
        let text = format!("message.max.bytes={asked}\njournal.bytes=4194304");
        let settings = load(text, Machine { cpus: 16, memory_bytes: Some(64 << 30) }).unwrap();
        assert_eq!(settings.topic_defaults.batch_bytes_max(), taken);
    }
}

#[test]
fn only_a_default_journal_shrinks_on_a_small_disk() {
    for (text, disk_mib, journal_mib) in
        [("", 1 << 20, 256), ("", 512, 16), ("", 64, 4), ("journal.bytes=33554432", 64, 32)]
    {
        let mut budget = settings(text).budget;
        budget.fit_disk(disk_mib << 20);
        assert_eq!(budget.journal_bytes, journal_mib * MIB, "{text} on {disk_mib} MiB");
    }
}

#[test]
fn suggested_budget_is_enough() {
    for text in
        ["num.cores=200", "journal.bytes=1073741824", "log.cleaner.dedupe.buffer.size=500000000"]
    {
        let error = load(text, Machine { memory_bytes: Some(256 * MIB), ..MACHINE });
        let error = error.unwrap_err().to_string();
        let remedy = error.split([' ', ',']).find(|word| word.starts_with("memory.budget.bytes="));
        load(format!("{text}\n{}", remedy.unwrap()), MACHINE).unwrap();
    }
}

#[test]
fn each_flush_setting_inherits_on_its_own() {
    let window =
        |ms, records_max| FlushRule::Window { age_max: Duration::from_millis(ms), records_max };
    for (broker, topic, rule) in [
        ("", None, FlushRule::Strict),
        ("", Some(("flush.ms", "100")), window(100, None)),
        ("", Some(("flush.messages", "10")), window(1000, Some(9))),
        ("log.flush.interval.ms=50", Some(("flush.messages", "10")), window(50, Some(9))),
        ("log.flush.interval.ms=50", Some(("flush.messages", "1")), FlushRule::Strict),
        ("log.flush.interval.messages=10", Some(("flush.ms", "0")), FlushRule::Strict),
        ("log.flush.interval.ms=50", Some(("flush.ms", "9223372036854775807")), FlushRule::Strict),
    ] {
        let found = settings(broker).topic_defaults.with(&overrides(topic.as_slice())).flush_rule();
        assert_eq!(found, rule, "{broker} {topic:?}");
    }
}

fn set<'a>(name: &'a str, value: &'a str) -> Edit<'a> {
    Edit { operation: Operation::Set, name, value: Some(value) }
}

#[test]
fn every_topic_setting_that_is_accepted_takes_effect() {
    let broker = settings("");
    for setting in table::all() {
        let Some(name) = setting.topic_name else { continue };
        let values = match setting.kind {
            Kind::OneOf(words) => &words[1..],
            Kind::AnyOf(words) => &words[..1],
            Kind::Ratio => &["0.25"],
            Kind::Boolean => &["true"],
            _ if name == "min.insync.replicas" => &["2"],
            _ => &["2000000"],
        };
        for value in values {
            let own = broker.edit(Overrides::new(), &[set(name, value)]).unwrap();
            let in_force = |broker: &Settings, own: &Overrides| {
                (broker.topic_defaults.with(own), broker.cluster.election_rules.with(own))
            };
            let (for_all, none) = (
                format!("controller.quorum.voters=2@a:1\n{}={value}", setting.name),
                Overrides::new(),
            );
            assert_ne!(in_force(&broker, &own), in_force(&broker, &none), "{name}={value}");
            assert_eq!(in_force(&broker, &own), in_force(&settings(&for_all), &none));
        }
    }
}

fn overrides(entries: &[(&str, &str)]) -> Overrides {
    entries.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn overrides_are_serialized_as_a_map_of_text_and_parsed_when_read() {
    let (broker, written) = (settings(""), overrides(&[("flush.ms", "5"), ("x", "y")]));
    let json = serde_json::to_string(&written).unwrap();
    assert_eq!(json, r#"{"flush.ms":"5","x":"y"}"#);
    let bytes = postcard::to_stdvec(&written).unwrap();
    assert_eq!(bytes, b"\x02\x08flush.ms\x015\x01x\x01y");

    let window = FlushRule::Window { age_max: Duration::from_millis(5), records_max: None };
    let read: [Overrides; 2] =
        [serde_json::from_str(&json).unwrap(), postcard::from_bytes(&bytes).unwrap()];
    for read in read {
        assert_eq!(read, written);
        assert_eq!(broker.topic_defaults.with(&read).flush_rule(), window);
    }
}

#[test]
fn deleted_override_stops_taking_effect() {
    let broker = settings("");
    let delete = Edit { operation: Operation::Delete, name: "flush.ms", value: None };
    let left = broker.edit(overrides(&[("flush.ms", "5")]), &[delete]).unwrap();
    assert_eq!(broker.topic_defaults.with(&left), broker.topic_defaults);
}

#[test]
fn stored_value_that_this_build_cannot_parse_is_harmless() {
    let broker = settings(
        "controller.quorum.voters=2@a:1\nmin.insync.replicas=2\ncompression.type=lz4\n\
         unclean.leader.election.enable=true\nlog.message.timestamp.type=LogAppendTime",
    );
    let (defaults, rules) = (broker.topic_defaults, broker.cluster.election_rules);

    let numbers = overrides(&[
        ("retention.ms", "7d"),
        ("min.cleanable.dirty.ratio", "half"),
        ("min.insync.replicas", "-1"),
        ("newer.setting", "1"),
    ]);
    assert_eq!((defaults.with(&numbers), rules.with(&numbers)), (defaults, rules));

    let words = overrides(&[
        ("cleanup.policy", "archive"),
        ("compression.type", "brotli"),
        ("message.timestamp.type", "EventTime"),
        ("unclean.leader.election.enable", "sometimes"),
    ]);
    let topic = defaults.with(&words);
    assert!(topic.retention().is_none() && !topic.is_compacted());
    assert!(topic.codec().is_none() && !topic.stamps_append_time());
    assert!(!rules.with(&words).may_be_unclean);
}

#[test]
fn finest_unit_that_is_given_sets_the_retention() {
    for (text, value, winner, origin) in [
        ("", "604800000", "log.retention.hours", ConfigSource::Default),
        ("log.retention.hours=-1", "-1", "log.retention.hours", ConfigSource::Broker),
        (
            "log.retention.hours=1\nlog.retention.minutes=2",
            "120000",
            "log.retention.minutes",
            ConfigSource::Broker,
        ),
        (
            "log.retention.minutes=2\nlog.retention.ms=5",
            "5",
            "log.retention.ms",
            ConfigSource::Broker,
        ),
    ] {
        let all = settings(text).describe_topic(&Overrides::new());
        let found = all.iter().find(|described| described.name == "retention.ms").unwrap();
        let found = (found.value.as_deref(), found.synonyms[0].name, found.origin());
        assert_eq!(found, (Some(value), winner, origin), "{text}");
    }
}

#[test]
fn list_is_edited_from_the_value_in_force_and_gets_one_spelling() {
    let broker = settings("");
    let mut own = Overrides::new();
    for (operation, value, policy) in [
        (Operation::Append, "compact", "delete,compact"),
        (Operation::Subtract, "Delete", "compact"),
        (Operation::Set, " DELETE , compact,delete", "delete,compact"),
    ] {
        own = broker.edit(own, &[Edit { operation, ..set("cleanup.policy", value) }]).unwrap();
        assert_eq!(own["cleanup.policy"], policy);
    }
}

#[test]
fn invalid_topic_setting_is_named_with_the_remedy() {
    let append = Edit { operation: Operation::Append, ..set("retention.ms", "1") };
    let lags = [set("min.compaction.lag.ms", "9"), set("max.compaction.lag.ms", "8")];
    for (edits, cause) in [
        (&[set("flush.ms", "-1")][..], "flush.ms=-1: expected a whole number, 0 or more"),
        (&[set("flush.mss", "1")], "the nearest name is flush.ms"),
        (&[set("log.retention.ms", "1")], "the broker's name for retention.ms"),
        (&[set("remote.storage.enable", "true")], "storage; leave it out or use false"),
        (&[set("preallocate", "maybe")], "true or false"),
        (&[set("segment.ms", "1"), set("segment.ms", "2")], "segment.ms twice"),
        (&[append], "only a list"),
        (&lags, "exceeds max.compaction.lag.ms=8"),
    ] {
        let error = settings("").edit(Overrides::new(), edits).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn from_environment(file: &str, variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    let mut sources = Sources::default();
    sources.properties(file.as_bytes(), "file").unwrap();
    sources.environment(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    Settings::new(&sources, MACHINE)
}

#[test]
fn listeners_are_derived_from_those_that_the_environment_advertises() {
    let advertised = ("KAFKA_ADVERTISED_LISTENERS", "IN://kafka:29092,OUT://localhost:19092");
    let protocols = ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "IN:PLAINTEXT,OUT:PLAINTEXT");
    let image = ("FLUSHLINE_DEFAULT_LISTENERS", "PLAINTEXT://0.0.0.0:9092");
    let bound = |file, variables: &[_]| {
        let listeners = from_environment(file, variables).unwrap().listeners;
        Vec::from_iter(listeners.iter().map(|it| format!("{}://{}", it.name, it.bind))).join(",")
    };
    assert_eq!(bound("", &[advertised, protocols]), "IN://127.0.0.1:29092,OUT://127.0.0.1:19092");
    assert_eq!(
        bound("", &[image, advertised, protocols]),
        "IN://0.0.0.0:29092,OUT://0.0.0.0:19092"
    );
    assert_eq!(
        bound("listeners=IN://a:1,OUT://b:2", &[advertised, protocols]),
        "IN://a:1,OUT://b:2"
    );
}

#[test]
fn log_dirs_wins_over_log_dir_unless_that_would_hide_the_records() {
    let (one, all) = (("KAFKA_LOG_DIR", "logs"), ("KAFKA_LOG_DIRS", "data"));
    let image = ("FLUSHLINE_DEFAULT_LOG_DIRS", "image");
    for (file, variables, expected) in [
        ("", &[one, all][..], "data"),
        ("", &[all, one], "data"),
        ("log.dirs=data", &[one], "data"),
        ("", &[one, all, image], "data"),
        ("log.dir=logs", &[image], "logs"),
    ] {
        assert_eq!(from_environment(file, variables).unwrap().data_dir, PathBuf::from(expected));
    }
    assert!(from_environment("", &[one, image]).unwrap_err().0.contains("with KAFKA_LOG_DIRS"));

    let used = [(); 2].map(|()| tempfile::tempdir().unwrap());
    used.iter().for_each(|it| std::fs::write(it.path().join("manifest"), "").unwrap());
    let [first, second] = used.each_ref().map(|it| it.path().to_str().unwrap());
    let start = |one, all| from_environment("", &[("KAFKA_LOG_DIR", one), ("KAFKA_LOG_DIRS", all)]);
    let (listed, slashed) = (format!("{first},"), format!("{first}/"));
    for (one, all) in [(first, "data"), (first, second), (&listed, "data")] {
        assert!(start(one, all).unwrap_err().0.contains("holds records"), "{one} and {all}");
    }
    assert!(start(&slashed, first).is_ok());
}

#[test]
fn empty_variable_leaves_the_files_authorizer_on() {
    let empty = [("KAFKA_AUTHORIZER_CLASS_NAME", "")];
    let has_authorizer =
        |file| from_environment(file, &empty).unwrap().security.authorizer.is_some();
    assert!(has_authorizer("authorizer.class.name=StandardAuthorizer") && !has_authorizer(""));
}
