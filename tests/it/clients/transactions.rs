//! A transaction commits whole and once, or not at all.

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
