//! `standfast top` names what loads Redis, and shows it only to those who may see it.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::Value;

use super::{assert_says, lone_proxy};
use crate::rig::{Client, Cluster, MASTER, Proxy, encode, eventually, standfast, wait_for};
use crate::voters::{operate, printed};

fn named(proxy: &Proxy, name: &str) -> Client {
    let mut app = proxy.client();
    app.call(&format!("CLIENT SETNAME {name}"));
    app
}

/// Repeats `load` for as long as `look` takes.
fn under<T>(mut load: impl FnMut() + Send, look: impl FnOnce() -> T) -> T {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                load();
            }
        });
        let _done = Done(&is_done);
        look()
    })
}

fn top(proxy: &Proxy, options: &[&str]) -> Value {
    let output = operate(
        proxy,
        &[&["top", "--for", "2s", "--json"], options].concat(),
    );
    serde_json::from_str::<Value>(&printed(&output, 0)).unwrap()["masters"][0].take()
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap())
        .collect()
}

/// What has happened since the last call, in full.
fn look(port: &mut Client) -> Value {
    let reply = port.call(&format!("STANDFAST TOP {MASTER} 1 OWN"));
    serde_json::from_str::<Value>(reply.text()).unwrap()["report"].take()
}

#[test]
fn it_names_the_busiest_command_key_prefix_and_app_and_what_would_gain_from_the_cache() {
    let (_redis, proxy) = lone_proxy(|it| it.set("workers", 2).set("master.cache.keys", "flag:*"));
    let (mut busy, mut quiet, mut number) = (named(&proxy, "checkout"), proxy.client(), 0);
    let load = || {
        number += 1;
        busy.pipeline(&["HGETALL shop:basket:7"; 12]);
        busy.pipeline(&[
            "INCR counter",
            "GET counter",
            "GET flag:dark",
            "GET flag:dark",
        ]);
        quiet.call(&format!("GET shop:user:{number}:name"));
    };
    let (seen, text) = under(load, || {
        (
            top(&proxy, &[]),
            printed(&operate(&proxy, &["top", "--for", "1s"]), 0),
        )
    });

    assert_eq!(names(&seen["commands"])[0], "hgetall");
    assert_eq!(names(&seen["keys"])[0], "shop:basket:7");
    assert_eq!(names(&seen["apps"]), ["checkout", "default@127.0.0.1"]);
    assert_eq!(names(&seen["prefixes"])[0], "shop:basket:*");
    assert!(names(&seen["prefixes"]).contains(&"shop:user:*"));
    let advice = |key| {
        &seen["keys"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == key)
            .unwrap()["cache"]
    };
    assert_eq!(
        [
            advice("shop:basket:7"),
            advice("flag:dark"),
            advice("counter")
        ],
        [&"would gain".into(), &"cached".into(), &Value::Null]
    );
    for words in [
        "through this proxy",
        "shop:basket:7",
        "would gain",
        "SLOWEST",
        "LARGEST",
    ] {
        assert_says(&text, words);
    }
}

#[test]
fn heavy_traffic_is_estimated_and_one_slow_or_large_request_in_it_is_never_missed() {
    let (redis, proxy) = lone_proxy(|config| config);
    let (mut port, mut busy, mut odd) = (
        proxy.sentinel_client(),
        proxy.client(),
        named(&proxy, "report"),
    );
    redis.call("SETRANGE large 999999 x");
    busy.call("PING");
    look(&mut port);
    let (mut requests, mut slowest, mut largest) = (0, Vec::new(), Vec::new());
    for round in 0..10 {
        (0..25).for_each(|_| drop(busy.pipeline(&["GET k"; 200])));
        if round == 5 {
            odd.call("EVAL 'for i = 1, 3e7 do end' 1 slow");
            odd.call("GET large");
            odd.send_raw(&encode(&["SET", "upload", &"x".repeat(9 << 20)]));
            odd.read();
        }
        let mut report = look(&mut port);
        requests += report["commands"]["get"]["requests"].as_u64().unwrap();
        if round == 5 {
            let script = &report["commands"]["eval"];
            assert!(
                script["requests"] == 1 && script["waited_us"].as_u64() >= Some(10_000),
                "{report}"
            );
        }
        slowest.append(report["slowest"].as_array_mut().unwrap());
        largest.append(report["largest"].as_array_mut().unwrap());
    }
    assert!((40_000..60_000).contains(&requests), "{requests}");
    let has = |list: &[Value], key: &str, figure: &str, least: u64| {
        list.iter().any(|it| {
            it["key"] == key && it["app"] == "report" && it[figure].as_u64() >= Some(least)
        })
    };
    assert!(has(&slowest, "slow", "waited_us", 10_000), "{slowest:?}");
    assert!(
        has(&largest, "large", "bytes", 1_000_000) && has(&largest, "upload", "bytes", 9 << 20),
        "{largest:?}"
    );
}

