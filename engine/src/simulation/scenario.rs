//! The course of one seed: crashes and disk faults, then a phase without faults in which everything
//! must work again, and last a full disk, failing or slow reads, a flipped bit or a clean stop.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use flushline_records::batch::{BatchBuilder, Codec};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::model::{index, offset};
use super::workload::Client;
use super::world::World;
use crate::parts::Parts;
use crate::{Clock, Disk, Error, LogConfig, Offline};

pub(super) fn run(seed: u64) {
    let mut world = World::new(seed);
    world.has_windows = world.one_in(2);
    world.run_with_faults();
    world.run_without_faults();
    match world.pick(0..5) {
        3 => world.slow_reads(),
        2 => world.failing_reads(),
        0 => world.full_disk(),
        1 => world.bit_rot(),
        _ => world.clean_stop(),
    }
}

impl World {
    fn run_with_faults(&mut self) {
        let fault_rate = *[0.0, 0.0, 0.002, 0.01, 0.04].choose(&mut self.random).unwrap();
        for _ in 0..self.pick(2..6) {
            if self.one_in(4) {
                self.config.cores = self.pick(1..=3);
                self.config.journal_bytes = self.pick(32..80) * 4096;
            }
            // The process may die several times over before it has recovered.
            for _ in 0..self.pick(0..3) {
                self.machine.fault_rate.set(fault_rate);
                let (steps, cut_power) = (self.pick(1..150), self.one_in(2));
                self.start(Some(steps));
                self.kill(cut_power);
            }
            self.machine.fault_rate.set(fault_rate / 4.0);
            if let Some(Ok(())) = self.start(None) {
                self.machine.fault_rate.set(fault_rate);
                self.serve();
                if self.one_in(6) {
                    self.cut_power_during_recovery();
                } else if self.one_in(6) {
                    self.fail_a_sync_of_a_busy_segment();
                }
            }
            let cut_power = !self.one_in(3);
            self.kill(cut_power);
        }
    }

    fn serve(&mut self) {
        let steps_per_act = self.pick(1..12);
        for _ in 0..self.pick(1..120) {
            self.act();
            (0..self.pick(0..=steps_per_act)).for_each(|_| self.step());
            if self.one_in(200) {
                let room = self.pick(0..100_000);
                let full = self.machine.filesystem.borrow().used_bytes() + room;
                self.machine.capacity.set(if self.machine.capacity.get() == u64::MAX {
                    full
                } else {
                    u64::MAX
                });
            }
        }
        if self.one_in(6) {
            let (stores, steps) = (self.stores.clone(), self.pick(1..600));
            self.attempt(steps, async move {
                futures::future::join_all(stores.iter().map(|store| store.close())).await
            });
        }
    }

    /// A schedule too rare to leave to chance: the process dies with a round in the drive's cache,
    /// and the power fails just after the next start has relied on it.
    fn cut_power_during_recovery(&mut self) {
        self.machine.fault_rate.set(0.0);
        for number in 0..self.partitions {
            let serving = self.store(number).logs().check_serving().is_ok();
            let client = self
                .client(number)
                .filter(|client| serving && client.model(|model| model.truncation.is_none()));
            if let Some(client) = client {
                let _ = self.append(&client, false);
            }
        }
        self.step_while(|world| !world.machine.filesystem.borrow().has_unsynced(".journal"));
        self.kill(false);
        self.start(None);
        self.kill(true);
    }

    /// Another rare schedule: one segment takes direct writes and moves in turn. If both
    /// ever write to it at once, a sync fails.
    fn fail_a_sync_of_a_busy_segment(&mut self) {
        self.machine.fault_rate.set(0.0);
        self.machine.are_contended_syncs_failing.set(true);
        for turn in 0..15 {
            let Some(client) = self.client(0) else { break };
            if client.model(|model| model.truncation.is_some())
                || client.store.create(client.id, &client.topic, LogConfig::default()).is_err()
            {
                break;
            }
            let _ = self.append(&client, turn % 3 > 0);
            client.store.parts().journal.request_roll();
            client.store.request_sync();
            self.step_while(|_| {
                client.store.offsets(client.id).is_ok_and(|it| it.durable() < it.appended())
            });
        }
        let sealed_by = self.machine.now() + Duration::from_millis(200);
        self.step_while(|world| world.machine.now() < sealed_by);
        self.machine.are_contended_syncs_failing.set(false);
    }

