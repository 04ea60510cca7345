//! Crowds that would take every descriptor that the process may have.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use crate::rig::{Client, Proxy, ProxyConfig, Redis, Reply, eventually, standfast};

const OPEN_FILES: usize = 256;
const REFUSAL: &str = "ERR max number of clients reached";

fn limited(config: ProxyConfig) -> Proxy {
    let mut command = Command::new("sh");
    let script = format!("ulimit -n {OPEN_FILES} && exec \"$0\" \"$@\"");
    command.args(["-c", &script]).arg(standfast().get_program());
    config.start_with(command)
}

/// Returns those that were admitted.
fn fill(proxy: &Proxy) -> Vec<Client> {
    let mut admitted = Vec::new();
    loop {
        let mut client = proxy.client();
        match client.call("PING") {
            reply if reply.is_error(REFUSAL) => return admitted,
            reply => assert_eq!(reply, "PONG"),
        }
        admitted.push(client);
    }
}

fn flood(address: SocketAddr) -> Vec<TcpStream> {
    let connect = |_| TcpStream::connect(address).unwrap();
    (0..OPEN_FILES).map(connect).collect()
}

#[test]
fn a_client_past_the_limit_is_refused_and_each_admitted_one_can_have_a_connection() {
    let node = Redis::start(&[]);
    let proxy = limited(ProxyConfig::new(node.address).set("workers", 2));
    let mut admitted = fill(&proxy);
    assert!(admitted.len() > OPEN_FILES / 8, "{}", admitted.len());
    let mut late: Vec<_> = (0..OPEN_FILES).map(|_| proxy.client()).collect();
    for client in &mut late {
        assert!(client.read().is_error(REFUSAL));
        assert!(client.is_closed());
    }
    let reached = proxy.metric(r#"standfast_limits_reached_total{limit="descriptors"}"#);
    assert_eq!(reached, (late.len() + 1) as f64);
    proxy.wait_for_log("the limit on open files leaves no room");

    for client in &mut admitted {
        client.send("BLPOP jobs 0");
    }
    eventually("all are blocked", || {
        node.info("blocked_clients") == Some(admitted.len().to_string())
    });

    admitted.pop();
    eventually("a seat is free again", || {
        proxy.client().call("PING") == "PONG"
    });
}

#[test]
fn crowds_on_every_port_stop_no_reload_and_no_failover() {
    let [mut master, replica] = [(); 2].map(|()| Redis::start(&[]));
    replica.follow(master.address);
    let mut proxy = limited(ProxyConfig::new(master.address).set("sentinel.password", "peers"));
    eventually("the replica is known", || {
        proxy.status()["replicas"][0]["master_link_up"] == true
    });
    let mut admitted = fill(&proxy);
    let _apps = flood(proxy.config.app);
    assert_eq!(proxy.get("/healthz").0, 200);
    let _strangers = [proxy.config.sentinel, proxy.config.admin].map(flood);

    proxy.reload(|config| config.set("master.hold_timeout", "24s"));
    master.kill();
    assert_eq!(admitted[0].call("GET n"), Reply::Null);
    assert_eq!(admitted[0].call("INCR n"), 1);
    assert_eq!(replica.call("GET n"), "1");
    let port = proxy.sentinel("GET-MASTER-ADDR-BY-NAME mymaster").texts();
    assert_eq!(port[1], replica.address.port().to_string());
    assert!(!proxy.log().contains("Too many open files"));
}
