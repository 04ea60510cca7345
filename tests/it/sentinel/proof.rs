//! Who is given the voters' password, where no `peers` are set.

use super::stock::{PASSWORD, Sentinel, wait_until_acquainted};
use crate::rig::{Client, Cluster, MASTER, ProxyConfig, Redis, Relay, eventually, standfast};

fn findings(proxy: &crate::rig::Proxy) -> String {
    proxy.status()["findings"].to_string()
}

fn forge(cluster: &Cluster, port: u16) {
    let (master, id) = (cluster.nodes[0].address.port(), "f".repeat(40));
    let hello = format!("127.0.0.1,{port},{id},0,{MASTER},127.0.0.1,{master},0");
    (cluster.client()).call(&format!("PUBLISH __sentinel__:hello {hello}"));
}

fn observer(cluster: &Cluster) -> ProxyConfig {
    ProxyConfig::new(cluster.nodes[0].address).set("sentinel.role", "observer")
}

#[test]
fn the_address_in_an_apps_hello_is_not_sent_the_password() {
    let cluster = Cluster::of(1, 1).set("sentinel.password", PASSWORD).start();
    let observer = observer(&cluster).set("sentinel.password", PASSWORD);
    let observer = observer.start();
    let outsider = Redis::start(&[]);
    for proxy in [&cluster.proxies[0], &observer] {
        eventually("the forger is asked for proof, and named", || {
            forge(&cluster, outsider.address.port());
            findings(proxy).contains("has not proved")
        });
    }
    assert_eq!(outsider.info("cmdstat_auth"), None);
}

#[test]
fn check_does_not_send_it_either() {
    let cluster = Cluster::of(1, 1).set("sentinel.password", PASSWORD).start();
    let outsider = Redis::start(&[]);
    let file = cluster.proxies[0].directory().join("other.toml");
    let config = observer(&cluster).set("sentinel.password", PASSWORD);
    std::fs::write(&file, config.text()).unwrap();
    let check = std::thread::spawn(move || {
        let mut command = standfast();
        command.args(["check", "--config"]).arg(file).output()
    });
    eventually("the check has ended", || {
        forge(&cluster, outsider.address.port());
        check.is_finished()
    });
    let shown = String::from_utf8(check.join().unwrap().unwrap().stdout).unwrap();
    assert!(shown.contains("has not proved"), "{shown}");
    assert_eq!(outsider.info("cmdstat_auth"), None);
}

#[test]
fn a_forger_cannot_pass_the_challenge_on_to_a_real_voter() {
    let cluster = Cluster::of(1, 2).set("sentinel.password", PASSWORD).start();
    let relay = Relay::start(cluster.proxies[1].config.sentinel);
    eventually("the relay is turned down", || {
        forge(&cluster, relay.address.port());
        findings(&cluster.proxies[0]).contains("has not proved")
    });
}

#[test]
fn the_proof_needs_no_login_and_differs_for_each_challenge() {
    let cluster = Cluster::of(1, 1).set("sentinel.password", PASSWORD).start();
    let mut stranger = Client::connect(cluster.proxies[0].config.sentinel);
    let mut prove = |words: &str| {
        stranger.send(&format!("STANDFAST PROVE {words}"));
        stranger.read_raw()
    };
    assert_ne!(prove("default a"), prove("default b"));
    assert_eq!(prove("nobody a"), b"*0\r\n");
    assert!(stranger.call("PING").is_error("NOAUTH"));
}

#[test]
fn an_observer_with_a_read_only_login_finds_the_voters_by_their_hellos() {
    let reader = "[[sentinel.user]]\nname = 'observer'\npassword = 'reads'\n";
    let mut cluster = Cluster::of(2, 3)
        .set("sentinel.password", PASSWORD)
        .adjust(|_, config| config.append(reader))
        .start();
    let observer = observer(&cluster)
        .set("sentinel.username", "observer")
        .set("sentinel.password", "reads")
        .start();
    eventually("it knows them", || observer.status()["voters_usable"] == 3);
    let promoted = cluster.fail_over();
    eventually("it follows", || {
        observer.serving() == Some(cluster.nodes[promoted].address)
    });
}

#[test]
fn a_stock_sentinel_proves_itself_to_a_voter_and_is_a_finding_to_an_observer() {
    let cluster = Cluster::of(1, 1).set("sentinel.password", PASSWORD).start();
    let stock = Sentinel::start(cluster.nodes[0].address, 2, &[]);
    let observer = observer(&cluster).set("sentinel.password", PASSWORD);
    let observer = observer.start();
    wait_until_acquainted(&[stock.address, cluster.proxies[0].config.sentinel], 0);
    assert!(!findings(&cluster.proxies[0]).contains("has not proved"));
    eventually("the observer names the remedy", || {
        findings(&observer).contains("list every voter in peers")
    });
}
