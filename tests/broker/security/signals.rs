//! No signal but SIGKILL costs the records of a flush window.

use rustix::process::Signal;

use super::*;

#[test]
fn sighup_reloads_certificates_and_the_broker_goes_on() {
    let authority = CertificateAuthority::new();
    let mut broker = authority.secure(Broker::new()).started();
    let client = broker.client();
    client.create_topic("t", 1, &[("flush.ms", FOREVER_MS)]);
    client.produce("t", 0, batch(&["before"])).unwrap();
    for signal in [Signal::USR1, Signal::USR2, Signal::ALARM, Signal::XFSZ, Signal::HUP] {
        broker.signal(signal);
    }
    assert_eq!(client.produce("t", 0, batch(&["after"])), Ok(1));
    wait_until("the reload", || broker.log().contains("reloaded the TLS keys"));
    broker.stop();
    broker.start();
    assert_eq!(broker.client().values("t", 0), ["before", "after"]);
}

#[test]
fn sigquit_stops_the_broker_cleanly() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[("flush.ms", FOREVER_MS)]);
    broker.client().produce("t", 0, batch(&["held"])).unwrap();
    broker.signal(Signal::QUIT);
    let stat = format!("/proc/{}/stat", broker.pid());
    wait_until("the exit", || std::fs::read_to_string(&stat).unwrap().contains(") Z "));
    broker.stop();
    broker.start();
    assert_eq!(broker.client().values("t", 0), ["held"]);
}