    /// Gives up after a while: under faults, the condition may hold for good.
    fn step_while(&mut self, holds: impl Fn(&Self) -> bool) {
        for _ in 0..300 {
            if !holds(self) {
                break;
            }
            self.step();
        }
    }

    fn restart(&mut self) {
        self.start(None).unwrap().expect("the broker starts unaided");
    }

    fn clients(&self) -> Vec<Client> {
        (0..self.partitions)
            .map(|number| self.client(number).expect("every partition is online"))
            .collect()
    }

    fn run_without_faults(&mut self) {
        self.machine.fault_rate.set(0.0);
        self.machine.capacity.set(u64::MAX);
        self.restart();
        (0..self.partitions).for_each(|number| self.create(number));
        self.check_all();
        self.write_to_all();
    }

    /// Every partition takes a write, and the store itself says when it is durable.
    fn write_to_all(&mut self) {
        for client in self.clients() {
            let large = self.one_in(4);
            self.append(&client, large).expect("the disk has room");
            client.store.request_sync();
        }
        let clients = self.clients();
        let acknowledged =
            |client: &Client| client.model(|model| model.acknowledged == model.records.len());
        self.step_until("every partition has acknowledged a write", |_| {
            clients.iter().all(acknowledged)
        });
    }

    /// Reads a whole log. Returns the offsets that it has, and the first damage.
    fn read_all(&mut self, client: Client) -> (Vec<usize>, Option<Error>) {
        let budget = 1 << self.pick(10..18);
        self.finish(async move {
            let (mut from, end) = (
                index(client.store.offsets(client.id).unwrap().start()),
                client.model(|model| model.records.len()),
            );
            let (mut present, mut first_error) = (Vec::new(), None);
            while from < end {
                from = match client.read(from, budget, &mut present).await.unwrap() {
                    Ok(next) => next,
                    Err(error) => {
                        first_error.get_or_insert(error);
                        from + 1
                    }
                };
            }
            (present, first_error)
        })
    }

    pub(super) fn check_all(&mut self) {
        for client in self.clients() {
            let (present, error) = self.read_all(client.clone());
            assert!(error.is_none(), "{} cannot be read: {error:?}", client.topic);
            let clean_end = client.store.logs().of(client.id).unwrap().state.compacted.clean_end;
            client.model(|model| model.check_compacted(&present, index(clean_end)));
        }
    }

    fn close(&mut self) {
        for store in self.stores.clone() {
            self.finish(async move { store.close().await }).expect("the store closes");
        }
        self.kill(true);
    }

    /// Compaction runs to its end, all garbage goes, and a clean stop leaves nothing to report.
    fn clean_stop(&mut self) {
        for client in self.clients().into_iter().skip(1).step_by(2) {
            let passes = (0..1000).take_while(|_| {
                let pass = self.compaction(&client);
                self.finish(pass).unwrap()
            });
            assert!(passes.count() < 1000, "compaction never ends");
        }
        self.check_all();
        self.step_until("garbage is gone", |world| {
            let (mut needed, mut is_busy) = (BTreeSet::new(), false);
            for store in &world.stores {
                let Parts { env, logs, catalog, journal, .. } = store.parts();
                is_busy |= journal.used() > 0 || !catalog.vacated().is_empty();
                needed.extend(catalog.files().keys().map(|id| env.files.shared(*id)));
                for log in logs.all().values().map(|log| &log.state) {
                    is_busy |= log.segments.iter().any(|segment| segment.padded && !segment.open);
                    needed.extend(log.segments.iter().map(|it| it.id.path(&log.directory())));
                }
            }
            let is_garbage = |(path, _): (&str, _)| {
                let kinds = [".segment", ".journal", ".sorted"];
                kinds.iter().any(|kind| path.ends_with(kind)) && !needed.contains(path)
            };
            !is_busy && !world.machine.filesystem.borrow().files().any(is_garbage)
        });
        self.close();
        assert_eq!(
            self.use_tools(false),
            (0, String::new()),
            "verify finds damage where there is none"
        );
        self.restart();
        assert!(self.stores.iter().all(crate::Store::stopped_cleanly));
        self.check_all();
    }

