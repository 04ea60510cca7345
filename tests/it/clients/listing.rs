//! Finding and closing apps: `standfast clients`, `CLIENT LIST` and `CLIENT KILL`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::rig::free_address;
use crate::voters::{operate, printed};

fn site() -> Cluster {
    Cluster::of(1, 1)
        .redis("user weak on >w ~* +get +set +client|setname")
        .set("workers", 2)
        .start()
}

fn named(cluster: &Cluster, name: &str) -> Client {
    let mut client = cluster.client();
    assert_eq!(client.call(&format!("CLIENT SETNAME {name}")), "OK");
    client
}

fn listed(proxy: &Proxy) -> Vec<Value> {
    let text = printed(&operate(proxy, &["clients", "--json"]), 0);
    let mut list: Value = serde_json::from_str(&text).unwrap();
    serde_json::from_value(list["clients"].take()).unwrap()
}

/// The fields of the line in `CLIENT LIST` that has this app's own address.
fn line_of(app: &Client, list: &Reply) -> Option<BTreeMap<String, String>> {
    let field = |pair: &str| {
        pair.split_once('=')
            .map(|(key, value)| (key.into(), value.into()))
            .unwrap()
    };
    let mut lines = list.text().lines().map(|line| {
        line.split(' ')
            .map(field)
            .collect::<BTreeMap<String, String>>()
    });
    lines.find(|fields| fields["addr"] == app.address())
}

#[test]
fn the_list_says_who_each_client_is_and_what_it_waits_for() {
    let mut cluster = site();
    let mut apps =
        ["busy", "open", "blocked", "listening", "deaf"].map(|name| named(&cluster, name));
    let [busy, open, blocked, listening, deaf] = &mut apps;
    let has_libraries = busy.call("CLIENT SETINFO LIB-NAME tests") == "OK";
    busy.pipeline(&["SELECT 3", "AUTH weak w"]);
    busy.pipeline(&["SET secret-key secret-value"; 40]);
    open.pipeline(&["MULTI", "INCR n"]);
    blocked.send("BLPOP jobs 0");
    listening.call("SUBSCRIBE news");
    deaf.call("SETRANGE big 30000000 x");
    deaf.send("GET big");
    let mut stranger = cluster.client();
    stranger.call("mistyped-secret");

    let expected = [
        json!(["busy", "weak", 3, "shared", 44, "set", null]),
        json!(["open", "default", 0, "leased", 3, "incr", "exec"]),
        json!([
            "blocked",
            "default",
            0,
            "leased",
            2,
            "blpop",
            "blocking_command"
        ]),
        json!([
            "listening",
            "default",
            0,
            "pinned",
            2,
            "subscribe",
            "messages"
        ]),
        json!(["deaf", "default", 0, "leased", 3, "get", "slow_reader"]),
    ];
    let keys = [
        "name",
        "user",
        "database",
        "connection",
        "requests",
        "last_command",
        "waiting_for",
    ];
    let proxy = &cluster.proxies[0];
    let list = wait_for("all have settled, and time has passed", || {
        Some(listed(proxy)).filter(|list| {
            list[0]["idle_seconds"].as_u64() >= Some(1) && list[4]["connection"] == "leased"
        })
    });
    for ((app, shown), expected) in apps.iter().zip(&list).zip(expected) {
        assert_eq!(json!(keys.map(|key| &shown[key])), expected);
        assert_eq!(shown["address"], app.address());
    }
    assert_eq!(list[0]["library"], if has_libraries { "tests" } else { "" });
    assert!(list[0]["age_seconds"].as_u64() >= list[0]["idle_seconds"].as_u64());
    let table = printed(&operate(proxy, &["clients"]), 0);
    assert!(
        table.contains("its transaction's EXEC") && !table.contains("secret"),
        "{table}"
    );

    for app in &mut apps[1..3] {
        printed(&operate(proxy, &["clients", "--kill", &app.address()]), 0);
        assert!(app.is_closed());
    }
    printed(
        &operate(proxy, &["clients", "--kill", &apps[4].address()]),
        0,
    );
    eventually("the three are gone", || listed(proxy).len() == 3);
    printed(&operate(proxy, &["clients", "--kill", "127.0.0.1:1"]), 1);
    eventually("the pop is cancelled", || {
        cluster.nodes[0].info("blocked_clients").unwrap() == "0"
    });

    cluster.nodes[0].kill();
    eventually("requests are held", || {
        cluster.proxies[0].serving().is_none()
    });
    apps[0].send("GET k");
    eventually("it waits", || {
        listed(&cluster.proxies[0])[0]["waiting_for"] == "master"
    });
}

#[test]
fn a_long_list_comes_whole() {
    let cluster = site();
    let _apps: Vec<_> = (0..1100).map(|_| cluster.client()).collect();
    eventually("each is listed once", || {
        listed(&cluster.proxies[0]).len() == 1100
    });
}