#[test]
fn keys_come_from_the_servers_table_and_no_value_or_password_is_shown() {
    let (redis, proxy) = lone_proxy(|config| config);
    redis.call("ACL SETUSER app on >secret ~* &* +@all");
    let (mut port, mut app) = (proxy.sentinel_client(), proxy.client());
    app.call("PING");
    look(&mut port);
    app.pipeline(&[
        "AUTH app secret",
        "secret secret",
        "MSET a secret b secret",
        "EVAL 'return 1' 1 c secret",
        "XREAD COUNT 1 STREAMS d 0",
        "ZUNIONSTORE e 1 f",
        "SPUBLISH secret secret",
        "MIGRATE 127.0.0.1 0 '' 0 1 AUTH secret KEYS",
    ]);
    app.send_raw(&encode(&[&b"GET"[..], b"\x1b[2J\n\xff"]));
    app.read();
    let report = look(&mut port);

    let keys = Vec::from_iter(
        report["keys"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|it| !it.is_empty()),
    );
    assert_eq!(keys, [r"\x1b[2J\n\xff", "a", "b", "c", "d", "e", "f"]);
    assert_eq!(report["total"]["requests"], 9);
    assert!(!report.to_string().contains("secret"), "{report}");
    let elsewhere = [
        proxy.get("/metrics").1,
        proxy.get("/").1,
        proxy.status().to_string(),
        proxy.log(),
    ];
    assert!(
        elsewhere
            .iter()
            .all(|text| !text.contains("[2J") && !text.contains("secret"))
    );
}

#[test]
fn it_needs_a_full_login() {
    let (_redis, proxy) = lone_proxy(|config| {
        let user = toml::toml! { name = "viewer" password = "look" };
        config
            .set("sentinel.password", "full")
            .set("sentinel.user", vec![user])
    });
    let (mut port, top) = (
        Client::connect(proxy.config.sentinel),
        format!("STANDFAST TOP {MASTER} 1 OWN"),
    );
    assert!(port.call(&top).is_error("NOAUTH"));
    assert_eq!(port.call("AUTH viewer look"), "OK");
    assert!(port.call(&top).is_error("NOPERM"));
    assert_eq!(port.call("AUTH full"), "OK");
    assert_says(port.call(&top).text(), "report");
}

#[test]
fn all_adds_up_the_voters_and_the_observers_and_says_who_is_missing() {
    let cluster = Cluster::of(1, 3).observers(1).start();
    eventually("all are listed", || {
        cluster.proxies[..3]
            .iter()
            .all(|it| it.status()["fleet"]["proxies"].as_array().unwrap().len() == 4)
    });
    let mut apps = [0, 1, 3].map(|index| named(&cluster.proxies[index], &format!("app-{index}")));
    let mut load = || apps.iter_mut().for_each(|app| drop(app.call("GET k")));
    for asked in [0, 3] {
        let seen = under(&mut load, || {
            wait_for("all answer", || {
                Some(top(&cluster.proxies[asked], &["--all"])).filter(|it| it["proxies"] == 4)
            })
        });
        let mut names = names(&seen["apps"]);
        names.sort_unstable();
        assert_eq!(names, ["app-0", "app-1", "app-3"]);
    }
    assert_eq!(
        names(&under(&mut load, || top(&cluster.proxies[3], &[]))["apps"]),
        ["app-3"]
    );

    cluster.proxies[3].freeze();
    let text = printed(
        &operate(&cluster.proxies[0], &["top", "--all", "--for", "1s"]),
        0,
    );
    assert_says(&text, " of 4 proxies");
}

#[test]
fn in_a_terminal_it_refreshes() {
    let (_redis, proxy) = lone_proxy(|config| config);
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&screen).unwrap();
    let terminal: OwnedFd = ioctl_tiocgptpeer(
        &screen,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )
    .unwrap();
    let mut command = standfast();
    let mut top = command
        .arg("top")
        .arg("--config")
        .arg(proxy.config_path())
        .stdout(terminal)
        .spawn()
        .unwrap();
    drop(command);
    let (mut screen, mut shown, mut buffer) = (File::from(screen), String::new(), [0; 4096]);
    while shown.matches("\x1b[2J").count() < 2 {
        let length = screen.read(&mut buffer).unwrap();
        shown += &String::from_utf8_lossy(&buffer[..length]);
    }
    top.kill().unwrap();
    top.wait().unwrap();
    assert_says(&shown, "a second through this proxy");
}

#[test]
fn each_commands_requests_errors_and_latency_are_always_exported() {
    let (_redis, proxy) = lone_proxy(|config| config);
    let mut app = proxy.client();
    app.call("GET k");
    app.pipeline(&["set k v", "INCR k", "GET k", "CONFIG GET port", "nonesuch"]);
    eventually("all are counted", || {
        proxy.metric("standfast_commands_total") == 6.0
    });
    for (series, expected) in [
        (r#"standfast_commands_total{command="get"}"#, 2.0),
        (r#"standfast_commands_total{command="set"}"#, 1.0),
        (r#"standfast_commands_total{command="config|get"}"#, 1.0),
        (r#"standfast_command_errors_total{command="incr"}"#, 1.0),
        (r#"standfast_command_errors_total{command="get"}"#, 0.0),
        (r#"standfast_command_errors_total{command="other"}"#, 1.0),
        (
            r#"standfast_command_duration_seconds_count{command="get"}"#,
            1.0,
        ),
    ] {
        assert_eq!(proxy.metric(series), expected, "{series}");
    }
    assert!(!proxy.get("/metrics").1.contains("nonesuch"));
}
