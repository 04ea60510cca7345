//! Redis judges each user's reads, and a user who cannot have the cache does without.

use super::{HITS, cached, site};
use crate::rig::{Client, Cluster, eventually};

fn log_in(cluster: &Cluster, user: &str) -> Client {
    let mut app = cluster.client();
    assert_eq!(app.call(&format!("AUTH {user} secret")), "OK");
    app
}

fn finding(cluster: &Cluster) -> Option<String> {
    let mut findings = cluster.proxies[0].status()["findings"]
        .as_array()?
        .clone()
        .into_iter();
    findings
        .find(|it| it["kind"] == "cache_unused")
        .map(|it| it.to_string())
}

#[test]
fn a_user_never_gets_what_another_has_cached() {
    let users = site(1, 1)
        .redis("user all on >secret ~* &* +@all")
        .redis("user keyless on >secret ~hot:own +@all")
        .redis("user getless on >secret ~* +@all -get");
    let cluster = users.start();
    cluster.master().call("SET hot:k private");
    cached(
        &cluster.proxies[0],
        &mut log_in(&cluster, "all"),
        "GET hot:k",
    );
    for user in ["keyless", "getless"] {
        let mut app = log_in(&cluster, user);
        cached(&cluster.proxies[0], &mut app, "STRLEN hot:own");
        (0..3).for_each(|_| assert!(app.call("GET hot:k").is_error("NOPERM"), "{user}"));
        cached(&cluster.proxies[0], &mut app, "STRLEN hot:own");
    }
    assert_eq!(finding(&cluster), None);
}

#[test]
fn a_client_that_has_not_logged_in_gets_nothing() {
    let cluster = site(1, 1)
        .redis("requirepass secret")
        .set("master.password", "secret")
        .start();
    cached(
        &cluster.proxies[0],
        &mut log_in(&cluster, "default"),
        "GET hot:k",
    );
    assert!(cluster.client().call("GET hot:k").is_error("NOAUTH"));
}

#[test]
fn a_right_that_is_taken_away_ends_the_hits() {
    let users = site(1, 1).redis("user app on >secret ~* &* +@all");
    let cluster = users
        .adjust(|_, it| it.set("master.cache.max_age", "2s"))
        .start();
    let (proxy, mut app) = (&cluster.proxies[0], log_in(&cluster, "app"));
    cached(proxy, &mut app, "GET hot:k");
    cluster.client().call("ACL SETUSER app -get");
    assert!(app.call("GET hot:k").is_error("NOPERM"));

    cached(proxy, &mut app, "STRLEN hot:k");
    cluster.master().call("ACL SETUSER app -strlen");
    eventually("max_age has passed", || {
        app.call("STRLEN hot:k").is_error("NOPERM")
    });

    cached(proxy, &mut app, "EXISTS hot:k");
    cluster.master().call("ACL DELUSER app");
    eventually("it is closed", || app.try_call("EXISTS hot:k").is_err());
}

#[test]
fn a_user_or_a_server_that_cannot_track_gets_a_finding_and_no_error() {
    for (setting, remedy) in [
        ("user app on >secret ~* +get +set +pttl", "ACL SETUSER app"),
        ("user app on >secret ~* +get +set +client|tracking", "+pttl"),
        ("rename-command PTTL ''", "PTTL"),
        ("rename-command HELLO ''", "HELLO"),
        ("rename-command COMMAND ''", "+command"),
    ] {
        let cluster = site(1, 1).redis(setting).start();
        if !setting.starts_with("user") {
            cluster
                .master()
                .call("ACL SETUSER app on >secret ~* &* +@all");
        }
        let mut app = log_in(&cluster, "app");
        assert_eq!(app.call("SET hot:secret v"), "OK");
        eventually("there is a finding", || {
            assert_eq!(app.call("GET hot:secret"), "v");
            finding(&cluster).is_some()
        });
        let finding = finding(&cluster).unwrap();
        assert!(
            finding.contains(remedy) && !finding.contains("hot:secret"),
            "{finding}"
        );
        assert_eq!(cluster.proxies[0].metric(HITS), 0.0);
    }
}
