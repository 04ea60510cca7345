//! The rules of selection, over every table of three nodes that a set of typical rows can form.

use std::sync::LazyLock;

use super::Data::{Aof, Live, Nothing, Reduced, Snapshot, Unknown, Unverified};
use super::Presence::{Down, Loading, Ready};
use super::*;
use crate::engine::history::Position;
use crate::engine::in_sync::Standing;

const LOW: u64 = 100;
const HIGH: u64 = 900;

fn row(presence: Presence, data: Data, keys: u64, behind: bool) -> Evidence {
    Evidence {
        presence,
        mute: false,
        remains: match presence {
            Ready => Remains::Known,
            _ => Remains::Disk,
        },
        saw_exit: false,
        data,
        keys,
        keys_dropped: 0,
        keys_seen: keys,
        deposed: false,
        behind,
        unbroken: matches!(data, Live(_) | Aof(_)),
        listed: true,
        has_synced: true,
        role: ReportedRole::Replica,
        promotable: true,
        priority: 100,
        run_id: None,
    }
}

/// A node that has as many keys as its offset, and is behind at the low one.
fn at(presence: Presence, data: fn(Position) -> Data, offset: u64) -> Evidence {
    row(presence, data(Position::at(offset)), offset, offset == LOW)
}

fn empty() -> Evidence {
    row(Ready, Nothing, 0, false)
}

fn rules(promise: Option<&Promise>, waited: Waited) -> Rules<'_> {
    Rules {
        promise,
        master_restarted: true,
        waited,
        pause: None,
    }
}

/// Every node is in the set.
fn promise(nodes: usize, acks: usize, without_proof: WithoutProof) -> Promise {
    let record = MemberRows {
        standings: vec![Some(Standing::Counted); nodes],
        was_alone: false,
    };
    Promise {
        acks,
        records: vec![record],
        records_needed: 1,
        without_proof,
    }
}

fn in_the_end(table: &[Evidence], min_acks: Option<usize>) -> Result<usize, NoMaster> {
    let promise = min_acks.map(|acks| promise(table.len(), acks, WithoutProof::Refuse));
    choose(table, rules(promise.as_ref(), Waited::FailoverTimeout)).map(Choice::source)
}

fn typical_rows() -> Vec<Evidence> {
    let mut rows = vec![
        empty(),
        row(Ready, Unknown, 50, false),
        row(Ready, Reduced(Position::at(HIGH)), 10, false),
    ];
    for offset in [LOW, HIGH] {
        rows.extend([Live, Snapshot, Aof, Unverified].map(|data| at(Ready, data, offset)));
        rows.extend([Loading, Down].map(|presence| at(presence, Unverified, offset)));
    }
    rows
}

/// The last master has restarted or is away, and was never behind.
fn every_table() -> Vec<[Evidence; 3]> {
    let masters = typical_rows().into_iter();
    let masters = masters.filter(|row| !row.behind && !matches!(row.data, Live(_)));
    let with_priority = |row: Evidence| {
        [0, 10, 100].map(|priority| Evidence {
            priority,
            promotable: priority > 0,
            ..row.clone()
        })
    };
    let replicas: Vec<_> = typical_rows().into_iter().flat_map(with_priority).collect();
    let mut tables = Vec::new();
    for master in masters {
        for one in &replicas {
            tables.extend(
                replicas
                    .iter()
                    .map(|two| [&master, one, two].map(Evidence::clone)),
            );
        }
    }
    tables
}

fn every_rule() -> impl Iterator<Item = Rules<'static>> {
    static PROMISES: LazyLock<[Option<Promise>; 4]> = LazyLock::new(|| {
        [
            None,
            Some(promise(3, 1, WithoutProof::Wait)),
            Some(promise(3, 1, WithoutProof::Refuse)),
            Some(promise(3, 2, WithoutProof::Refuse)),
        ]
    });
    let waits = [Waited::Briefly, Waited::DownAfter, Waited::FailoverTimeout];
    let with_each_promise = |waited| PROMISES.iter().map(move |it| rules(it.as_ref(), waited));
    waits.into_iter().flat_map(with_each_promise)
}

