//! Redis judges every client's credentials, and the proxy's own are never lent.

use super::*;
use crate::rig::encode;

fn protected() -> Cluster {
    Cluster::of(1, 1)
        .redis("requirepass root")
        .redis("user app on >old ~app:* +@all")
        .set("master.password", "root")
        .start()
}

fn logged_in(cluster: &Cluster, credentials: &str) -> Client {
    let mut client = cluster.client();
    assert_eq!(client.call(&format!("AUTH {credentials}")), "OK");
    client
}

#[test]
fn a_client_without_a_password_gets_nothing_on_any_kind_of_connection() {
    for mode in ["shared", "dedicated"] {
        let builder = Cluster::of(1, 1)
            .redis("requirepass root")
            .set("master.password", "root");
        let cluster = builder.set("master.connections", mode).start();
        assert_eq!(logged_in(&cluster, "root").call("SET k v"), "OK");
        let mut stranger = cluster.client();
        for command in [
            "GET k",
            "MULTI",
            "BLPOP l 1",
            "SUBSCRIBE c",
            "SELECT 1",
            "HELLO 3",
            "WAIT 0 0",
            "SCRIPT KILL",
        ] {
            assert_error(&stranger.call(command), "NOAUTH");
        }
        assert_error(&stranger.call("AUTH wrong"), "WRONGPASS");
        assert_eq!(stranger.pipeline(&["AUTH root", "GET k"])[1], "v");
        assert_error(&stranger.pipeline(&["RESET", "GET k"])[1], "NOAUTH");
    }
}

#[test]
fn each_user_keeps_its_own_permissions() {
    let cluster = protected();
    let (mut root, mut app) = (logged_in(&cluster, "root"), logged_in(&cluster, "app old"));
    assert_eq!(
        root.pipeline(&["MULTI", "SET secret 1", "EXEC"])[2].texts(),
        ["OK"]
    );
    assert_error(&app.call("GET secret"), "NOPERM");
    assert_error(&app.call("BLPOP secret 1"), "NOPERM");
    assert_eq!(
        app.pipeline(&["SET app:k 1", "WAIT 0 0", "ACL WHOAMI"])[2],
        "app"
    );
}

#[test]
fn a_client_keeps_its_database_as_a_user_who_may_not_select() {
    for (cluster, login) in [
        (Cluster::of(1, 1).start(), "PING"),
        (protected(), "AUTH root"),
    ] {
        let mut client = cluster.client();
        let user = "ACL SETUSER narrow on >p ~* +get";
        client.pipeline(&[login, user, "SELECT 3", "SET k v", "HELLO 3"]);
        assert_eq!(client.pipeline(&["AUTH narrow p", "GET k"]), ["OK", "v"]);
        assert_error(&client.call("SET k w"), "NOPERM");
        assert_error(&client.call("SELECT 0"), "NOPERM");
        assert_eq!(client.call("GET k"), "v");
    }
}

#[test]
fn a_lease_whose_user_may_have_changed_is_not_passed_on() {
    let cluster = protected();
    let mut sly = logged_in(&cluster, "app old");
    sly.pipeline(&[
        "WATCH app:k",
        "HELLO 2 AUTH default root SETNAME 'bad name'",
        "UNWATCH",
    ]);
    drop(sly);
    let replies = logged_in(&cluster, "app old").pipeline(&["MULTI", "ACL WHOAMI", "EXEC"]);
    assert_eq!(replies[2].texts(), ["app"]);
}

#[test]
fn an_old_password_opens_nothing_new() {
    let cluster = protected();
    let mut veteran = logged_in(&cluster, "app old");
    veteran.call("PING");
    cluster.nodes[0].call("ACL SETUSER app resetpass >new");
    let replies = cluster.client().pipeline(&["AUTH app old", "GET app:k"]);
    assert_error(&replies[0], "WRONGPASS");
    assert_error(&replies[1], "NOAUTH");
    assert_eq!(veteran.pipeline(&["AUTH app new", "PING"])[1], "PONG");
}

#[test]
fn a_password_set_later_keeps_newcomers_off_the_open_connection() {
    let prepared = Cluster::of(1, 1).set("master.username", "default");
    let cluster = prepared.set("master.password", "late").start();
    let mut veteran = cluster.client();
    assert_eq!(veteran.call("CONFIG SET requirepass late"), "OK");
    for reply in cluster
        .client()
        .pipeline(&["HELLO 3 SETNAME auth", "GET k"])
    {
        assert_error(&reply, "NOAUTH");
    }
}

#[test]
fn a_deleted_users_clients_are_closed() {
    let cluster = protected();
    let [mut silent, mut busy, mut blocked] = [(); 3].map(|()| logged_in(&cluster, "app old"));
    let mut root = logged_in(&cluster, "root");
    busy.call("GET app:k");
    blocked.send("BLPOP app:l 0");
    wait_for_blocked(&cluster.nodes[0], 1);
    assert_eq!(root.call("ACL DELUSER app"), 1);
    assert!(blocked.is_closed() && busy.is_closed() && silent.is_closed());
    assert_eq!(root.call("PING"), "PONG");
}

#[test]
fn a_user_missing_on_the_new_master_does_not_become_another() {
    let mut cluster = Cluster::of(2, 1)
        .redis_on(0, "user app on >secret ~* +@all")
        .start();
    let mut client = logged_in(&cluster, "app secret");
    assert_eq!(client.call("ACL WHOAMI"), "app");
    cluster.fail_over();
    assert!(client.try_call("ACL WHOAMI").is_err());
}

#[test]
fn a_stranger_cannot_make_the_proxy_buffer_a_large_request() {
    let cluster = protected();
    let mut stranger = cluster.client();
    stranger.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\n");
    assert_error(
        &stranger.read(),
        "ERR Protocol error: unauthenticated bulk length",
    );
    assert!(stranger.is_closed());

    let mut member = cluster.client();
    member.send_raw(
        &[
            encode(&["AUTH", "root"]),
            encode(&["SET", "k", &"v".repeat(100_000)]),
        ]
        .concat(),
    );
    assert_eq!([member.read(), member.read()], ["OK", "OK"]);
}