    /// Every read fails for a while, in which the mover has work. Nothing is lost by that.
    fn failing_reads(&mut self) {
        self.machine.are_reads_failing.set(true);
        self.stores.iter().for_each(|store| store.parts().journal.request_roll());
        let until = self.machine.now() + self.config.move_after / 6 + Duration::from_millis(300);
        self.step_until("the mover has tried", |world| world.machine.now() >= until);
        self.machine.are_reads_failing.set(false);
        self.check_all();
    }

    /// Consumers' reads reach the disk only after their records have been moved.
    fn slow_reads(&mut self) {
        let (machine, clients) = (Rc::clone(&self.machine), self.clients());
        for client in clients {
            let from = client.model(|model| model.start.end.min(model.records.len()));
            machine.hold_up(|| self.spawn(client.consume(from, 1 << 16, 3)));
        }
        self.stores.iter().for_each(|store| store.parts().journal.request_roll());
        machine.pass(self.config.move_after);
        let until = machine.now() + Duration::from_millis(300);
        self.step_until("the mover has had its turn", |world| world.machine.now() >= until);
        self.write_to_all();
        machine.release_held();
        self.check_all();
    }

    /// Stages more than all reserves can take.
    fn write_to_many_new_logs(&mut self) {
        let numbers = self.partitions..self.partitions + 60 * self.stores.len();
        for number in numbers {
            let (store, id) = (self.store(number), super::world::partition(number));
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(0, None, Some(&self.noise[..7000]), &[]);
            store.create(id, "many", LogConfig::default()).unwrap();
            store.append(id, builder.finish()).expect("the disk has room");
        }
    }

    /// Something else takes every free byte. Reads, deletes and a restart still work, and writes
    /// resume by themselves.
    fn full_disk(&mut self) {
        if self.one_in(4) {
            self.write_to_many_new_logs();
        }
        self.step_until("writes are refused", |world| {
            world.machine.capacity.set(world.machine.filesystem.borrow().used_bytes());
            world.stores.iter().all(|store| store.stats().is_disk_full())
        });
        let clients = self.clients();
        assert!(matches!(self.append(&clients[0], false), Err(Error::DiskFull)));
        (0..self.pick(0..1000)).for_each(|_| self.step());
        if self.one_in(2) {
            let cut_power = self.one_in(2);
            self.kill(cut_power);
            // A power cut can undo a removal, whose blocks no real filesystem would have given
            // away.
            self.machine
                .capacity
                .update(|bytes| bytes.max(self.machine.filesystem.borrow().used_bytes()));
            self.restart();
        }
        self.check_all();
        for client in self.clients() {
            let end = client.model(|model| model.records.len());
            client.model(|model| model.start.end = end);
            self.finish(async move { client.store.advance_start(client.id, offset(end)).await })
                .expect("deletes go on");
        }
        self.machine.capacity.set(self.machine.capacity.get() + (4 << 20));
        self.step_until("writes resume", |world| {
            world.stores.iter().all(|store| !store.stats().is_disk_full())
        });
        self.write_to_all();
        self.check_all();
    }

