//! The port's replies, compared with those of a real Sentinel that watches the same master.

use std::mem::discriminant;

use super::stock::{PASSWORD, Sentinel, connect, wait_until_acquainted};
use crate::rig::{Client, Cluster, MASTER, ProxyConfig, Reply};

/// The replies must be the same, byte for byte.
const IDENTICAL: &[&str] = &[
    "PING",
    "ROLE",
    "AUTH wrong",
    "AUTH a b c",
    "HELLO 4",
    "HELLO 2 nonsense",
    "ACL WHOAMI",
    "CLIENT GETNAME",
    "CLIENT SETNAME probe",
    "CLIENT SETNAME 'two words'",
    "CLIENT GETNAME",
    "CLIENT KILL ID 99999",
    "CLIENT KILL 127.0.0.1:1",
    "CLIENT LIST TYPE nonsense",
    "PUBLISH other message",
    "PUBLISH __sentinel__:hello malformed",
    "INFO nonsense",
    "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster",
    "SENTINEL GET-MASTER-ADDR-BY-NAME other",
    "SENTINEL MASTER other",
    "SENTINEL REPLICAS other",
    "SENTINEL CKQUORUM mymaster",
    "SENTINEL FAILOVER other",
    "SENTINEL REMOVE other",
    "SENTINEL RESET other*",
    "SENTINEL INFO-CACHE other",
    "SENTINEL PENDING-SCRIPTS",
    "SENTINEL FLUSHCONFIG",
    "SENTINEL CONFIG GET announce-port",
    "SENTINEL CONFIG SET announce-port 0",
    "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 1 0 *",
    "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 port 0 *",
    "SENTINEL MONITOR other 127.0.0.1 1 0",
    "SENTINEL MONITOR other 127.0.0.1 port 1",
    "SENTINEL SET mymaster parallel-syncs 1",
    "SENTINEL SET mymaster quorum 0",
    "SENTINEL SET mymaster nonsense 1",
    "SENTINEL SIMULATE-FAILURE nonsense",
    "UNSUBSCRIBE",
    "SUBSCRIBE one",
    "PSUBSCRIBE two*",
    "PING",
    "UNSUBSCRIBE one",
    "PUNSUBSCRIBE",
];

/// The wording of these differs between versions, so only the kind of reply must match.
const SAME_KIND: &[&str] = &[
    "GET key",
    "SENTINEL",
    "SENTINEL nonsense",
    "SENTINEL MASTER",
    "SENTINEL HELP",
    "SENTINEL MYID",
    "SENTINEL CONFIG GET *",
    "SENTINEL SET mymaster notification-script /bin/true",
    "CLIENT ID",
    "CLIENT INFO",
    "CLIENT LIST",
    "COMMAND",
    "COMMAND COUNT",
    "HELLO",
    "INFO",
];

/// Fields that two voters must agree on. The rest are ages and offsets.
const STABLE_FIELDS: &[&str] = &[
    "flags",
    "down-after-milliseconds",
    "role-reported",
    "config-epoch",
    "num-slaves",
    "num-other-sentinels",
    "quorum",
    "failover-timeout",
    "parallel-syncs",
    "master-link-status",
    "master-host",
    "master-port",
    "slave-priority",
    "replica-announced",
    "voted-leader",
    "voted-leader-epoch",
];

#[test]
fn replies_match_a_real_sentinels_in_both_protocols() {
    let cluster = Cluster::of(2, 0).start();
    let ours = ProxyConfig::new(cluster.nodes[0].address)
        .set("sentinel.password", PASSWORD)
        .set("master.quorum", 2)
        .start();
    let stock = Sentinel::start(cluster.nodes[0].address, 2, &[]);
    let ports = [ours.config.sentinel, stock.address];
    wait_until_acquainted(&ports, 1);

    for protocol in [2, 3] {
        let mut pair = Pair(ports.map(connect));
        let [ours, theirs] = pair.call(&format!("HELLO {protocol}"));
        assert_eq!(keys(&ours), keys(&theirs));
        pair.compare_records();
        pair.compare_info();
        for command in SAME_KIND {
            let [ours, theirs] = pair.call(command);
            assert_eq!(
                discriminant(&ours),
                discriminant(&theirs),
                "{command}: {ours:?}"
            );
        }
        for command in IDENTICAL {
            let [ours, theirs] = pair.call_raw(command);
            assert_eq!(ours, theirs, "{command} in RESP{protocol}");
        }
    }
    let [ours, theirs] = Pair(ports.map(Client::connect)).call_raw("PING");
    assert_eq!(ours, theirs);
}

/// Connections to standfast and to Sentinel, in that order.
struct Pair([Client; 2]);

impl Pair {
    fn call(&mut self, command: &str) -> [Reply; 2] {
        self.0.each_mut().map(|client| client.call(command))
    }

    fn call_raw(&mut self, command: &str) -> [String; 2] {
        self.0.each_mut().map(|client| {
            client.send(command);
            String::from_utf8(client.read_raw()).unwrap()
        })
    }

