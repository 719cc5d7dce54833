//! Whole quorums, seeded. A failing test prints its seed last.

mod format;
mod storage;
mod world;

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use self::world::{World, simulate, until};
use super::{BootError, Halt, NotLeader, RemoveNodeError};
use crate::cluster::peers::Message;
use crate::config::ListenerRole;

const THREE: &[i32] = &[1, 2, 3];
const A_WHILE: Duration = Duration::from_secs(3);

async fn three_that_said_a(world: &World) {
    world.start(THREE, THREE).await;
    world.say(THREE, "a").await;
    assert_eq!(world.agreed(THREE).await, ["a"]);
}

fn others(id: i32) -> Vec<i32> {
    THREE.iter().copied().filter(|other| *other != id).collect()
}

#[test]
fn quorum_of_one_leads_at_once_and_keeps_what_it_acknowledged() {
    simulate(async |world| {
        let mut words = Vec::new();
        for round in 0..6 {
            world.start(&[1], &[]).await;
            assert_eq!(world.state(1).words, words);
            let start = Instant::now();
            world.leader(&[1]).await;
            assert!(start.elapsed() < Duration::from_millis(100), "{:?}", start.elapsed());
            words.push(round.to_string().repeat(7000));
            let node = world.node(1);
            let (outcomes, index) = node.propose(words[round..].to_vec()).await.unwrap();
            assert_eq!((outcomes, index), (vec![round + 1], *node.applied().borrow()));
            assert_eq!(world.state(1).cluster_id.len(), 22);
            world.cut_power(&[1]).await;
        }
    });
}

#[test]
fn cluster_is_founded_only_once_every_voter_is_there() {
    simulate(async |world| {
        world.start(&[1, 2], THREE).await;
        sleep(A_WHILE).await;
        assert_eq!(world.state(1).cluster_id, "");
        world.start(&[3], THREE).await;
        world.say(THREE, "a").await;
        assert_eq!(world.agreed(THREE).await, ["a"]);
        let follower = world.node(others(world.leader(THREE).await)[0]);
        assert_eq!(follower.propose(vec!["b".into()]).await, Err(NotLeader));
        let answer = follower.handle(Message::encode(&u64::MAX)).await;
        assert!(answer.decode::<Result<(), String>>().unwrap().is_err());
    });
}

#[test]
fn dead_leader_is_replaced_and_a_stopping_one_hands_over() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        let first = world.leader(THREE).await;
        world.cut_power(&[first]).await;
        let start = Instant::now();
        let second = world.leader(&others(first)).await;
        println!("replaced in {:?}", start.elapsed());
        // A split vote takes a second round.
        assert!(start.elapsed() < Duration::from_secs(2));

        world.start(&[first], THREE).await;
        sleep(A_WHILE).await;
        assert_eq!(world.leader(THREE).await, second);
        let start = Instant::now();
        world.node(second).resign().await;
        world.leader(&others(second)).await;
        assert!(start.elapsed() < Duration::from_millis(200));
    });
}

#[test]
fn node_that_is_stopping_votes_and_does_not_stand() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        let first = world.leader(THREE).await;
        let [stopping, staying] = others(first)[..] else { unreachable!() };
        world.node(stopping).resign().await;
        world.cut_power(&[first]).await;
        assert_eq!(world.leader(&[stopping, staying]).await, staying);
    });
}

#[test]
fn isolated_leader_confirms_nothing_and_its_entries_give_way() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        let old = world.leader(THREE).await;
        world.isolate(&[old]);
        let node = world.node(old);
        assert!(timeout(A_WHILE, node.propose(vec!["lost".into()])).await.is_err());
        assert_eq!(node.confirm_leadership().await, Err(NotLeader));
        world.say(&others(old), "b").await;
        world.isolate(&[]);
        assert_eq!(world.agreed(THREE).await, ["a", "b"]);
    });
}

#[test]
fn single_node_grows_into_a_cluster() {
    simulate(async |world| {
        world.start_with(2, &[], |parts| parts.address = None).await.unwrap();
        world.say(&[2], "a").await;
        world.cut_power(&[2]).await;
        world.start(&[1, 3], THREE).await;
        sleep(A_WHILE).await;
        world.start(&[2], THREE).await;
        world.members(THREE, THREE, &[]).await;
        sleep(A_WHILE).await;
        world.cut_power(&[2]).await;
        world.say(&[1, 3], "b").await;
        assert_eq!(world.agreed(&[1, 3]).await, ["a", "b"]);
    });
}