#[test]
fn only_a_node_that_answers_is_chosen_and_never_one_of_priority_zero() {
    for table in every_table() {
        for choice in every_rule().filter_map(|rules| choose(&table, rules).ok()) {
            let (target, source) = (&table[choice.target], &table[choice.source()]);
            assert!(
                target.is_ready() && source.is_ready() && target.promotable,
                "{table:#?}"
            );
        }
    }
}

#[test]
fn the_only_copy_is_never_overwritten() {
    for table in every_table() {
        for waited in [Waited::Briefly, Waited::FailoverTimeout] {
            let Ok(choice) = choose(&table, rules(None, waited)) else {
                continue;
            };
            let winner = &table[choice.source()];
            for other in table.iter().filter(|other| other.presence != Down) {
                assert!(!(winner.behind && other.keys == HIGH), "{table:#?}");
                assert!(!(winner.keys == 0 && other.keys > 0), "{table:#?}");
            }
        }
    }
}

#[test]
fn with_async_durability_a_master_comes_wherever_sentinel_would_have_one() {
    for table in every_table() {
        let is_loading = table.iter().any(|node| node.presence == Loading);
        let has_candidate = table.iter().any(|node| node.is_ready() && node.promotable);
        assert!(
            is_loading || in_the_end(&table, None).is_ok() == has_candidate,
            "{table:#?}"
        );
    }
}

/// A write that is at the high offset was acknowledged if `min_acks` replicas had it too.
#[test]
fn with_replicated_durability_no_choice_lacks_an_acknowledged_write_that_survives() {
    for table in every_table() {
        for min_acks in [1, 2] {
            let had_it = table[1..].iter().filter(|node| !node.behind).count();
            let survives = table.iter().any(|node| node.keys == HIGH);
            if let Ok(source) = in_the_end(&table, Some(min_acks)) {
                let is_safe = table[source].keys == HIGH || had_it < min_acks || !survives;
                assert!(is_safe, "{min_acks} {table:#?}");
            }
        }
    }
}

#[test]
fn the_order_of_the_replicas_does_not_matter() {
    for [master, one, two] in every_table() {
        let kept = |table: [Evidence; 3]| {
            let source = in_the_end(&table, None).ok()?;
            Some((table[source].keys, table[source].behind))
        };
        let swapped = [master.clone(), two.clone(), one.clone()];
        assert_eq!(kept([master, one, two]), kept(swapped));
    }
}

#[test]
fn a_live_replica_that_has_reached_the_masters_position_is_preferred() {
    let master = at(Ready, Aof, HIGH);
    assert_eq!(
        in_the_end(&[master.clone(), at(Ready, Live, HIGH)], None),
        Ok(1)
    );
    assert_eq!(
        in_the_end(&[master, at(Ready, Live, HIGH - 1)], None),
        Ok(0)
    );
}

#[test]
fn a_level_node_has_passed_a_lagging_one_whatever_the_state_file_says() {
    let crept_on = row(Ready, Snapshot(Position::at(HIGH + 50)), HIGH, true);
    assert_eq!(
        in_the_end(&[empty(), crept_on, at(Ready, Aof, HIGH)], None),
        Ok(2)
    );
}

#[test]
fn emptiness_wins_only_where_it_was_replicated() {
    let flushed = row(Ready, Live(Position::at(HIGH)), 0, false);
    assert_eq!(
        in_the_end(&[at(Ready, Snapshot, 500), flushed.clone()], None),
        Ok(1)
    );
    assert_eq!(in_the_end(&[at(Ready, Aof, 500), flushed], None), Ok(0));
}

#[test]
fn a_loading_node_is_waited_for_without_end_only_if_it_is_known_to_be_ahead() {
    let master = at(Loading, Unverified, HIGH);
    let outcomes = [
        at(Ready, Live, HIGH),
        at(Ready, Aof, HIGH),
        at(Ready, Aof, LOW),
    ]
    .map(|replica| {
        let table = [master.clone(), replica];
        [Waited::DownAfter, Waited::FailoverTimeout]
            .map(|waited| choose(&table, rules(None, waited)).is_ok())
    });
    assert_eq!(outcomes, [[true, true], [false, true], [false, false]]);
}