    fn compare_records(&mut self) {
        let identity = ["name", "ip", "port", "runid"];
        let [ours, theirs] = self.call("SENTINEL MASTER mymaster");
        compare_record(&ours, &theirs, &identity);
        for (list, same) in [
            ("MASTERS", &identity[..]),
            ("REPLICAS mymaster", &identity),
            ("SLAVES mymaster", &identity),
            ("SENTINELS mymaster", &[]),
        ] {
            let [ours, theirs] = self.call(&format!("SENTINEL {list}"));
            assert_eq!((ours.items().len(), theirs.items().len()), (1, 1), "{list}");
            compare_record(&ours.items()[0], &theirs.items()[0], same);
        }
    }

    fn compare_info(&mut self) {
        let [ours, theirs] = self.call("INFO sentinel");
        for line in theirs
            .text()
            .lines()
            .filter(|it| !it.contains("total_tilt"))
        {
            assert!(
                ours.text().lines().any(|own| own == line),
                "{line} in {ours:?}"
            );
        }
        for cache in self.call("SENTINEL INFO-CACHE mymaster") {
            let [name, nodes] = cache.items() else {
                panic!("{cache:?}")
            };
            let [master, replica] = nodes.items() else {
                panic!("{nodes:?}")
            };
            assert_eq!(*name, MASTER);
            assert!(master.items()[0].integer() >= 0);
            assert!(master.items()[1].text().contains("role:master"));
            assert!(replica.items()[1].text().contains("role:slave"));
        }
    }
}

fn keys(record: &Reply) -> Vec<&str> {
    record.items().iter().step_by(2).map(Reply::text).collect()
}

/// standfast may add fields of its own at the end.
#[track_caller]
fn compare_record(ours: &Reply, theirs: &Reply, also_same: &[&str]) {
    assert_eq!(discriminant(ours), discriminant(theirs));
    assert!(
        keys(ours).starts_with(&keys(theirs)),
        "{ours:?}\n{theirs:?}"
    );
    assert!(ours.items().iter().all(|it| matches!(it, Reply::Bulk(_))));
    let (ours, theirs) = (ours.record(), theirs.record());
    for field in STABLE_FIELDS.iter().chain(also_same) {
        assert_eq!(ours.get(*field), theirs.get(*field), "{field}");
    }
}

#[test]
fn valkeys_names_are_aliases() {
    let cluster = Cluster::of(1, 1).start();
    let ask = |subcommand: &str| cluster.proxies[0].sentinel(subcommand);
    let port = cluster.nodes[0].address.port().to_string();

    assert_eq!(
        ask("GET-PRIMARY-ADDR-BY-NAME mymaster").texts(),
        ["127.0.0.1", &port]
    );
    assert_eq!(ask("PRIMARY mymaster").record()["port"], port);
    assert_eq!(ask("PRIMARIES").items()[0].record()["name"], MASTER);
    let opinion = ask(&format!("IS-PRIMARY-DOWN-BY-ADDR 127.0.0.1 {port} 0 *"));
    assert_eq!(opinion.texts(), ["0", "*", "0"]);
    assert!(ask("FAILOVER mymaster COORDINATED").is_error("NOGOODSLAVE"));
}

#[test]
fn subscribers_hear_a_failover_in_sentinels_words() {
    let mut cluster = Cluster::of(2, 1).start();
    let (old, new) = (
        cluster.nodes[0].address.port(),
        cluster.nodes[1].address.port(),
    );
    let mut by_name = cluster.proxies[0].sentinel_client();
    by_name.call("SUBSCRIBE +switch-master");
    assert!(by_name.call("ROLE").is_error("ERR Can't execute 'role'"));
    let mut by_pattern = cluster.proxies[0].sentinel_client();
    by_pattern.pipeline(&["HELLO 3", "PSUBSCRIBE +[os]down +promoted-*"]);
    by_pattern.read();

    cluster.fail_over();

    let switch = format!("{MASTER} 127.0.0.1 {old} 127.0.0.1 {new}");
    assert_eq!(
        by_name.read().texts(),
        ["message", "+switch-master", &switch]
    );
    let master = format!("{MASTER} 127.0.0.1 {old}");
    for expected in [
        format!("+sdown master {master}"),
        format!("+odown master {master} #quorum 1/1"),
        format!("+promoted-slave slave 127.0.0.1:{new} 127.0.0.1 {new} @ {master}"),
    ] {
        let message = by_pattern.read();
        assert!(matches!(message, Reply::Push(_)));
        assert_eq!(message.texts()[2..].join(" "), expected);
    }
}

#[test]
fn clients_can_be_listed_and_killed() {
    let cluster = Cluster::of(1, 1).start();
    let [mut admin, mut victim] = [(); 2].map(|()| cluster.proxies[0].sentinel_client());
    victim.pipeline(&[
        "HELLO 2 SETNAME victim",
        "CLIENT SETINFO lib-name probe",
        "SUBSCRIBE a",
    ]);

    let listed = admin.call("CLIENT LIST TYPE pubsub");
    assert_eq!(listed.text().lines().count(), 1);
    assert!(listed.text().contains(" name=victim ") && listed.text().contains(" lib-name=probe "));
    assert_eq!(admin.call("CLIENT KILL TYPE pubsub"), 1);
    assert!(victim.is_closed());
}
