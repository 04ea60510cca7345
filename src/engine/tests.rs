//! One engine, fed by hand with what the simulator's honest world never gives it.

use std::time::Duration;

use crate::config::{Address, MasterConfig};
use crate::engine::report::Activity;
use crate::engine::{
    ANSWERS_MAX, Action, Command, Definition, Engine, FarEnd, Input, Membership, Refusal, Reply,
    Report, Request, SAVE_TIMEOUT, SavedState,
};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn node_address(node: usize) -> Address {
    Address::new(format!("10.0.0.{node}"), 6379)
}

fn proxy_address(proxy: usize) -> Address {
    Address::new(format!("10.0.1.{proxy}"), 26379)
}

fn voter_with_a_peer() -> Engine<usize> {
    let membership = Membership {
        peers: vec![proxy_address(0), proxy_address(1)],
        ..Membership::voter_at(&proxy_address(0))
    };
    let master = MasterConfig::new("cache", vec![node_address(0)], ms(1000));
    let state = SavedState::new("own".into());
    Engine::new(state, membership, vec![Definition::from(&master)], ms(0), 1)
}

/// The config epoch after the peer has reported one.
fn epoch_after_hearing(config_epoch: u64) -> u64 {
    let mut engine = voter_with_a_peer();
    let report = Report {
        address: node_address(1),
        run_id: None,
        config_epoch,
        voters: 2,
        tuning: crate::status::Tuning::default(),
        activity: Activity::Idle,
        reaches_master: true,
        voter_state: None,
    };
    for now in (0..10).map(ms) {
        engine.advance(now);
        while let Some(action) = engine.poll_action() {
            let (link, input) = match action {
                Action::Connect {
                    link,
                    remote: FarEnd::Peer,
                    address,
                    ..
                } => {
                    let (local, remote) = (proxy_address(0), address);
                    (link, Input::Opened { local, remote })
                }
                Action::Send(link, Command::MyId) => (link, Input::Reply(Reply::Id("peer".into()))),
                Action::Send(link, Command::Report { .. }) => {
                    (link, Input::Reply(Reply::Report(Box::new(report.clone()))))
                }
                Action::Send(link, _) => (link, Input::Reply(Reply::Done)),
                _ => continue,
            };
            engine.handle_input(now, link, input);
        }
    }
    engine.status(0).masters[0].config_epoch
}

#[test]
fn an_absurd_epoch_in_a_report_is_not_adopted() {
    assert_eq!([7, 1 << 62].map(epoch_after_hearing), [7, 0]);
}

#[test]
fn answers_do_not_pile_up_behind_a_disk_that_hangs() {
    let mut engine = voter_with_a_peer();
    assert!(engine.poll_save().is_some());
    let refused = |engine: &mut Engine<usize>| {
        let answers = std::iter::from_fn(|| engine.poll_answer());
        answers
            .filter(|(_, answer)| *answer == Err(Refusal::NotSaved))
            .count()
    };
    for ticket in 0..ANSWERS_MAX + 10 {
        engine.handle_request(ms(0), Request::Flush, ticket);
    }
    assert_eq!(refused(&mut engine), 10);

    engine.advance(SAVE_TIMEOUT + ms(1));
    assert_eq!(refused(&mut engine), ANSWERS_MAX);
    assert!(
        engine.status(0).masters[0].findings[0]
            .message
            .contains("hung")
    );
}