#[test]
fn two_replicas_that_came_back_from_their_aof_cannot_be_compared() {
    let table = [empty(), at(Ready, Aof, HIGH), at(Ready, Aof, HIGH)];
    let refusal = NoMaster::Incomparable { best: 1, rival: 2 };
    assert_eq!(in_the_end(&table, Some(1)), Err(refusal));
    assert_eq!(
        in_the_end(&table, Some(2)),
        Ok(1),
        "each has every acknowledged write"
    );
}

#[test]
fn an_empty_node_at_the_position_of_one_with_keys_has_been_flushed() {
    let mut table = [
        at(Ready, Live, HIGH),
        row(Ready, Live(Position::at(HIGH)), 0, false),
    ];
    discount_flushed(&mut table);
    assert_eq!(table[1].data, Nothing);
}

#[test]
fn an_empty_aof_counts_only_against_nodes_that_were_left_behind() {
    let drained = row(Ready, Aof(Position::at(HIGH)), 0, false);
    for (other, winner) in [(at(Ready, Aof, LOW), 0), (at(Ready, Aof, HIGH), 1)] {
        let mut table = [drained.clone(), other];
        discount_flushed(&mut table);
        for min_acks in [None, Some(1)] {
            assert_eq!(in_the_end(&table, min_acks), Ok(winner));
        }
    }
}

#[test]
fn a_snapshot_of_unknown_age_yields_to_a_replica_that_shows_it_kept_up() {
    for data in [Snapshot, Aof] {
        let table = [at(Ready, Unverified, HIGH), at(Ready, data, HIGH)];
        assert_eq!(in_the_end(&table, None), Ok(1));
    }
}

#[test]
fn keys_that_a_restarted_master_has_expired_are_not_held_against_it() {
    let mut master = row(Ready, Aof(Position::at(HIGH)), HIGH - 30, false);
    let replica = at(Ready, Live, HIGH - 1);
    assert_eq!(in_the_end(&[master.clone(), replica.clone()], None), Ok(1));
    master.keys_dropped = 30;
    assert_eq!(in_the_end(&[master, replica], None), Ok(0));
}

#[test]
fn a_master_that_has_lost_most_keys_waits_for_a_fuller_node_to_load() {
    let master = row(Ready, Reduced(Position::at(HIGH)), 10, false);
    let table = [master, at(Loading, Unverified, LOW)];
    assert_eq!(in_the_end(&table, None), Err(NoMaster::Loading(1)));
}

#[test]
fn a_master_that_never_stopped_has_every_acknowledged_write() {
    let restarted = at(Ready, Aof, HIGH - 1);
    let table = [at(Ready, Live, HIGH), restarted.clone(), restarted];
    assert_eq!(in_the_end(&table, Some(2)), Ok(0));
}

#[test]
fn an_empty_snapshot_waits_for_any_node_that_is_loading() {
    let start = Position::at(0);
    let master = row(Loading, Unverified(start), 0, false);
    let table = [master, row(Ready, Snapshot(start), 0, false)];
    assert_eq!(in_the_end(&table, None), Err(NoMaster::Loading(0)));
}

#[test]
fn a_masters_snapshot_with_more_keys_may_hold_an_acknowledged_write() {
    let mut master = row(Ready, Unverified(Position::at(LOW)), HIGH, false);
    master.unbroken = true;
    let table = [
        master,
        row(Ready, Live(Position::at(LOW)), LOW, false),
        empty(),
    ];
    let refusal = NoMaster::Incomparable { best: 1, rival: 0 };
    assert_eq!(in_the_end(&table, Some(1)), Err(refusal));
}

#[test]
fn an_empty_node_is_not_named_while_a_stranger_stands_where_the_data_was() {
    let table = [empty(), row(Presence::Stranger, Nothing, HIGH, false)];
    assert!(in_the_end(&table, Some(1)).is_err());
}

#[test]
fn a_node_that_was_behind_is_waited_for_only_where_the_choice_would_be_empty() {
    let (absent, rules) = (at(Down, Unverified, LOW), rules(None, Waited::DownAfter));
    let table = [empty(), absent.clone()];
    assert_eq!(choose(&table, rules), Err(NoMaster::Awaited(1)));
    assert_eq!(in_the_end(&table, None), Ok(LAST_MASTER));

    let table = [at(Ready, Snapshot, LOW / 2), absent];
    assert_eq!(choose(&table, rules), Ok(Choice::of(LAST_MASTER)));
}