#[test]
fn observer_follows_and_joins_again_when_moved_dropped_or_wiped() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.start(&[4], THREE).await;
        assert_eq!(world.agreed(&[1, 2, 3, 4]).await, ["a"]);

        world.cut_power(&[4]).await;
        let moved =
            |parts: &mut super::Parts| parts.address = Some((ListenerRole::Broker, "new".into()));
        world.start_with(4, THREE, moved).await.unwrap();
        world.say(THREE, "b").await;
        assert_eq!(world.agreed(&[1, 2, 3, 4]).await, ["a", "b"]);

        let leader = world.node(world.leader(THREE).await);
        assert_eq!(leader.remove_node(4).await, Err(RemoveNodeError::Answering(4)));
        assert_eq!(leader.remove_node(5).await, Err(RemoveNodeError::Unknown(5)));
        world.isolate(&[4]);
        leader.remove_node(4).await.unwrap();
        world.members(THREE, THREE, &[]).await;
        world.isolate(&[]);
        world.members(THREE, THREE, &[4]).await;

        world.wipe(&[4]).await;
        sleep(A_WHILE).await;
        world.start(&[4], THREE).await;
        assert_eq!(world.agreed(&[1, 2, 3, 4]).await, ["a", "b"]);
        world.members(THREE, THREE, &[4]).await;
    });
}

#[test]
fn wiped_voter_has_no_vote_until_its_old_self_is_forgotten() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.wipe(&[1]).await;
        world.start(&[1], THREE).await;
        assert_eq!(world.agreed(THREE).await, ["a"]);
        world.members(THREE, THREE, &[1]).await;

        world.cut_power(&[2]).await;
        sleep(A_WHILE).await;
        assert_eq!(world.node(1).confirm_leadership().await, Err(NotLeader));
        assert_eq!(world.node(3).confirm_leadership().await, Err(NotLeader));
        world.start(&[2], THREE).await;
        sleep(A_WHILE).await;

        let leader = world.leader(THREE).await;
        world.node(leader).remove_node(1).await.unwrap();
        // From the moment that its vote is listed, it can stand in for another.
        while world.node(leader).settled_status().await.unwrap().voters.len() < 3 {}
        world.cut_power(&[leader]).await;
        world.say(&others(leader), "b").await;
    });
}

#[test]
fn wiped_majority_founds_nothing_beside_the_survivor() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.wipe(&[1, 2]).await;
        world.start(&[1, 2], THREE).await;
        sleep(A_WHILE).await;
        for id in THREE {
            assert_eq!(world.node(*id).confirm_leadership().await, Err(NotLeader));
        }
    });
}

#[test]
fn node_of_another_cluster_stops_and_disturbs_nobody() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.wipe(&[1]).await;
        world.start(&[1], &[]).await;
        world.say(&[1], "foreign").await;
        world.cut_power(&[1]).await;
        let term = world.node(world.leader(&[2, 3]).await).0.status().term;

        world.start(&[1], THREE).await;
        assert!(matches!(world.node(1).halted().await, Halt::OtherCluster { .. }));
        sleep(A_WHILE).await;
        assert_eq!(world.agreed(&[2, 3]).await, ["a"]);
        assert_eq!(world.node(2).0.status().term, term);
        world.members(&[2, 3], THREE, &[]).await;
    });
}

#[test]
fn follower_far_behind_is_sent_a_snapshot_and_keeps_it() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.cut_power(&[3]).await;
        let leader = world.node(world.leader(&[1, 2]).await);
        for _ in 0..10 {
            let proposals = (0..40).map(|n| leader.propose(vec![format!("{n:100}")]));
            assert!(join_all(proposals).await.iter().all(Result::is_ok));
        }
        until("a purge", || leader.0.log.read(|it| it.purged.is_some_and(|id| id.index > 9))).await;
        world.start(&[3], THREE).await;
        assert_eq!(world.agreed(THREE).await.len(), 401);

        world.cut_power(THREE).await;
        world.start(&[3], THREE).await;
        assert!(world.state(3).words.len() > 200);
        assert!(world.node(3).0.log.read(|log_file| log_file.entries.len()) < 200);
        world.start(&[1, 2], THREE).await;
        assert_eq!(world.agreed(THREE).await.len(), 401);
    });
}

