//! The confirmer's rules, against nodes that answer its questions and replicate only when told to.

use std::sync::Arc;

use bytes::Bytes;
use prometheus::Registry;

use super::confirmer::Confirmer;
use super::outcome::{Ruling, TICK, Waiter};
use crate::config::{Address, MasterConfig};
use crate::metrics::proxy::ProxyFamilies;
use crate::proxy::backend::{BackendId, Links, Nodes};
use crate::proxy::exchanges::ExchangeId;
use crate::proxy::identity::Identity;
use crate::proxy::receipts::{Mark, Receipt};
use crate::proxy::session::{Confirmation, Time};
use crate::proxy::shared::SharedState;
use crate::resp::{Arguments, codec};
use crate::route::{HoldReason, Node, Route, Target};

const USER: &[u8] = b"app";

/// Each node's host is also its run id.
struct Rig {
    confirmer: Confirmer,
    nodes: Nodes,
    links: Links,
    exchanges: Vec<(ExchangeId, String)>,
    listeners: Vec<(ExchangeId, String)>,
    /// The marks that the confirmer has published on its own connections.
    published: Vec<Bytes>,
    now: Time,
}

fn route(master: Option<&str>, acknowledgers: &[&str], acks_needed: usize) -> Route {
    let at = |host: &str| Address::new(host, 1);
    let serve = |host: &str| {
        Target::Serve(Node {
            address: at(host),
            run_id: host.into(),
        })
    };
    let replicas = ["b", "c"].into_iter().filter(|host| Some(*host) != master);
    Route {
        replicas: replicas.map(at).collect(),
        acknowledgers: acknowledgers.iter().map(|host| vec![at(host)]).collect(),
        acks_needed,
        ..Route::new(master.map_or(Target::Hold(HoldReason::Unreachable), serve))
    }
}

fn waiter() -> Waiter {
    let (client, ticket) = Default::default();
    Waiter { client, ticket }
}

fn decided(confirmation: Confirmation) -> [Ruling; 1] {
    [Ruling::Decided(waiter(), confirmation)]
}

impl Rig {
    /// Node `a` is the master, and a write needs `b`.
    fn new() -> Self {
        let metrics = ProxyFamilies::register(&Registry::new()).unwrap();
        let mut rig = Self {
            confirmer: Confirmer::new(&MasterConfig::new("m", Vec::new(), Time::from_secs(3)), 0),
            nodes: Nodes::default(),
            links: Links::new(Arc::new(SharedState::new(metrics.master("m"), 1))),
            exchanges: Vec::new(),
            listeners: Vec::new(),
            published: Vec::new(),
            now: Time::ZERO,
        };
        rig.follow(route(Some("a"), &["b"], 1));
        rig.confirmer.expect_writes(rig.master(), USER, &rig.nodes);
        rig.settle();
        rig
    }

    fn master(&self) -> BackendId {
        self.nodes.master().unwrap()
    }

    fn follow(&mut self, route: Route) -> Vec<Ruling> {
        self.nodes.follow(&route, self.now, &mut self.links);
        self.confirmer.handle_route(&self.nodes);
        self.settle()
    }

    /// A batch on a new link.
    fn batch(&mut self, can_open: bool) -> Receipt {
        let id = self.links.open(self.master(), Identity::default(), None);
        self.links.note_connected(id, Some(7));
        let link = self.links.get(id).unwrap();
        let opened = self.confirmer.open_batch(link, USER, can_open, &self.nodes);
        opened.unwrap().0
    }

    /// A write whose reply is withheld.
    fn write(&mut self) -> Receipt {
        let receipt = self.batch(true);
        assert!(!(self.confirmer).confirm(self.master(), waiter(), Some(receipt)));
        assert_eq!(self.settle(), []);
        receipt
    }

    fn hear(&mut self, host: &str, mark: Mark) -> Vec<Ruling> {
        let command = Bytes::copy_from_slice(self.confirmer.publish_command(mark));
        self.replicate(host, &command)
    }

    fn replicate(&mut self, host: &str, publish: &[u8]) -> Vec<Ruling> {
        let mut words: Vec<_> = Arguments::new(publish).collect();
        words[0] = b"message";
        let (id, _) = self.listeners.iter().rfind(|(_, it)| it == host).unwrap();
        self.confirmer.handle_reply(*id, codec::command(&words));
        self.settle()
    }

    fn is_absent(&mut self, receipt: Receipt) -> bool {
        self.confirmer.judge(self.master(), waiter(), vec![receipt]);
        match &self.settle()[..] {
            [Ruling::Judged(_, is_absent)] => *is_absent,
            events => panic!("{events:?}"),
        }
    }