#[test]
fn a_master_that_is_back_from_its_aof_waits_for_a_replica_that_was_seen_to_outlive_it() {
    let master = at(Ready, Aof, HIGH);
    let choice = |unbroken| {
        let replica = Evidence {
            unbroken,
            ..at(Down, Unverified, HIGH)
        };
        in_the_end(&[master.clone(), replica], Some(1))
    };
    assert_eq!(choice(false), Ok(LAST_MASTER));
    assert!(matches!(
        choice(true),
        Err(NoMaster::TooFewWitnesses { .. })
    ));
}

#[test]
fn a_masters_snapshot_of_unknown_age_is_not_kept_over_one_with_more_keys() {
    let master = Evidence {
        unbroken: true,
        ..row(Ready, Unverified(Position::at(44)), 42, false)
    };
    let replica = |keys| row(Ready, Snapshot(Position::at(keys)), keys, false);
    let with = |keys| in_the_end(&[master.clone(), replica(keys), empty()], Some(2));
    assert_eq!(with(42), Ok(LAST_MASTER));
    assert_eq!(with(43), Err(NoMaster::Incomparable { best: 0, rival: 1 }));
}

#[test]
fn a_leader_needs_a_majority_of_the_records_and_not_all() {
    let master = Evidence {
        remains: Remains::Memory,
        ..at(Down, Unverified, HIGH)
    };
    let table = [master, at(Ready, Live, HIGH), at(Down, Unverified, LOW)];
    let record = |has_third: bool| MemberRows {
        standings: [true, true, has_third]
            .map(|is_in| is_in.then_some(Standing::Counted))
            .into(),
        was_alone: false,
    };
    let with = |records: [bool; 3]| {
        let promise = Promise {
            records: records.map(record).into(),
            records_needed: 2,
            ..promise(3, 1, WithoutProof::Wait)
        };
        choose(&table, rules(Some(&promise), Waited::FailoverTimeout)).map(Choice::source)
    };
    assert_eq!(with([true, false, false]), Ok(1));
    assert_eq!(with([true, true, false]), Err(NoMaster::MemberAway(2)));
}

#[test]
fn a_master_that_was_alone_keeps_a_shortened_aof_over_a_replica_that_seemed_level() {
    let master = row(Ready, Reduced(Position::at(91)), 78, false);
    let table = [master, row(Ready, Live(Position::at(41)), 41, false)];
    let mut promise = promise(2, 1, WithoutProof::Wait);
    promise.records[0].was_alone = true;
    let choice = choose(&table, rules(Some(&promise), Waited::Briefly));
    assert_eq!(choice.map(Choice::source), Ok(LAST_MASTER));
}

#[test]
fn a_master_that_was_alone_keeps_a_recent_snapshot_over_a_replica_that_seemed_level() {
    let chosen = |saved_at: u64| {
        let master = row(Ready, Snapshot(Position::at(saved_at)), 78, false);
        let table = [master, row(Ready, Aof(Position::at(41)), 78, false)];
        let mut promise = promise(2, 1, WithoutProof::Wait);
        promise.records[0].was_alone = true;
        choose(&table, rules(Some(&promise), Waited::Briefly)).map(Choice::source)
    };
    assert_eq!(chosen(47), Ok(LAST_MASTER));
    assert_eq!(chosen(40), Ok(1));
}

#[test]
fn an_aof_outranks_a_running_replica_only_if_it_grew_past_it_and_exited_with_the_master() {
    let chosen = |keys_seen, saw_exit, standing| {
        let restarted = Evidence {
            keys_seen,
            saw_exit,
            ..row(Ready, Aof(Position::at(HIGH - 5)), HIGH + 2, false)
        };
        let mut promise = promise(3, 1, WithoutProof::Wait);
        promise.records[0].standings[2] = Some(standing);
        let table = [empty(), at(Ready, Live, HIGH), restarted];
        choose(&table, rules(Some(&promise), Waited::Briefly)).map(Choice::source)
    };
    assert_eq!(chosen(HIGH - 5, true, Standing::Counted), Ok(2));
    assert_eq!(chosen(HIGH + 5, true, Standing::Counted), Ok(1));
    assert_eq!(chosen(HIGH - 5, false, Standing::Counted), Ok(1));
    assert_eq!(chosen(HIGH - 5, true, Standing::Relieved), Ok(1));
}