#[test]
fn client_list_shows_sharing_apps_to_those_whom_redis_allows() {
    let cluster = site();
    let (mut app, mut operator) = (named(&cluster, "checkout"), cluster.client());
    app.pipeline(&["SELECT 4", "GET k"]);

    for hello in ["HELLO 2", "HELLO 3"] {
        let replies = operator.pipeline(&[hello, "ECHO before", "CLIENT LIST", "ECHO after"]);
        let line = line_of(&app, &replies[2]).unwrap();
        assert_eq!(
            ["name", "db", "cmd", "user"].map(|key| &line[key]),
            ["checkout", "4", "get", "default"]
        );
        assert!(replies[2].text().contains("sentinel-") && replies[3] == "after");
        let by_id = operator.call(&format!("CLIENT LIST ID 1 {}", line["id"]));
        assert!(line_of(&app, &by_id).is_some() && line_of(&operator, &by_id).is_none());
    }
    assert!(line_of(&app, &operator.call("CLIENT LIST TYPE normal")).is_some());
    assert!(line_of(&app, &operator.call("CLIENT LIST TYPE pubsub")).is_none());

    assert_eq!(operator.call("AUTH weak w"), "OK");
    assert_error(&operator.call("CLIENT LIST"), "NOPERM");
    assert_error(
        &operator.call(&format!("CLIENT KILL {}", app.address())),
        "NOPERM",
    );
    assert_error(
        &operator.call(&format!("CLIENT KILL ADDR {}", app.address())),
        "NOPERM",
    );
    assert_eq!(app.call("PING"), "PONG");
}

#[test]
fn client_kill_closes_the_app_that_it_names() {
    let mut cluster = site();
    let mut operator = cluster.client();
    let [mut old_form, mut by_address, mut by_id, mut spared] =
        ["a", "b", "c", "d"].map(|name| named(&cluster, name));
    let id = line_of(&by_id, &operator.call("CLIENT LIST"))
        .unwrap()
        .remove("id")
        .unwrap();

    assert_eq!(
        operator.call(&format!("CLIENT KILL {}", old_form.address())),
        "OK"
    );
    assert_eq!(
        operator.call(&format!("CLIENT KILL ADDR {}", by_address.address())),
        1
    );
    assert_eq!(operator.call(&format!("CLIENT KILL ID {id}")), 1);
    assert!(old_form.is_closed() && by_address.is_closed() && by_id.is_closed());

    assert_eq!(
        operator.call(&format!("CLIENT KILL ADDR {} USER weak", spared.address())),
        0
    );
    assert_error(
        &operator.call("CLIENT KILL 127.0.0.1:1"),
        "ERR No such client",
    );
    let own = format!("CLIENT KILL ADDR {}", operator.address());
    assert_eq!(operator.call(&own), 0);
    assert_eq!(operator.call(&format!("{own} SKIPME no")), 1);
    assert!(operator.is_closed());

    cluster.proxies[0].reload(|config| config.set("master.list_apps", false));
    eventually("apps are left out", || {
        let list = spared.call("CLIENT LIST");
        line_of(&spared, &list).is_none()
    });
}

#[test]
fn an_app_is_listed_once_though_its_name_is_on_a_connection_that_it_has_borrowed() {
    let cluster = site();
    let [mut done, mut blocked, mut listening, mut operator] =
        ["done", "blocked", "listening", "operator"].map(|name| named(&cluster, name));
    done.call("BLPOP none 0.01");
    blocked.send("BLPOP none 0");
    listening.call("SUBSCRIBE news");
    eventually("it blocks", || {
        cluster.nodes[0].info("blocked_clients").unwrap() == "1"
    });
    let list = operator.call("CLIENT LIST");
    for name in ["done", "blocked", "listening", "operator"] {
        assert_eq!(
            list.text().matches(&format!(" name={name} ")).count(),
            1,
            "{}",
            list.text()
        );
    }
}

#[test]
fn every_filter_of_client_kill_closes_the_apps_that_it_matches() {
    let readers = free_address();
    let cluster = Cluster::of(1, 1)
        .redis("user weak on >w ~* +get")
        .set("workers", 2)
        .adjust(move |_, config| {
            let wildcard = format!("0.0.0.0:{}", config.app.port());
            (config.set("master.listen", wildcard))
                .set("master.replica_listen", readers.to_string())
        })
        .start();
    let (mut operator, port) = (cluster.client(), cluster.proxies[0].config.app.port());
    let other_address = format!("127.0.0.2:{port}");
    let mut elsewhere = Client::connect(other_address.parse().unwrap());
    let [mut weak, mut listening, mut plain] = [(); 3].map(|()| cluster.client());
    weak.pipeline(&["AUTH weak w", "GET k"]);
    listening.call("SUBSCRIBE news");
    assert!(
        [&mut elsewhere, &mut plain]
            .iter_mut()
            .all(|it| it.call("PING") == "PONG")
    );

    let by_address = format!("LADDR {other_address}");
    for (filter, app) in [
        ("USER default USER weak", &mut weak),
        (&by_address, &mut elsewhere),
        ("TYPE pubsub", &mut listening),
    ] {
        assert_ne!(operator.call(&format!("CLIENT KILL {filter}")), 0);
        assert!(app.is_closed(), "{filter}");
        assert_eq!(plain.call("PING"), "PONG");
    }
    // Only newer servers know these.
    for filter in [
        "MAXAGE 1000",
        "NOT-USER default",
        "DB 5",
        "TYPE replica",
        "NOT-FLAGS N",
    ] {
        operator.call(&format!("CLIENT KILL {filter}"));
        assert_eq!(plain.call("PING"), "PONG");
    }
    Client::connect(readers).call("CLIENT KILL TYPE normal");
    assert_eq!(plain.call("PING"), "PONG");
    operator.call("CLIENT KILL TYPE normal");
    assert!(plain.is_closed() && operator.call("PING") == "PONG");
}
