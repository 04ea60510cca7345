//! A `sentinel.conf` as people and their tools write it means what it means to a real Sentinel.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use super::installation::Installation;
use super::stock::{PASSWORD, connect, master_port, wait_until_acquainted};
use crate::operations::pki::Authority;
use crate::rig::{Client, Cluster, MASTER, Redis, eventually, free_address};
use crate::voters::printed;

/// The master's settings, in the order of `FIELDS`.
fn settings(port: SocketAddr) -> Vec<String> {
    const FIELDS: [&str; 4] = [
        "down-after-milliseconds",
        "failover-timeout",
        "parallel-syncs",
        "quorum",
    ];
    let mut client = Client::connect(port);
    client.call("AUTH secret");
    let record = client.call(&format!("SENTINEL MASTER {MASTER}")).record();
    FIELDS.map(|field| record[field].clone()).into()
}

#[test]
fn included_files_are_read_in_a_real_sentinels_order() {
    let set = |name, value| format!("sentinel {name} {MASTER} {value}\n");
    let down_after = |value| set("down-after-milliseconds", value);
    let installation = Installation::with("");
    let directory = installation.path("").display().to_string();
    let lines = format!(
        "{}include first.conf\ndir {directory}/etc\ninclude conf.d/**.conf\n\
         include none.d/*\ninclude {directory}/[^a]bsolute.conf\n{}",
        down_after(1000),
        set("parallel-syncs", 4),
    );
    installation.configure(free_address(), &lines);
    for (name, text) in [
        ("first.conf", "requirepass secret\n".to_owned()),
        (
            "etc/conf.d/10-early.conf",
            down_after(2000) + &set("parallel-syncs", 3),
        ),
        (
            "etc/conf.d/9-late.conf",
            down_after(3000) + "include nested.conf\n",
        ),
        ("etc/nested.conf", set("failover-timeout", 7000)),
        ("etc/conf.d/nested.conf.off", down_after(5000)),
        ("etc/conf.d/.hidden.conf", "requirepass hidden\n".to_owned()),
        ("etc/conf.d/z.conf/below.conf", down_after(6000)),
        ("absolute.conf", down_after(7000)),
    ] {
        installation.write(name, &text);
    }
    assert_eq!(installation.compare(settings), ["3000", "7000", "4", "2"]);
}

/// The port listens on a wildcard, so it has a password.
#[test]
fn announce_port_alone_is_announced_with_each_links_own_address() {
    let redis = Redis::start(&[]);
    let outside = free_address();
    let lines = format!(
        "bind 0.0.0.0\nrequirepass secret\nsentinel announce-port {}",
        outside.port()
    );
    let announced = |port| {
        let mut client = Client::connect(port);
        assert_eq!(client.call("AUTH secret"), "OK");
        let setting = client
            .call("SENTINEL CONFIG GET announce-port")
            .texts()
            .join(" ");
        let mut hellos = Client::connect(redis.address);
        hellos.call("SUBSCRIBE __sentinel__:hello");
        let hello = hellos.read().texts().remove(2);
        vec![
            setting,
            hello.split(',').take(2).collect::<Vec<_>>().join(":"),
        ]
    };
    let seen = Installation::watching(redis.address, &lines).compare(announced);
    assert_eq!(seen[1], outside.to_string());
}

#[test]
fn ids_that_are_not_hex_elect_survive_a_restart_and_are_forgotten() {
    let cluster = Cluster::of(2, 0).start();
    let ids = ["<a>", "{b}", "%c\\"].map(|end| format!("{end:z>40}"));
    let lines = format!("requirepass {PASSWORD}\nsentinel down-after-milliseconds {MASTER} 2000");
    let master = cluster.nodes[0].address;
    let voters = ids
        .each_ref()
        .map(|id| Installation::watching(master, &format!("{lines}\nsentinel myid {id}")));
    let ports = voters.each_ref().map(|voter| voter.port);
    let mut running = [
        voters[0].start_standfast(),
        voters[1].start_standfast(),
        voters[2].start_sentinel(),
    ];
    wait_until_acquainted(&ports, 1);
    let peers_of = |port| {
        let peers = connect(port).call(&format!("SENTINEL SENTINELS {MASTER}"));
        let peers = peers.items().iter().map(|it| it.record()["runid"].clone());
        peers.collect::<BTreeSet<_>>()
    };
    assert_eq!(
        peers_of(ports[2]),
        BTreeSet::from([ids[0].clone(), ids[1].clone()])
    );

    // With no id in the file, only the state file can give it.
    running[0].kill();
    voters[0].configure(master, &lines);
    running[0] = voters[0].start_standfast();
    assert_eq!(connect(ports[0]).call("SENTINEL MYID"), ids[0].as_str());
    wait_until_acquainted(&ports, 1);

    eventually("all is well", || {
        voters[0]
            .command("status")
            .output()
            .unwrap()
            .status
            .success()
    });
    let status = voters[0].command("status").output().unwrap();
    let status = String::from_utf8(status.stdout).unwrap();
    assert!(ids.iter().all(|id| status.contains(id)), "{status}");
    printed(&voters[0].command("switchover").output().unwrap(), 0);
    eventually("the stock Sentinel follows", || {
        master_port(ports[2]) == cluster.nodes[1].address.port()
    });

    running[2].kill();
    eventually("the dead voter is forgotten", || {
        let forget = voters[0].command("forget").arg(&ids[2]).output();
        forget.unwrap().status.success()
    });
    assert_eq!(peers_of(ports[0]), BTreeSet::from([ids[1].clone()]));
    assert_eq!(peers_of(ports[1]), BTreeSet::from([ids[0].clone()]));
}

