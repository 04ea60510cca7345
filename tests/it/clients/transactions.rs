//! A transaction commits whole and once, or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::messages::switch_over;
use super::*;

#[test]
fn an_open_transaction_moves_whole() {
    across_each_disruption(|cluster, disrupt| {
        let mut client = cluster.client();
        client.pipeline(&["SELECT 2", "MULTI", "INCR a", "SELECT 3", "INCR b"]);
        disrupt(cluster);
        assert_eq!(client.call("INCR b"), "QUEUED");
        assert_eq!(client.call("EXEC").texts(), ["1", "OK", "1", "2"]);
        assert_eq!(client.call("GET b"), "2");
    });
}

#[test]
fn a_watched_transaction_answers_null_and_can_be_retried() {
    across_each_disruption(|cluster, disrupt| {
        let mut client = cluster.client();
        client.pipeline(&["WATCH a", "MULTI", "INCR a"]);
        disrupt(cluster);
        assert_eq!(client.pipeline(&["INCR b", "EXEC"])[1], Reply::Null);
        assert_eq!(
            client.pipeline(&["WATCH a", "MULTI", "INCR a", "EXEC"])[3].texts(),
            ["1"]
        );
    });
}

fn wait_for_watchers(cluster: &Cluster, workers: i64) {
    let master = &cluster.nodes[cluster.master_index()];
    eventually("the workers await notice of a switchover", || {
        master.call("PUBSUB NUMSUB __standfast__:watchers").items()[1] == workers
    });
}

/// arq enqueues its jobs like this, and takes a null for a duplicate.
#[test]
fn a_switchover_breaks_no_short_watch_on_any_proxy() {
    let mut cluster = Cluster::of(2, 2)
        .observers(1)
        .adjust(|_, config| config.set("workers", 1))
        .start();
    let clients = Vec::from_iter(cluster.proxies.iter().map(|proxy| proxy.client()));
    let is_over = Arc::new(AtomicBool::new(false));
    let start = |(key, mut client): (usize, Client)| {
        let is_over = Arc::clone(&is_over);
        std::thread::spawn(move || {
            for count in (1..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                client.call(&format!("WATCH {key}"));
                client.call(&format!("EXISTS {key}"));
                let replies = client.pipeline(&["MULTI", &format!("INCR {key}"), "EXEC"]);
                assert_eq!(replies[2].items(), [count]);
            }
        })
    };
    let apps = Vec::from_iter(clients.into_iter().enumerate().map(start));
    for _ in 0..3 {
        wait_for_watchers(&cluster, 3);
        switch_over(&mut cluster);
    }
    wait_for_watchers(&cluster, 3);
    is_over.store(true, Ordering::Relaxed);
    apps.into_iter().for_each(|app| app.join().unwrap());
}

#[test]
fn a_watch_that_is_left_in_force_does_not_keep_the_master_from_moving() {
    let mut cluster = Cluster::of(2, 1).start();
    let mut client = cluster.client();
    client.call("WATCH a");
    wait_for_watchers(&cluster, 1);
    switch_over(&mut cluster);
    assert_eq!(
        client.pipeline(&["MULTI", "INCR a", "EXEC"])[2],
        Reply::Null
    );
}

#[test]
fn a_watch_lost_before_multi_still_fails_the_transaction() {
    across_each_disruption(|cluster, disrupt| {
        let mut client = cluster.client();
        client.call("WATCH a");
        disrupt(cluster);
        assert_eq!(
            client.pipeline(&["GET a", "WATCH b", "MULTI", "INCR a", "EXEC"])[4],
            Reply::Null
        );
        assert_eq!(client.call("EXISTS a"), 0);
    });
}

#[test]
fn a_transaction_that_was_already_refused_stays_aborted() {
    across_each_disruption(|cluster, disrupt| {
        let mut client = cluster.client();
        assert_error(
            &client.pipeline(&["MULTI", "INCR a", "INCR"])[2],
            "ERR wrong number",
        );
        disrupt(cluster);
        assert_error(&client.pipeline(&["INCR a", "EXEC"])[1], "EXECABORT");
        assert_eq!(client.call("EXISTS a"), 0);
    });
}

#[test]
fn watch_sees_a_write_on_the_shared_connection() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.call("WATCH k");
    cluster.client().call("SET k changed");
    assert_eq!(
        client.pipeline(&["MULTI", "SET k mine", "EXEC"])[2],
        Reply::Null
    );
}

#[test]
fn queued_commands_do_not_run_where_multi_is_refused() {
    let builder = Cluster::of(2, 1).redis_on(0, "user app on >secret ~* +@all");
    let mut cluster = builder
        .redis_on(1, "user app on >secret ~* +@all -multi")
        .start();
    let mut client = cluster.client();
    client.pipeline(&["AUTH app secret", "MULTI", "INCR n"]);
    cluster.fail_over();
    assert!(client.is_closed());
    assert_eq!(cluster.nodes[1].call("EXISTS n"), 0);
}
