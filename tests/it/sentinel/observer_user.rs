//! The user that the manual gives observers on a stock Sentinel.

use super::stock::{Sentinel, wait_until_acquainted};
use crate::rig::{Client, Process, ProxyConfig, Redis, eventually, get, standfast};

#[test]
fn an_observer_without_a_file_follows_a_stock_sentinel_that_it_may_not_command() {
    let manual = include_str!("../../../docs/security.md").lines();
    let mut users = manual.filter(|line| line.starts_with("user observer "));
    let user = users.find(|line| line.contains("+sentinel|")).unwrap();
    let (mut master, replica) = (Redis::start(&[]), Redis::start(&[]));
    replica.follow(master.address);
    let stock = Sentinel::start(master.address, 1, &[&user.replace("PASSWORD", "watching")]);
    wait_until_acquainted(&[stock.address], 1);

    let ports = ProxyConfig::new(master.address);
    let mut command = standfast();
    command.arg("run").envs([
        ("STANDFAST_ROLE", "observer".to_owned()),
        ("STANDFAST_NODES", master.address.to_string()),
        ("STANDFAST_PEERS", stock.address.to_string()),
        ("STANDFAST_LISTEN", ports.app.to_string()),
        ("STANDFAST_ADMIN_LISTEN", ports.admin.to_string()),
        ("STANDFAST_SENTINEL_LISTEN", ports.sentinel.to_string()),
        ("STANDFAST_SENTINEL_USERNAME", "observer".to_owned()),
        ("STANDFAST_SENTINEL_PASSWORD", "watching".to_owned()),
    ]);
    let mut observer = Process::spawn("observer", command);
    observer.wait_until_ready(|| get(ports.admin, "/readyz").is_some_and(|it| it.0 == 200));
    let mut app = Client::connect(ports.app);
    assert_eq!(app.call("SET before 1"), "OK");

    master.kill();
    eventually("the observer writes to the new master", || {
        app.call("SET after 1") == "OK"
    });

    assert_eq!(replica.call("GET after"), "1");
    let denials = super::stock::connect(stock.address).call("ACL LOG");
    assert!(denials.items().is_empty(), "{denials:?}");
    let mut voter = Client::connect(stock.address);
    assert_eq!(voter.call("AUTH observer watching"), "OK");
    assert!(voter.call("SENTINEL FAILOVER mymaster").is_error("NOPERM"));
}