/// The directives, and the spellings, that packages, roles, charts and operators write.
#[test]
fn files_from_deployment_tools_give_a_real_sentinels_settings() {
    for lines in [
        "protected-mode yes\ndir .\npidfile s.pid\nlogfile \"\"\nsyslog-enabled no\n\
         syslog-ident sentinel_26379\nsyslog-facility USER\nsupervised auto\nmaxclients 1000",
        "acllog-max-len 128\nsentinel deny-scripts-reconfig yes\nSENTINEL resolve-hostnames no\n\
         SENTINEL announce-hostnames no\nsentinel failover-timeout mymaster 900000",
        "    dir \".\"\n    sentinel parallel-syncs mymaster 5 \n\nmasterauth secret\n\
         requirepass secret\nreplica-announce-ip a.test\nsentinel auth-user mymaster watcher",
        "user app on >other ~* &* +@all\nsentinel sentinel-user app\nsentinel sentinel-pass other\n\
         requirepass secret\nsentinel down-after-milliseconds mymaster 60000",
    ] {
        Installation::with(lines).compare(settings);
    }
}

#[test]
fn a_file_without_a_master_takes_one_at_run_time() {
    let (installation, node) = (Installation::with(""), Redis::start(&[]));
    installation.write(
        "sentinel.conf",
        &format!("bind 127.0.0.1\nport {}\n", installation.port.port()),
    );
    let running = installation.start_standfast();
    let monitor = format!(
        "SENTINEL MONITOR {MASTER} 127.0.0.1 {} 1",
        node.address.port()
    );
    assert_eq!(Client::connect(installation.port).call(&monitor), "OK");
    drop(running);
    let _running = installation.start_standfast();
    let status = installation
        .command("status")
        .args(["--wait", "20s"])
        .output();
    assert!(printed(&status.unwrap(), 0).contains(&node.address.to_string()));
}

#[test]
fn every_bind_address_is_served_as_by_a_real_sentinel() {
    let dead = format!(
        "sentinel known-sentinel {MASTER} 127.0.0.1 0 {}",
        "a".repeat(40)
    );
    let installation =
        Installation::with(&format!("bind 127.0.0.1 127.0.0.2 -::1 -192.0.2.1\n{dead}"));
    let seen = installation.compare(|port| {
        let answers = |host: &str| {
            Client::try_connect((host.parse::<IpAddr>().unwrap(), port.port()).into())
                .is_ok()
                .to_string()
        };
        ["127.0.0.1", "127.0.0.2", "127.0.0.3", "::1"]
            .map(answers)
            .into()
    });
    assert_eq!(seen[..3], ["true", "true", "false"]);
}

#[test]
#[ignore = "needs openssl"]
fn tls_works_in_either_direction_alone_and_with_an_encrypted_key() {
    let pki = Authority::new().issue("own", "127.0.0.1");
    let (certificate, ca, plain, key) = (
        pki.path("own.crt"),
        pki.path("ca.crt"),
        pki.path("own.key"),
        pki.path("locked.key"),
    );
    let files = format!("tls-cert-file {certificate}\ntls-ca-cert-file {ca}");
    let (node_port, tls_port) = (free_address(), free_address());
    let node = Redis::start(&[&format!(
        "tls-port {}\n{files}\ntls-key-file {plain}",
        node_port.port()
    )]);
    let files = |password| format!("{files}\ntls-key-file {key}\ntls-key-file-pass {password}");
    let watches = |installation: &Installation| {
        let status = installation
            .command("status")
            .arg("--json")
            .output()
            .unwrap();
        String::from_utf8_lossy(&status.stdout).contains(&node.info("run_id").unwrap())
    };
    let incoming = format!("tls-port {}", tls_port.port());
    for (cipher, master, direction) in [
        ("-aes256", node.address, &*incoming),
        ("-des3", node_port, "tls-replication yes"),
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args([
            "pkey",
            "-in",
            &plain,
            "-out",
            &key,
            cipher,
            "-passout",
            "pass:hunter2",
        ]);
        printed(&openssl.output().unwrap(), 0);
        let installation =
            Installation::watching(master, &format!("{direction}\n{}", files("hunter2")));
        let _running = installation.start_standfast();
        assert_eq!(Client::connect(installation.port).call("PING"), "PONG");
        eventually("it watches the node", || watches(&installation));
        if direction == incoming {
            assert_eq!(pki.connect(tls_port, Some("own")).call("PING"), "PONG");
        }
    }
    let wrong = Installation::with(&format!("tls-replication yes\n{}", files("hunter3")));
    let refusal = printed(
        &wrong
            .command("check")
            .args(["--offline", "--listen", "1"])
            .output()
            .unwrap(),
        1,
    );
    assert!(
        refusal.contains("is its password right") && !refusal.contains("hunter"),
        "{refusal}"
    );
}
