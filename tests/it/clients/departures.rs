//! The proxy closes its clients without losing an item, and without waiting for one that idles.

use rustix::process::Signal;

use super::*;
use crate::rig::{encode, free_address};

/// A stop that waits for any of these limits outlasts the tests' patience.
fn patient(config: ProxyConfig) -> ProxyConfig {
    config
        .set("shutdown_timeout", "120s")
        .set("master.down_after", "120s")
        .set("master.hold_timeout", "120s")
}

fn start(lines: &[&str]) -> (Redis, Proxy) {
    let node = Redis::start(lines);
    let proxy = patient(ProxyConfig::new(node.address)).start();
    (node, proxy)
}

/// Each command that takes an item, with one that gives it one.
fn pops(node: &Redis) -> Vec<(&'static str, &'static str)> {
    node.call("XGROUP CREATE e g $ MKSTREAM");
    let mut pops = vec![
        ("BLPOP a 0", "RPUSH a item"),
        ("BRPOPLPUSH b done 0", "RPUSH b item"),
        ("BLMOVE c done LEFT LEFT 100", "RPUSH c item"),
        ("BZPOPMIN d 100", "ZADD d 1 item"),
        (
            "XREADGROUP GROUP g c BLOCK 0 NOACK STREAMS e >",
            "XADD e * f item",
        ),
    ];
    if node.version() >= (7, 0) {
        pops.extend([
            ("BLMPOP 0 1 f LEFT", "RPUSH f item"),
            ("BZMPOP 0 1 g MIN", "ZADD g 1 item"),
        ]);
    }
    pops
}

/// Has Redis find the pushes first, and then whatever the proxy has done about `dismiss`, in one
/// turn of its loop. Every worker must get its item before it is closed.
fn race_pops_against(node: &Redis, connect: impl Fn() -> Client, dismiss: impl FnOnce()) {
    let (pops, mut producer) = (pops(node), node.client());
    let mut workers: Vec<_> = pops.iter().map(|_| connect()).collect();
    for (worker, (pop, _)) in workers.iter_mut().zip(&pops) {
        worker.send(pop);
    }
    let mut idle = connect();
    idle.call("PING");
    producer.call("PING");
    wait_for_blocked(node, pops.len() as u64);

    node.freeze();
    send_all(&mut producer, &Vec::from_iter(pops.iter().map(|it| it.1)));
    dismiss();
    assert!(idle.is_closed());
    node.thaw();
    for (worker, (pop, _)) in workers.iter_mut().zip(pops) {
        let reply = format!("{:?}", worker.try_read());
        assert!(reply.contains("item"), "{pop} got {reply}");
        assert!(worker.is_closed());
    }
}

