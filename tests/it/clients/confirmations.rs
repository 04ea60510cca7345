//! Which requests wait for replicas, and what that costs.

use super::*;
use crate::rig::ClusterBuilder;

fn replicated(nodes: usize) -> ClusterBuilder {
    Cluster::of(nodes, 1)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", "300ms")
}

#[track_caller]
pub(super) fn await_closing_marks(cluster: &Cluster, client: &mut Client) {
    await_marks(&[&cluster.nodes[0]], client);
}

/// The proxy's finding of this kind, once it has one.
#[track_caller]
fn finding(proxy: &Proxy, kind: &str, mut meanwhile: impl FnMut()) -> String {
    wait_for("the status has the finding", || {
        meanwhile();
        let status = proxy.status();
        let mut findings = status["findings"].as_array()?.iter();
        Some(findings.find(|it| it["kind"] == kind)?.to_string())
    })
}

/// Returns once the proxy waits for a replica.
#[track_caller]
fn await_in_sync(proxy: &Proxy) {
    eventually("a replica is in sync", || {
        proxy.metric("standfast_replicas_in_sync") > 0.0
    });
}

#[test]
fn a_write_is_confirmed_by_its_closing_mark_on_any_replica_and_by_nothing_less() {
    let cluster = replicated(3).start();
    let mut client = cluster.client();
    await_closing_marks(&cluster, &mut client);
    cluster.nodes[1].freeze();
    await_closing_marks(&cluster, &mut client);
    cluster.nodes[2].freeze();
    assert_lacks_replicas(&client.call("SET k v"));
}

#[test]
fn a_listener_that_is_lost_costs_no_write_and_comes_back() {
    let cluster = replicated(2).set("master.ack_timeout", "20s").start();
    let mut client = cluster.client();
    await_closing_marks(&cluster, &mut client);
    cluster.nodes[1].call("CLIENT KILL TYPE pubsub");
    assert_eq!(client.call("SET k v"), "OK");
    await_closing_marks(&cluster, &mut client);
}

#[test]
fn a_user_who_may_not_publish_gets_durability_and_no_entry_in_the_acl_log() {
    let cluster = replicated(2)
        .set("master.ack_timeout", "20s")
        .redis("user app on >secret ~* resetchannels +@all")
        .start();
    await_closing_marks(&cluster, &mut cluster.client());
    let mut client = cluster.client();
    assert_eq!(client.call("AUTH app secret"), "OK");
    for count in 1..=20 {
        assert_eq!(client.call("INCR n"), count);
        assert_eq!(cluster.nodes[1].call("GET n").text(), count.to_string());
    }
    if cluster.nodes[0].version() >= (7, 0) {
        assert!(cluster.nodes[0].call("ACL LOG").items().is_empty());
    }
    let finding = finding(&cluster.proxies[0], "marks_forbidden", || {
        drop(client.call("INCR n"))
    });
    assert!(
        finding.contains("ACL SETUSER app +publish &__standfast__:*"),
        "{finding}"
    );
}

#[test]
fn a_right_that_is_taken_away_costs_the_marks_of_one_batch_and_no_write() {
    let cluster = replicated(2)
        .set("master.ack_timeout", "20s")
        .redis("user app on >secret ~* &* +@all")
        .start();
    let mut client = cluster.client();
    assert_eq!(client.call("AUTH app secret"), "OK");
    await_closing_marks(&cluster, &mut client);
    cluster.nodes[0].call("ACL SETUSER app -publish");
    (1..=5).for_each(|count| assert_eq!(client.call("INCR n"), count));
    let refusals = cluster.nodes[0].call("ACL LOG");
    assert_eq!(refusals.items()[0].items()[1], 2);
}

