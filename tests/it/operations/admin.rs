//! The admin port and its status page.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use super::{assert_says, lone_proxy};
use crate::rig::{Cluster, PATIENCE, Process, ProxyConfig, Redis, Writer};
use crate::rig::{eventually, free_address, get, programs, server_binary, wait_for};

#[test]
fn readiness_waits_for_a_master_and_outlasts_a_short_hold() {
    let address = free_address();
    let mut proxy = ProxyConfig::new(address).start();
    assert_eq!(proxy.get("/readyz").0, 503);
    let mut redis = Redis::start_at(server_binary(), address, &[]);
    eventually("the proxy is ready", || proxy.get("/readyz").0 == 200);

    redis.kill();
    eventually("requests are held", || proxy.serving().is_none());
    assert_eq!(proxy.get("/readyz").0, 200);

    proxy.reload(|config| config.set("master.hold_timeout", "50ms"));
    redis.restart();
    eventually("the master is back", || proxy.serving().is_some());
    redis.kill();
    eventually("a long hold is unready", || proxy.get("/readyz").0 == 503);
    assert_eq!(proxy.get("/healthz").0, 200);
}

fn status_line(admin: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(admin).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

#[test]
fn the_port_is_read_only_and_bounded() {
    let (_redis, proxy) = lone_proxy(|config| config);
    let admin = proxy.config.admin;
    assert_eq!(
        status_line(admin, "POST /status HTTP/1.1\r\n\r\n"),
        "HTTP/1.1 405"
    );
    let huge = format!("GET / HTTP/1.1\r\nCookie: {}\r\n", "x".repeat(40_000));
    assert_eq!(status_line(admin, &huge), "HTTP/1.1 431");

    let _silent: Vec<_> = (0..140)
        .map(|_| TcpStream::connect(admin).unwrap())
        .collect();
    assert_eq!(proxy.client().call("PING"), "PONG");
    let (_, scrape) = wait_for("silent connections time out", || get(admin, "/metrics"));
    let mut lines = scrape.lines();
    let refused =
        lines.find_map(|line| line.strip_prefix("standfast_admin_connections_refused_total "));
    assert_ne!(refused.unwrap(), "0");
}

#[test]
fn a_name_stays_text_on_the_page_and_in_labels() {
    let (_redis, proxy) = lone_proxy(|config| config.set("master.name", "<b>\"x\\"));
    let (_, page) = proxy.get("/");
    assert_says(&page, "<h2>&lt;b&gt;&quot;x\\</h2>");
    assert!(!page.contains("<b>"));
    assert_says(&proxy.get("/metrics").1, r#"master="<b>\"x\\""#);
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn the_page_follows_real_faults_in_a_browser() {
    let mut cluster = Cluster::of(3, 3).start();
    let healthy = Redis::start(&[]);
    let (listen, node) = (free_address(), healthy.address);
    let other = format!(
        "[[master]]\nname = 'other'\nlisten = '{listen}'\nnodes = ['{node}']\nquorum = 1\n"
    );
    let mut hopeless = Cluster::of(2, 1)
        .adjust(move |_, config| config.append(&other))
        .redis("replica-priority 0")
        .set("master.failover_timeout", "200ms")
        .start();
    hopeless.nodes[0].kill();
    let _writer = Writer::start(cluster.client());
    let mut command = programs::node("status_page");
    for proxy in [&cluster.proxies[0], &hopeless.proxies[0]] {
        command.arg(format!("http://{}/", proxy.config.admin));
    }
    let mut browser = Process::spawn("the browser", command);
    // Returns the rest of that line.
    let mut sees = |what: &str| {
        wait_for(&format!("the page shows {what}"), || {
            assert!(browser.is_running(), "the browser failed");
            let log = browser.log();
            Some(
                log.split_once(&format!("saw {what}"))?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        })
    };
    sees("a healthy master");

    assert_eq!(cluster.nodes[2].call("CLIENT PAUSE 60000 WRITE"), "OK");
    sees("a lag");
    assert_eq!(cluster.nodes[2].call("CLIENT UNPAUSE"), "OK");

    // Without a majority, the failover stays where the browser can see it.
    cluster.proxies[1..].iter().for_each(|proxy| proxy.freeze());
    sees("a remedy");
    cluster.nodes[0].kill();
    eventually("the loss is known", || {
        cluster.proxies[0].status()["node"]["link"]["connected"] == false
    });
    let killed_at = Instant::now();
    sees("held requests");
    let outage_min = killed_at.elapsed().as_millis();
    cluster.proxies[1..].iter().for_each(|proxy| proxy.thaw());
    let new = cluster.wait_for_new_master(0);
    assert_eq!(sees("a switch to "), cluster.nodes[new].address.to_string());
    assert!(sees("a wait of ").parse::<u128>().unwrap() >= outage_min);

    cluster.proxies[0].kill();
    assert!(browser.wait_for_exit().success());
}