fn stop(proxy: &mut Proxy) {
    proxy.signal(Signal::TERM);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn an_item_that_is_popped_during_a_shutdown_is_delivered() {
    let (node, mut proxy) = start(&[]);
    race_pops_against(&node, || proxy.client(), || proxy.signal(Signal::TERM));
    assert!(proxy.wait_for_exit().success());
}

/// Adds `node` as a second master. Returns its port, and the configuration without it.
fn add_master(proxy: &mut Proxy, node: &Redis) -> (std::net::SocketAddr, ProxyConfig) {
    let (original, port) = (proxy.config.clone(), free_address());
    let table = format!(
        "[[master]]\nname = 'second'\nlisten = '{port}'\nnodes = ['{}']\nquorum = 1\n\
         down_after = '120s'\nhold_timeout = '120s'",
        node.address
    );
    proxy.reload(|config| config.append(&table));
    (port, original)
}

#[test]
fn an_item_that_is_popped_while_a_reload_removes_its_master_is_delivered() {
    let ((_first, mut proxy), second) = (start(&[]), Redis::start(&[]));
    let (port, original) = add_master(&mut proxy, &second);
    race_pops_against(
        &second,
        || Client::connect(port),
        || proxy.reload(|_| original),
    );
}

#[test]
fn a_reload_that_removes_a_master_cancels_its_pops() {
    let ((_first, mut proxy), second) = (start(&[]), Redis::start(&[]));
    let (port, original) = add_master(&mut proxy, &second);
    let mut worker = Client::connect(port);
    worker.send("BLPOP jobs 0");
    wait_for_blocked(&second, 1);
    proxy.reload(|_| original);
    assert!(worker.is_closed());
    assert_eq!(calls(&second, "client|unblock"), 1);
}

#[test]
fn a_reload_that_removes_a_master_finishes_the_requests_in_flight() {
    let ((_first, mut proxy), second) = (start(&[]), Redis::start(&[]));
    let (port, original) = add_master(&mut proxy, &second);
    let mut writer = Client::connect(port);
    writer.call("PING");
    second.call("CLIENT PAUSE 100000 WRITE");
    writer.send("INCR n");
    eventually("the write is paused", || {
        second.call("CLIENT LIST").text().contains("cmd=incr")
    });
    proxy.reload(|_| original);
    proxy.wait_for_log("-monitor");
    second.call("CLIENT UNPAUSE");
    assert_eq!(writer.read(), 1);
}

#[test]
fn a_shutdown_cancels_each_pop_and_runs_nothing_behind_it() {
    let (node, mut proxy) = start(&[]);
    let pops = pops(&node);
    let mut workers: Vec<_> = pops.iter().map(|_| proxy.client()).collect();
    for (worker, (pop, _)) in workers.iter_mut().zip(&pops) {
        send_all(worker, &[pop, "SET behind 1"]);
    }
    wait_for_blocked(&node, pops.len() as u64);
    stop(&mut proxy);
    assert!(workers.iter_mut().all(Client::is_closed));
    let cancelled = node.info("errorstat_UNBLOCKED");
    assert_eq!(cancelled, Some(format!("count={}", pops.len())));
    assert_eq!(node.call("EXISTS behind"), 0);
}

#[test]
fn a_pop_is_cancelled_under_its_own_login_if_the_proxy_may_not() {
    let node = Redis::start(&["user proxy on >secret &* +@all -client|unblock"]);
    let mut proxy = patient(ProxyConfig::new(node.address))
        .set("master.username", "proxy")
        .set("master.password", "secret")
        .start();
    let mut worker = proxy.client();
    worker.send("BLPOP jobs 0");
    wait_for_blocked(&node, 1);
    stop(&mut proxy);
    assert_eq!(node.info("errorstat_UNBLOCKED").unwrap(), "count=1");
}

#[test]
fn a_pop_that_nobody_may_cancel_does_not_hold_up_a_shutdown() {
    let (node, mut proxy) = start(&["user default on nopass ~* &* +@all -client|unblock"]);
    let mut worker = proxy.client();
    worker.send("BLPOP jobs 0");
    wait_for_blocked(&node, 1);
    stop(&mut proxy);
    assert!(worker.is_closed());
}

#[test]
fn a_pop_that_a_pause_holds_back_is_cancelled_or_served() {
    let (node, mut proxy) = start(&[]);
    let mut worker = proxy.client();
    worker.call("RPUSH jobs item");
    node.call("CLIENT PAUSE 100000 WRITE");
    worker.send("BLPOP jobs 0");
    eventually("the pop is paused", || {
        node.call("CLIENT LIST").text().contains("cmd=blpop")
    });
    proxy.signal(Signal::TERM);
    // Newer servers do not unblock a paused client, so the proxy asks again.
    eventually("the pop is closed, or cannot be cancelled", || {
        !node.call("CLIENT LIST").text().contains("cmd=blpop") || calls(&node, "client|unblock") > 1
    });
    node.call("CLIENT UNPAUSE");
    assert!(proxy.wait_for_exit().success());
    let delivered = i64::from(!worker.is_closed());
    assert_eq!(node.call("LLEN jobs").integer() + delivered, 1);
}

#[test]
fn a_killed_client_gets_the_item_that_it_had_popped() {
    let setup = Relayed::start(|config| config);
    let mut worker = setup.client();
    worker.send("BLPOP jobs 0");
    wait_for_blocked(&setup.node, 1);
    setup.relay.pause();
    setup.node.call("RPUSH jobs item");
    let kill = format!("STANDFAST KILL {}", worker.address());
    setup.proxy.sentinel_client().call(&kill);
    setup.relay.heal();
    assert_eq!(worker.read().texts(), ["jobs", "item"]);
    assert!(worker.is_closed());
}

#[test]
fn a_killed_client_has_its_pop_cancelled() {
    let (node, proxy) = start(&[]);
    let mut worker = proxy.client();
    worker.send("BLPOP jobs 0");
    wait_for_blocked(&node, 1);
    let kill = format!("CLIENT KILL ADDR {}", worker.address());
    assert_eq!(proxy.client().call(&kill), 1);
    assert!(worker.is_closed());
    wait_for_blocked(&node, 0);
    let closed = proxy.metric(r#"standfast_clients_closed_total{reason="killed"}"#);
    assert_eq!(closed, 1.0);
}

#[test]
fn no_idle_client_holds_up_a_shutdown() {
    let (node, mut proxy) = start(&[]);
    let mut clients = [(); 6].map(|()| proxy.client());
    let [watching, queuing, halfway, waiting, following, deaf] = &mut clients;
    watching.call("WATCH k");
    queuing.pipeline(&["MULTI", "SET k v"]);
    halfway.send_raw(b"PING\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n");
    halfway.read();
    waiting.send("WAIT 1 0");
    following.send("XREAD BLOCK 0 STREAMS s $");
    wait_for_blocked(&node, 2);
    deaf.call("SUBSCRIBE news");
    let mut publisher = node.client();
    for _ in 0..20 {
        publisher.send_raw(&encode(&["PUBLISH", "news", &"m".repeat(1 << 20)]));
        assert_eq!(publisher.read(), 1);
    }
    stop(&mut proxy);
    assert_eq!(node.call("EXISTS k"), 0);
}