    /// One bit of durable data flips. No reader gets a wrong record or a silent gap, `verify` sees
    /// what readers see, and after `repair` only what it named is gone.
    fn bit_rot(&mut self) {
        (0..self.pick(0..4)).for_each(|_| self.write_to_all());
        let sealed_by = self.machine.now() + Duration::from_millis(500);
        self.step_until("the journal is sealed", |world| world.machine.now() >= sealed_by);
        if self.one_in(3) {
            self.close()
        } else {
            self.kill(true)
        }
        self.flip_a_bit();
        let (found, _) = self.use_tools(false);
        if self.one_in(2) {
            self.restart();
            let mut noticed = self.stores.iter().any(|store| store.stats().is_offline());
            for client in
                (0..self.partitions).filter_map(|number| self.client(number)).collect::<Vec<_>>()
            {
                let (_, error) = self.read_all(client);
                assert!(matches!(error, None | Some(Error::Damaged(_))), "{error:?}");
                noticed |= error.is_some();
            }
            assert!(found > 0 || !noticed, "verify missed damage that the broker found");
            self.kill(true);
        }
        let (_, report) = self.use_tools(true);
        self.kill(true);
        assert_eq!(self.use_tools(false), (0, String::new()), "damage is left after:\n{report}");
        self.accept_losses(&report);
        self.restart();
        (0..self.partitions).for_each(|number| self.create(number));
        for client in self.clients() {
            assert!(self.read_all(client).1.is_none(), "damage is left after:\n{report}");
        }
        self.write_to_all();
    }

    fn flip_a_bit(&mut self) {
        let machine = Rc::clone(&self.machine);
        let filesystem = &mut *machine.filesystem.borrow_mut();
        let kind = *[
            ".journal",
            ".journal",
            ".segment",
            ".segment",
            ".sorted",
            ".index",
            ".checkpoint",
            ".tail",
            "manifest",
        ]
        .choose(&mut self.random)
        .unwrap();
        let files: Vec<_> = filesystem
            .files()
            .filter(|(path, _)| path.ends_with(kind))
            .map(|(_, inode)| inode)
            .collect();
        let Some(&inode) = files.choose(&mut self.random) else { return };
        // Headers and tables are small, so half the flips aim at the start of a block.
        let span = if self.one_in(2) { 100 } else { 4096 };
        let blocks = filesystem.contents(inode).len() / 4096;
        let mut places =
            std::iter::repeat_with(|| self.pick(0..blocks.max(1)) * 4096 + self.pick(0..span));
        let in_use = places
            .by_ref()
            .take(100)
            .find(|at| filesystem.contents(inode).get(*at).is_some_and(|byte| *byte != 0));
        in_use.into_iter().for_each(|position| filesystem.flip(inode, position, self.pick(0..8)));
    }

    /// Runs `repair --apply` or `verify`. Returns the count of damage, and the report if there is
    /// any.
    fn use_tools(&mut self, repair: bool) -> (usize, String) {
        let (machine, config, seed) = (Rc::clone(&self.machine), self.config, self.random.random());
        self.finish(async move {
            let disk: Rc<dyn Disk> = machine.clone();
            let (offline, mut out) =
                (Offline::open_with(disk, machine, config, seed).await.unwrap(), Vec::new());
            let findings = if repair {
                offline.repair(true, &mut out).await
            } else {
                offline.verify(&mut out).await
            }
            .unwrap();
            assert_eq!(findings.beyond_repair(), 0);
            (
                findings.damaged(),
                if findings.damaged() > 0 {
                    String::from_utf8(out).unwrap()
                } else {
                    String::new()
                },
            )
        })
    }

    /// Lets go of the records that the report of a repair names, and of no other.
    fn accept_losses(&mut self, report: &str) {
        let lost_round = report.contains("was durable and cannot be read");
        for (topic, model) in self.models.borrow_mut().iter_mut() {
            let name = format!("{topic}-{}", model.partition);
            for line in report.lines() {
                if let Some((_, end)) = line.split_once(&format!(" {name} is known up to offset "))
                {
                    model.acknowledged = end.split(';').next().unwrap().parse().unwrap();
                    model.remembers_from = usize::MAX;
                } else if let Some((_, offsets)) =
                    line.split_once("(offsets ").filter(|_| line.contains(&format!("/{name}-")))
                {
                    let (first, last) = offsets.trim_end_matches(')').split_once(" to ").unwrap();
                    model.records[first.parse().unwrap()..=last.parse().unwrap()]
                        .iter_mut()
                        .for_each(|sent| sent.expendable = true);
                }
            }
            if lost_round
                && model.lifecycle == super::model::Lifecycle::Established
                && !report.contains(&format!(" {name} is known"))
            {
                model.lifecycle = super::model::Lifecycle::New;
            }
        }
    }
}