/// A replica reports its offset once a second by itself, so these writes would take a minute if the
/// proxy could neither hear a mark nor make `WAIT` ask.
#[test]
fn a_proxy_that_may_either_listen_or_wait_confirms_writes_and_names_the_missing_rule() {
    for (rights, rule) in [
        (
            "resetchannels &__sentinel__:hello &__standfast__:barrier +@all -acl",
            "&__standfast__:*",
        ),
        ("allchannels +@all -wait -acl", "+acl|dryrun"),
    ] {
        let cluster = Cluster::of(2, 1)
            .set("master.username", "proxy")
            .set("master.password", "secret")
            .redis(&format!("user proxy on >secret {rights}"))
            .start();
        await_in_sync(&cluster.proxies[0]);
        let (mut client, mut replica) = (cluster.client(), cluster.nodes[1].client());
        let began = std::time::Instant::now();
        for count in 1..=60 {
            assert_eq!(client.call("INCR n"), count);
            assert_eq!(replica.call("GET n").text(), count.to_string());
        }
        assert!(began.elapsed() < Duration::from_secs(30), "{rights}");
        if cluster.nodes[0].version() >= (7, 0) {
            let finding = finding(&cluster.proxies[0], "marks_forbidden", || ());
            assert!(finding.contains(rule), "{finding}");
        }
    }
}

#[test]
fn the_status_says_how_long_writes_wait_for_a_distant_replica() {
    let (master, replica) = (Redis::start(&[]), Redis::start(&[]));
    // The replica is known by the address of a relay, so only what is heard there is delayed.
    let relay = Relay::start(replica.address);
    replica.call(&format!(
        "CONFIG SET replica-announce-port {}",
        relay.address.port()
    ));
    replica.follow(master.address);
    let proxy = ProxyConfig::new(master.address).start();
    let mut client = proxy.client();
    await_in_sync(&proxy);
    await_marks(&[&master, &replica], &mut client);
    relay.delay(Duration::from_millis(25));
    let finding = finding(&proxy, "writes_wait_long", || drop(client.call("INCR n")));
    let (_, rest) = finding.split_once("writes wait ").unwrap();
    let milliseconds: u32 = rest.split_once(" ms").unwrap().0.parse().unwrap();
    assert!(milliseconds >= 10 && finding.contains("async"), "{finding}");
}

#[test]
fn by_default_a_write_waits_out_a_frozen_replica_and_gets_no_error() {
    let cluster = Cluster::of(2, 1).set("master.ack_timeout", "1ms").start();
    let mut client = marked_client(&cluster);
    await_in_sync(&cluster.proxies[0]);
    let mut worker = cluster.client();
    worker.send("BLPOP queue 0");
    wait_for_blocked(&cluster.nodes[0], 1);
    cluster.nodes[1].freeze();
    client.send("RPUSH queue item");
    assert!(client.is_silent_for(QUIET));
    assert_eq!(cluster.client().call("EXISTS queue"), 0);
    assert_eq!(client.read(), 1);
    assert_eq!(worker.read().items()[1], "item");
}

#[test]
fn by_default_what_cannot_wait_for_a_replica_still_runs() {
    let address = crate::rig::free_address();
    let cluster = Cluster::of(2, 1)
        .set("master.replica_listen", address.to_string())
        .redis_on(1, "replica-read-only no")
        .start();
    await_in_sync(&cluster.proxies[0]);
    let mut reader = wait_for("a client reaches the replica", || {
        let mut client = Client::connect(address);
        (client.call("ROLE").items()[0] == "slave").then_some(client)
    });
    assert_eq!(reader.call("SET scratch 1"), "OK");

    // From this HELLO on, the connection is relayed byte for byte.
    let mut client = marked_client(&cluster);
    let replies = client.pipeline(&["MULTI", "HELLO 2", "INCR n", "EXEC"]);
    assert_eq!(replies[3].items()[1], 1);
    assert_eq!(client.call("INCR n"), 2);
}

