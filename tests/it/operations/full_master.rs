//! A master that takes no more connections, which over TLS it can only show by hanging up.

use std::net::SocketAddr;
use std::time::Duration;

use super::pki::Authority;
use crate::rig::{Cluster, ProxyConfig, Redis, eventually, free_address, throughout};

fn node(pki: &Authority, tls: SocketAddr, line: &str) -> Redis {
    Redis::start(&[
        &format!("tls-port {}", tls.port()),
        &format!("tls-cert-file {}", pki.path("node.crt")),
        &format!("tls-key-file {}", pki.path("node.key")),
        &format!("tls-ca-cert-file {}", pki.path("ca.crt")),
        "tls-auth-clients no\ntls-replication yes",
        line,
    ])
}

#[test]
fn a_tls_master_at_maxclients_is_a_problem_and_not_a_failure() {
    let pki = Authority::new().issue("node", "127.0.0.1");
    let ports = [free_address(), free_address()];
    let follow = format!("replicaof 127.0.0.1 {}", ports[0].port());
    let nodes = vec![node(&pki, ports[0], ""), node(&pki, ports[1], &follow)];
    let config = ProxyConfig::new(ports[0]).set("master.tls.ca_file", pki.path("ca.crt"));
    let proxies = vec![config.start()];
    let mut cluster = Cluster { proxies, nodes };
    cluster.wait_until_settled(1);

    let mut admin = cluster.nodes[0].client();
    admin.pipeline(&[
        "CONFIG SET maxclients 2",
        "CLIENT KILL TYPE normal",
        "CLIENT KILL TYPE pubsub",
    ]);
    let voter = &cluster.proxies[0];
    eventually("the problem is shown", || {
        voter.status()["findings"]
            .to_string()
            .contains("maxclients")
    });
    throughout(Duration::from_secs(4), "the master stays", || {
        voter.serving() == Some(ports[0])
    });

    cluster.nodes[0].kill();
    eventually("its death is still noticed", || {
        cluster.proxies[0].serving() == Some(ports[1])
    });
}
