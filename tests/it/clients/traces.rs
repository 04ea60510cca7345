//! With replicas and default settings, many clients at once find the same clocks, limits, events and
//! statistics as on direct connections. `differential` compares the replies to mixed conversations.

use std::collections::BTreeSet;
use std::fmt::Debug;

use super::*;

const CLIENTS: usize = 20;

/// A master, and the way that apps take to it.
struct Side<'a> {
    node: &'a Redis,
    connect: &'a dyn Fn() -> Client,
}

impl Side<'_> {
    fn clients(&self) -> Vec<Client> {
        (0..CLIENTS).map(|_| (self.connect)()).collect()
    }
}

/// Runs `observe` directly and through a proxy, on each kind of connection. Returns what it saw.
fn same_on_both_sides<T: Debug + PartialEq>(lines: &[&str], observe: impl Fn(&Side) -> T) -> T {
    let node = Redis::start(lines);
    let expected = observe(&Side {
        node: &node,
        connect: &|| node.client(),
    });
    for connections in ["shared", "dedicated"] {
        let builder = Cluster::of(3, 1).set("master.connections", connections);
        let cluster = (lines.iter())
            .fold(builder, |it, line| it.redis(line))
            .start();
        marked_client(&cluster);
        let found = observe(&Side {
            node: &cluster.nodes[0],
            connect: &|| cluster.client(),
        });
        assert_eq!(found, expected, "{connections}");
    }
    expected
}

/// Every client sends its pipeline before any reads, so that their requests share batches.
fn all_at_once(clients: &mut [Client], pipeline: impl Fn(usize) -> Vec<String>) -> Vec<Vec<Reply>> {
    for (index, client) in clients.iter_mut().enumerate() {
        client.send_raw((pipeline(index).join("\r\n") + "\r\n").as_bytes());
    }
    let read = |(index, client): (usize, &mut Client)| {
        pipeline(index).iter().map(|_| client.read()).collect()
    };
    clients.iter_mut().enumerate().map(read).collect()
}

#[test]
fn each_script_has_its_own_clock() {
    let hit = "EVAL \"local now = redis.call('TIME') \
        for i = 1, 2000 do end return redis.call('SADD', 'hits', now[1] .. '.' .. now[2])\" 0";
    let distinct = same_on_both_sides(&[], |side| {
        let mut clients = side.clients();
        for _ in 0..10 {
            all_at_once(&mut clients, |_| vec![hit.into(); 3]);
        }
        side.node.call("SCARD hits").integer()
    });
    assert_eq!(distinct, CLIENTS as i64 * 30);
}

#[test]
fn an_expiry_counts_from_after_the_slow_script_ahead_of_it() {
    let slow = "EVAL \"for i = 1, 1e7 do end return redis.call('INCR', 'n')\" 0";
    let has_time_passed = same_on_both_sides(&[], |side| {
        (side.connect)().pipeline(&["SET before v PX 100000", slow, "SET after v PX 100000"]);
        let left = side
            .node
            .client()
            .pipeline(&["MULTI", "PTTL before", "PTTL after", "EXEC"]);
        left[3].items()[1].integer() - left[3].items()[0].integer() >= 5
    });
    assert!(has_time_passed);
}

#[test]
fn maxmemory_is_checked_for_each_write() {
    const MEGABYTE: u64 = 1 << 20;
    let accepted = same_on_both_sides(&[], |side| {
        let mut clients = side.clients();
        all_at_once(&mut clients, |_| vec!["PING".into()]);
        // Far from a multiple of what a write takes, however the allocator rounds that.
        let limit = counter(side.node, "used_memory") + 20 * MEGABYTE;
        side.node.call(&format!("CONFIG SET maxmemory {limit}"));
        let write = |index| vec![format!("SETRANGE k{index} {} x", 8 * MEGABYTE - 100)];
        let replies = all_at_once(&mut clients, write).concat();
        replies.iter().filter(|it| !it.is_error("OOM")).count()
    });
    assert!((1..=3).contains(&accepted), "{accepted}");
}

#[test]
fn events_and_invalidations_name_only_the_apps_keys() {
    let (events, invalidated) = same_on_both_sides(&["notify-keyspace-events KEAm"], |side| {
        let (mut subscriber, mut tracker) = ((side.connect)(), (side.connect)());
        subscriber.call("PSUBSCRIBE *");
        tracker.pipeline(&["HELLO 3", "CLIENT TRACKING ON BCAST"]);
        all_at_once(&mut side.clients(), conversation);
        (side.connect)().pipeline(&["SET end 1", "PUBLISH end end"]);

        let messages = std::iter::repeat_with(|| subscriber.read().texts());
        let messages = messages.take_while(|message| message[2] != "end");
        let mut events: Vec<_> = messages
            .filter(|it| it[2] != "__sentinel__:hello")
            .collect();
        events.sort();
        let mut invalidated = BTreeSet::new();
        while !invalidated.contains("end") {
            invalidated.extend(tracker.read().items()[1].texts());
        }
        (events, invalidated)
    });
    assert!(events.len() > 4 * CLIENTS && invalidated.len() == 2 * CLIENTS + 1);
}

#[test]
fn replies_and_statistics_count_only_the_apps_work() {
    let (_, statistics, _) = same_on_both_sides(&[], |side| {
        let mut clients = side.clients();
        side.node.call("CONFIG RESETSTAT");
        let has_hot_keys = side.node.call("HOTKEYS START METRICS 1 CPU COUNT 64") == "OK";
        let replies = all_at_once(&mut clients, conversation);
        let fields = [
            "keyspace_hits",
            "keyspace_misses",
            "db0",
            "db15",
            "errorstat_WRONGTYPE",
            "errorstat_NOPERM",
        ];
        let fields = fields.map(|field| side.node.info(field));
        let counts = ["set", "get", "eval", "exec", "select", "del"].map(|it| calls(side.node, it));
        let hot_keys = format!("{:?}", side.node.call("HOTKEYS GET"));
        assert!(
            !hot_keys.contains("standfast") && hot_keys.contains("key:") == has_hot_keys,
            "{hot_keys}"
        );
        (replies, (fields, counts), clients[0].call("DBSIZE"))
    });
    assert_eq!(statistics.0[1], Some(CLIENTS.to_string()));
}

/// For the client with this number, whose keys are its own.
fn conversation(client: usize) -> Vec<String> {
    let lines = [
        "GET key:#",
        "SET key:# #",
        "INCR key:#",
        "LPUSH key:# wrong",
        "MULTI",
        "RPUSH list:# a b",
        "GET key:#",
        "EXEC",
        "EVAL \"return redis.call('LPOP', KEYS[1])\" 1 list:#",
    ];
    (lines.iter())
        .map(|line| line.replace('#', &client.to_string()))
        .collect()
}