#[test]
fn an_item_that_waits_for_a_replica_is_delivered_when_its_client_is_closed() {
    let cluster = Cluster::of(2, 1).set("master.down_after", "20s").start();
    await_in_sync(&cluster.proxies[0]);
    let mut worker = marked_client(&cluster);
    assert_eq!(worker.call("RPUSH queue item"), 1);
    cluster.nodes[1].freeze();
    worker.send("LPOP queue");
    eventually("the item is popped", || {
        calls(&cluster.nodes[0], "lpop") == 1
    });
    assert!(worker.is_silent_for(QUIET));
    cluster
        .client()
        .call(&format!("CLIENT KILL {}", worker.address()));
    assert_eq!(worker.read(), "item");
}

#[test]
fn a_subscriber_to_everything_gets_no_marks() {
    for subscriptions in ["dedicated", "shared"] {
        let cluster = replicated(2)
            .set("master.ack_timeout", "20s")
            .set("master.subscriptions", subscriptions)
            .start();
        let (mut listener, mut client) = (cluster.client(), cluster.client());
        listener.call("PSUBSCRIBE *");
        await_closing_marks(&cluster, &mut client);
        client.call("PUBLISH news end");
        let mut channels = std::iter::repeat_with(|| listener.read().items()[2].text().to_owned());
        let first = channels.find(|channel| channel != "__sentinel__:hello");
        assert_eq!(first.unwrap(), "news", "{subscriptions}");
    }
}

/// Returns once the proxy knows that the only replica is gone.
fn without_replicas(hold_timeout: &str) -> (Cluster, Client) {
    let mut cluster = replicated(2)
        .set("master.hold_timeout", hold_timeout)
        .start();
    let mut client = cluster.client();
    eventually("writes are confirmed", || client.call("SET k v") == "OK");
    cluster.nodes[0]
        .client()
        .pipeline(&["RPUSH queue item", "XADD stream 1-1 f v"]);
    cluster.nodes[1].kill();
    eventually("writes are held", || {
        let mut prober = cluster.client();
        prober.send("SET probe 1");
        let is_held = || cluster.proxies[0].metric("standfast_held_requests") > 0.0;
        prober.is_silent_for(QUIET) && is_held()
    });
    (cluster, client)
}

#[test]
fn without_replicas_writes_and_pops_are_refused_before_they_run_and_all_else_is_answered() {
    let (cluster, mut client) = without_replicas("1s");
    let writes = ["DEL k", "LPOP queue", "EVAL \"redis.call('del', 'k')\" 0"];
    for reply in client.pipeline(&writes) {
        assert_error(&reply, "MASTERDOWN too few replicas");
    }
    assert_error(
        &client.pipeline(&["MULTI", "DEL k", "EXEC"])[2],
        "EXECABORT",
    );
    assert_eq!(client.call("BLPOP queue 0.1"), Reply::Null);
    assert_eq!(cluster.nodes[0].call("EXISTS k queue"), 2);

    let mut direct = cluster.nodes[0].client();
    for command in [
        "GET k",
        "XREAD BLOCK 100 STREAMS stream 0",
        "XREAD BLOCK 10 STREAMS stream 1-1",
        "MODULE LIST",
        "CONFIG SET slowlog-max-len 100",
        "GTE k",
    ] {
        assert_eq!(client.call(command), direct.call(command), "{command}");
    }
    assert!(!client.call("MEMORY STATS").items().is_empty());
}

#[test]
fn a_held_write_runs_when_a_replica_is_back() {
    let (mut cluster, mut client) = without_replicas("60s");
    cluster.proxies[0].reload(|config| config.set("master.ack_timeout", "20s"));
    client.send("INCR n");
    assert!(client.is_silent_for(QUIET));
    cluster.nodes[1].restart();
    assert_eq!(client.read(), 1);
}

#[test]
fn a_popped_item_that_no_replica_confirms_is_delivered() {
    let cluster = replicated(2).start();
    let (mut worker, master) = (cluster.client(), &cluster.nodes[0]);
    worker.send("BLPOP queue 0");
    eventually("it is blocked", || {
        master.info("blocked_clients").as_deref() == Some("1")
    });
    cluster.nodes[1].freeze();
    master.call("RPUSH queue item");
    assert_eq!(worker.read().items()[1], "item");
}
