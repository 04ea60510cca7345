//! With `durability = "replicated"`, which requests wait for replicas, and what that costs.

use super::*;
use crate::rig::ClusterBuilder;

fn replicated(nodes: usize) -> ClusterBuilder {
    Cluster::of(nodes, 1)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", "300ms")
}

fn count_rounds(master: &Redis) -> String {
    let statistics = master.call("INFO commandstats");
    let line = statistics.text().lines().find(|it| it.contains("_wait:"));
    line.unwrap_or_default().to_owned()
}

#[track_caller]
pub(super) fn await_closing_marks(cluster: &Cluster, client: &mut Client) {
    eventually("a run of writes needs no round", || {
        let before = count_rounds(&cluster.nodes[0]);
        (0..20).all(|_| client.call("SET k v") == "OK") && count_rounds(&cluster.nodes[0]) == before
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
    cluster.proxies[0].wait_for_log("&__standfast__:*");
}

#[test]
fn a_right_that_is_taken_away_costs_one_refused_mark_and_no_write() {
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
    assert_eq!(refusals.items()[0].items()[1], 1);
}

#[test]
fn a_proxy_that_may_not_listen_for_marks_confirms_writes_by_rounds() {
    let rights = "resetchannels &__sentinel__:hello &__standfast__:barrier +@all";
    let cluster = replicated(2)
        .set("master.ack_timeout", "20s")
        .set("master.username", "proxy")
        .set("master.password", "secret")
        .redis(&format!("user proxy on >secret {rights}"))
        .start();
    let mut client = cluster.client();
    assert_eq!(client.call("INCR n"), 1);
    cluster.proxies[0].wait_for_log("&__standfast__:*");
    assert_eq!(client.call("INCR n"), 2);
    assert_eq!(cluster.nodes[1].call("GET n").text(), "2");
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