#[test]
fn survivor_goes_alone_only_by_force_and_keeps_its_whole_log() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        world.start(&[4], THREE).await;
        world.agreed(&[1, 2, 3, 4]).await;
        let survivor = world.leader(THREE).await;
        let lost = others(survivor);
        world.cut_power(&lost).await;
        let node = world.node(survivor);
        assert!(timeout(A_WHILE, node.propose(vec!["unagreed".into()])).await.is_err());
        world.cut_power(&[survivor]).await;

        let result = world.start_with(survivor, &[], |_| {}).await;
        assert!(matches!(result, Err(BootError::NotAlone(voters)) if voters == THREE));
        world.start_with(survivor, &[], |parts| parts.force_alone = true).await.unwrap();
        world.cut_power(&[survivor]).await;
        world.start(&[survivor], THREE).await;
        assert_eq!(world.node(survivor).identity(), node.identity());
        world.say(&[survivor], "b").await;
        assert_eq!(world.agreed(&[survivor, 4]).await, ["a", "unagreed", "b"]);

        world.start(&lost, THREE).await;
        for id in &lost {
            assert!(matches!(world.node(*id).halted().await, Halt::LeftBehind(_)));
        }
        world.wipe(&lost).await;
        world.start(&lost, THREE).await;
        world.members(THREE, THREE, &[4]).await;
        assert_eq!(world.agreed(&[1, 2, 3, 4]).await, ["a", "unagreed", "b"]);
    });
}

#[test]
fn start_refuses_another_nodes_directory_and_logs_without_metadata() {
    simulate(async |world| {
        let result = world.start_with(1, &[], |parts| parts.has_logs = true).await;
        assert!(matches!(result, Err(BootError::Missing)));
        let result = world.start_with(1, &[], |parts| parts.force_alone = true).await;
        assert!(matches!(result, Err(BootError::NothingToRecover)));
        let result = world.start_with(1, &[], |parts| parts.node_id = 2).await;
        assert!(matches!(result, Err(BootError::OtherNode { stored: 1, given: 2 })));
    });
}

#[test]
fn full_disk_holds_up_proposals_until_space_returns() {
    simulate(async |world| {
        world.start(&[1], &[]).await;
        world.say(&[1], "a").await;
        world.disk(1).set_capacity(0);
        let node = world.node(1);
        assert!(timeout(A_WHILE, node.propose(vec!["b".into()])).await.is_err());
        assert_eq!(world.agreed(&[1]).await, ["a"]);
        world.disk(1).set_capacity(u64::MAX);
        world.say(&[1], "c").await;
        assert_eq!(world.agreed(&[1]).await, ["a", "b", "c"]);
    });
}

#[test]
fn voters_that_cannot_write_do_not_confirm_the_leader() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        let leader = world.leader(THREE).await;
        for id in others(leader) {
            world.disk(id).set_capacity(0);
        }
        let node = world.node(leader);
        assert!(timeout(A_WHILE, node.propose(vec!["b".into()])).await.is_err());
        assert_eq!(node.confirm_leadership().await, Err(NotLeader));
    });
}

#[test]
fn acknowledged_commands_survive_power_cuts_and_partitions() {
    simulate(async |world| {
        three_that_said_a(&world).await;
        let mut acknowledged = Vec::new();
        for round in 0..20 {
            let victim = THREE[world.below(3) as usize];
            world.isolate(if world.below(2) == 0 { std::slice::from_ref(&victim) } else { &[] });
            let speak = async {
                for turn in 0.. {
                    let word = format!("{round}.{turn:<500}");
                    let node = world.node(THREE[world.below(3) as usize]);
                    match node.propose(vec![word.clone()]).await {
                        Ok((outcomes, _)) => acknowledged.push((outcomes[0] - 1, word)),
                        Err(NotLeader) => sleep(Duration::from_millis(20)).await,
                    }
                }
            };
            let _ = timeout(Duration::from_millis(world.below(1200)), speak).await;
            let victims = &THREE[world.below(4) as usize..];
            world.cut_power(victims).await;
            world.start(victims, THREE).await;
        }
        world.isolate(&[]);
        sleep(A_WHILE).await;
        let words = world.agreed(THREE).await;
        assert!(!acknowledged.is_empty());
        assert!(acknowledged.iter().all(|(place, word)| words[*place] == *word));
    });
}