    /// Lets a few ticks pass.
    fn settle(&mut self) -> Vec<Ruling> {
        for _ in 0..6 {
            self.now += TICK;
            self.confirmer.handle_timeout(self.now, &self.nodes);
            while let Some(dial) = self.confirmer.exchanges().poll_dial() {
                (self.exchanges).push((dial.exchange, dial.address.host().into()));
            }
            for (id, host) in self.exchanges.clone() {
                for command in self.confirmer.exchanges().take_commands(id) {
                    let reply = self.answer(id, &host, &command);
                    self.confirmer.handle_reply(id, reply.into());
                }
            }
        }
        std::iter::from_fn(|| self.confirmer.poll_event()).collect()
    }

    fn answer(&mut self, id: ExchangeId, host: &str, command: &Bytes) -> String {
        let bulk = |text: String| format!("${}\r\n{text}\r\n", text.len());
        match Arguments::new(command).collect::<Vec<_>>()[..] {
            [b"INFO", b"server"] => return bulk(format!("run_id:{host}")),
            [b"INFO", _] => {
                return bulk(format!(
                    "role:master\nmaster_replid:{host}\nmaster_repl_offset:1"
                ));
            }
            [b"SUBSCRIBE", _] => self.listeners.push((id, host.into())),
            [b"PUBLISH", ..] => self.published.push(command.clone()),
            _ => {}
        }
        "+OK\r\n".into()
    }
}

#[test]
fn only_a_replica_that_the_route_names_now_confirms_a_write() {
    let mut rig = Rig::new();
    let receipt = rig.write();
    assert_eq!(rig.hear("b", receipt.opening()), []);
    assert_eq!(rig.hear("c", receipt.closing()), []);
    assert_eq!(rig.follow(route(Some("a"), &[], 1)), []);
    assert_eq!(rig.hear("b", receipt.closing()), []);

    assert_eq!(rig.follow(route(Some("a"), &["c"], 1)), []);
    let fresh = rig.published.pop().unwrap();
    assert_eq!(rig.replicate("c", &fresh), decided(Confirmation::Confirmed));
}

#[test]
fn a_write_needs_as_many_replicas_as_the_route_says_now() {
    let mut rig = Rig::new();
    assert_eq!(rig.follow(route(Some("a"), &["b", "c"], 1)), []);
    let receipt = rig.write();
    assert_eq!(rig.follow(route(Some("a"), &["b", "c"], 2)), []);
    assert_eq!(rig.hear("b", receipt.closing()), []);
    assert_eq!(
        rig.hear("c", receipt.closing()),
        decided(Confirmation::Confirmed)
    );
}

#[test]
fn going_on_alone_releases_only_the_writes_of_a_master_that_is_served() {
    let mut rig = Rig::new();
    rig.write();
    assert_eq!(rig.follow(route(None, &[], 0)), []);
    assert_eq!(
        rig.follow(route(Some("a"), &[], 0)),
        decided(Confirmation::Confirmed)
    );

    rig.follow(route(Some("a"), &["b"], 1));
    let receipt = rig.write();
    let undone = decided(Confirmation::Undone(receipt));
    assert_eq!(rig.follow(route(Some("b"), &[], 0)), undone);
}

#[test]
fn a_write_that_the_successor_has_waits_for_the_replicas_of_that() {
    let mut rig = Rig::new();
    let receipt = rig.write();
    assert_eq!(rig.hear("c", receipt.closing()), []);
    assert_eq!(rig.follow(route(Some("c"), &["b"], 1)), [Ruling::Inherited]);
    assert_eq!(rig.hear("b", receipt.closing()), []);
    let fresh = rig.published.pop().unwrap();
    assert_eq!(rig.replicate("b", &fresh), decided(Confirmation::Confirmed));
}

#[test]
fn a_batch_is_absent_only_if_its_opening_mark_would_have_been_heard() {
    let mut rig = Rig::new();
    let [lost, begun, refused] = [(); 3].map(|()| rig.batch(true));
    let unopened = rig.batch(false);
    rig.hear("b", begun.opening());
    (rig.confirmer).handle_mark_refused(rig.master(), refused.source, USER, b"-BUSY\r\n");
    rig.follow(route(Some("b"), &[], 0));
    let verdicts = [lost, begun, refused, unopened].map(|it| rig.is_absent(it));
    assert_eq!(verdicts, [true, false, false, false]);
}

#[test]
fn a_master_that_was_written_to_is_no_witness_when_it_comes_back() {
    let mut rig = Rig::new();
    rig.follow(route(Some("b"), &["c"], 1));
    rig.confirmer.expect_writes(rig.master(), USER, &rig.nodes);
    rig.settle();
    let receipt = rig.batch(true);
    rig.follow(route(Some("c"), &["b"], 1));
    assert!(rig.is_absent(receipt));
    rig.follow(route(Some("b"), &["c"], 1));
    assert!(!rig.is_absent(receipt));
}
