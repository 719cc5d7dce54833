//! The harness's stalled disks, full disks and moved clocks reach a real broker.

use std::io::ErrorKind;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::admin::calls::now_ms;
use crate::harness::*;

#[test]
#[ignore = "needs root and what the power cuts need"]
fn write_to_a_stalled_disk_is_acknowledged_only_once_the_disk_goes_on() {
    let disk = VolatileDisk::up(&[]);
    let broker = disk.broker().started();
    broker.client().create_topic("t", 1, &[]);
    assert_eq!(broker.client().produce("t", 0, batch(&["before"])), Ok(0));
    std::thread::scope(|scope| {
        let (stall, (done, outcome), broker) = (disk.stall(), channel(), &broker);
        scope.spawn(move || done.send(broker.client().produce("t", 0, batch(&["during"]))));
        assert_eq!(outcome.recv_timeout(Duration::from_secs(1)), Err(RecvTimeoutError::Timeout));
        drop(stall);
        assert_eq!(outcome.recv_timeout(WAIT_TIMEOUT), Ok(Ok(1)));
    });
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn filled_disk_takes_no_byte_until_it_is_freed() {
    let disk = VolatileDisk::up(&[]);
    let write = || std::fs::write(disk.path().join("file"), [1]).map_err(|error| error.kind());
    disk.fill();
    assert_eq!(write(), Err(ErrorKind::StorageFull));
    disk.free();
    assert_eq!(write(), Ok(()));
}

#[test]
#[ignore = "needs libfaketime"]
fn append_time_follows_the_clock_of_a_running_broker() {
    const DAY_MS: i64 = 86_400_000;
    let broker = Broker::new().with_movable_clock().started();
    let client = broker.client();
    let settings = [("message.timestamp.type", "LogAppendTime"), ("retention.ms", "-1")];
    client.create_topic("t", 1, &settings);
    for days in [0, 8, 20] {
        broker.set_clock_offset(days);
        let earliest = now_ms() + days * DAY_MS;
        let offset = client.produce("t", 0, batch(&["record"])).unwrap();
        let stamped = client.read("t", 0)[offset as usize].timestamp;
        assert!((earliest..=now_ms() + days * DAY_MS).contains(&stamped), "{days} days ahead");
    }
}
