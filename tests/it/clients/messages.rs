//! Pub/Sub through a change of master.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use crate::rig::{Client, Cluster, MASTER, Proxy, Reply, eventually};

/// Sends numbered messages as fast as they are acknowledged.
pub struct Publisher {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Publisher {
    /// `{}` in `command` stands for the message's number.
    pub fn start(mut client: Client, command: String) -> Self {
        let (stop, sent) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count) = (Arc::clone(&stop), Arc::clone(&sent));
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                let number = count.load(Ordering::Relaxed).to_string();
                let reply = client.call(&command.replace("{}", &number));
                assert!(!reply.is_error(""), "{command}: {reply:?}");
                count.fetch_add(1, Ordering::Relaxed);
            }
        });
        Self { stop, sent, thread }
    }

    pub fn wait_for_progress(&self) {
        let before = self.sent.load(Ordering::Relaxed);
        eventually("more is published", || {
            self.thread.is_finished() || self.sent.load(Ordering::Relaxed) > before + 10
        });
    }

    /// Returns how many messages were acknowledged.
    pub fn stop(self) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        self.sent.load(Ordering::Relaxed)
    }
}

/// Reads messages that end in `PUBLISHER/NUMBER`, until it has had each publisher's `counts` in order.
#[track_caller]
pub fn expect_messages(subscriber: &mut Client, counts: &[usize]) {
    let mut next = vec![0; counts.len()];
    while next != counts {
        let message = subscriber.read();
        let (publisher, number) = message
            .items()
            .last()
            .unwrap()
            .text()
            .split_once('/')
            .unwrap();
        let expected = &mut next[publisher.parse::<usize>().unwrap()];
        assert_eq!(number, expected.to_string(), "from publisher {publisher}");
        *expected += 1;
    }
}

fn subscriber(proxy: &Proxy, protocol: usize, subscribe: &str) -> Client {
    let mut client = proxy.client();
    client.call(&format!("HELLO {protocol}"));
    client.call(subscribe);
    client
}

fn wait_for_rolls(cluster: &Cluster, roll: &str, workers: i64) {
    let replicas = cluster.nodes.iter().filter(|node| !node.is_master());
    for replica in replicas {
        eventually("the replica has the workers on its roll", || {
            replica
                .call(&format!("PUBSUB NUMSUB __standfast__:{roll}"))
                .items()[1]
                == workers
        });
    }
}

pub fn switch_over(cluster: &mut Cluster) {
    let old = cluster.master_index();
    eventually("the switchover is accepted", || {
        cluster.proxies[0].sentinel(&format!("FAILOVER {MASTER} COORDINATED")) == "OK"
    });
    cluster.wait_for_new_master(old);
    cluster.wait_for_replicas();
}

fn gaps(proxy: &Proxy) -> f64 {
    proxy.metric("standfast_message_gaps_total")
}

/// Every proxy, an observer among them, publishes, and subscribes in both protocols.
fn switchovers_lose_nothing(subscriptions: &str, subscribe: &str, publish: &str) {
    let mut cluster = Cluster::of(2, 2)
        .observers(1)
        .redis("notify-keyspace-events E$")
        .adjust(|_, config| config.set("workers", 1))
        .set("master.subscriptions", subscriptions)
        .start();
    let both = |proxy| [2, 3].map(|protocol| subscriber(proxy, protocol, subscribe));
    let mut subscribers: Vec<_> = cluster.proxies.iter().flat_map(both).collect();
    let start = |(index, proxy): (usize, &Proxy)| {
        Publisher::start(
            proxy.client(),
            publish.replace("{}", &format!("{index}/{{}}")),
        )
    };
    let publishers: Vec<_> = cluster.proxies.iter().enumerate().map(start).collect();
    for _ in 0..2 {
        wait_for_rolls(&cluster, "subscribers", 3);
        switch_over(&mut cluster);
        publishers.iter().for_each(Publisher::wait_for_progress);
    }
    let counts: Vec<_> = publishers.into_iter().map(Publisher::stop).collect();
    (subscribers.iter_mut()).for_each(|it| expect_messages(it, &counts));
    assert_eq!(cluster.proxies.iter().map(gaps).sum::<f64>(), 0.0);
}

#[test]
fn a_switchover_loses_no_message_on_a_channel() {
    switchovers_lose_nothing("dedicated", "SUBSCRIBE news", "PUBLISH news {}");
}

#[test]
fn a_switchover_loses_no_message_for_a_shared_pattern() {
    switchovers_lose_nothing("shared", "PSUBSCRIBE n*s", "PUBLISH news {}");
}

#[test]
fn a_switchover_loses_no_message_on_a_shard_channel() {
    switchovers_lose_nothing("dedicated", "SSUBSCRIBE news", "SPUBLISH news {}");
}

#[test]
fn a_switchover_loses_no_keyspace_event() {
    switchovers_lose_nothing("dedicated", "PSUBSCRIBE __keyevent@*:set", "SET {} 1");
}

#[test]
fn a_switchover_loses_no_message_of_a_script() {
    let publish = r#"EVAL "redis.call('set','k',1);redis.call('publish','news',ARGV[1])" 0 {}"#;
    switchovers_lose_nothing("shared", "SUBSCRIBE news", publish);
}

#[test]
fn messages_that_are_held_through_a_freeze_wait_for_the_subscribers() {
    let mut cluster = Cluster::of(2, 3).start();
    let listen = |proxy| subscriber(proxy, 2, "SUBSCRIBE news");
    let mut subscribers: Vec<_> = cluster.proxies.iter().map(listen).collect();
    wait_for_rolls(&cluster, "subscribers", 3);
    let mut publisher = cluster.client();
    publisher.call("PING");
    let old = cluster.master_index();
    cluster.nodes[old].freeze();
    publisher.send_raw(b"PUBLISH news 0/0\r\nPUBLISH news 0/1\r\n");
    cluster.wait_for_new_master(old);
    assert_eq!(
        [publisher.read(), publisher.read()],
        [3, 3].map(Reply::Integer)
    );
    (subscribers.iter_mut()).for_each(|it| expect_messages(it, &[2]));
    assert_eq!(gaps(&cluster.proxies[1]), 1.0);
}

#[test]
fn a_proxy_that_has_stopped_with_subscribers_delays_messages_only_for_a_while() {
    let mut cluster = Cluster::of(2, 1).observers(1).start();
    let _stranded = subscriber(&cluster.proxies[1], 2, "SUBSCRIBE news");
    wait_for_rolls(&cluster, "subscribers", 1);
    let (mut publisher, mut writer) = (cluster.client(), cluster.client());
    let stopped = cluster.proxies.pop().unwrap();
    stopped.freeze();
    let old = cluster.master_index();
    cluster.nodes[old].kill();
    cluster.wait_for_new_master(old);
    assert_eq!(writer.call("INCR n"), 1);
    assert_eq!(publisher.call("PUBLISH news hello"), 0);
    assert_eq!(
        cluster.proxies[0].metric(r#"standfast_message_gaps_total{cause="late"}"#),
        1.0
    );
}

#[test]
fn without_the_right_to_count_a_switchover_goes_on_and_that_is_a_finding() {
    let mut cluster = Cluster::of(2, 1)
        .redis("user default on nopass ~* &* +@all -pubsub")
        .start();
    let mut client = cluster.client();
    switch_over(&mut cluster);
    assert_eq!(client.call("PUBLISH news hello"), 0);
    eventually("the status names the rule", || {
        cluster.proxies[0]
            .status()
            .to_string()
            .contains("+pubsub|numsub")
    });
}
