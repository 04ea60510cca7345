//! Passwords that change under a running proxy, and commands that have other names.

use super::findings::{assert_all_is_well, assert_all_tell_of};
use super::{assert_says, lone_proxy};
use crate::rig::{Cluster, ProxyConfig, Redis, eventually};
use crate::voters::{finish, lost, operate, printed, sole_master, writers_on};

#[test]
fn an_app_with_the_right_password_is_served_while_the_proxys_own_is_refused() {
    for own in [None, Some("old-secret")] {
        let (mut redis, mut proxy) = lone_proxy(|config| {
            own.into_iter()
                .fold(config, |it, own| it.set("master.password", own))
        });
        assert_eq!(
            redis.call("ACL SETUSER blind on >b ~* +get +set +ping"),
            "OK"
        );
        assert_eq!(redis.call("CONFIG SET requirepass new-secret"), "OK");
        redis.login = Some("AUTH new-secret".into());

        let mut app = proxy.client();
        assert!(app.call("GET k").is_error("NOAUTH"));
        assert!(app.call("AUTH wrong").is_error("WRONGPASS"));
        assert_eq!(
            app.pipeline(&["AUTH new-secret", "SELECT 2", "SET k v"]),
            ["OK"; 3]
        );
        assert_eq!(app.pipeline(&["MULTI", "GET k", "EXEC"])[2].texts(), ["v"]);

        // This user may not ask which process it is talking to.
        let mut blind = proxy.client();
        assert_eq!(blind.call("AUTH blind b"), "OK");
        let error = format!("{:?}", blind.call("GET k"));
        assert_says(&error, "Redis refuses the proxy's own login");
        assert!(!error.contains("secret"), "{error}");

        assert_all_tell_of(&proxy, "login_refused", "cannot be used", "[[master]]");
        proxy.reload(|config| config.set("master.password", "new-secret"));
        assert_all_is_well(&proxy);
        assert_eq!(blind.call("SET k v"), "OK");
        assert!(!proxy.log().contains("secret"));
    }
}

#[test]
fn no_write_runs_that_the_proxys_refused_login_could_not_confirm() {
    let cluster = Cluster::of(2, 1)
        .adjust(|_, config| config.set("master.durability", "replicated"))
        .start();
    let mut direct = cluster.nodes[0].client();
    assert_eq!(direct.call("CONFIG SET requirepass new-secret"), "OK");

    let replies = cluster.client().pipeline(&["AUTH new-secret", "SET k v"]);

    assert_says(
        &format!("{:?}", replies[1]),
        "refuses the proxy's own login",
    );
    assert_eq!(direct.call("EXISTS k"), 0);
}

#[test]
fn a_new_password_on_the_nodes_is_reported_without_any_app() {
    let (redis, proxy) = lone_proxy(|config| config);
    assert_eq!(redis.call("CONFIG SET requirepass secret"), "OK");

    assert_all_tell_of(&proxy, "login_refused", "NOAUTH", "standfast reload");
    assert_eq!(proxy.status()["node"]["link"]["connected"], true);
}

#[test]
fn apps_are_told_why_a_proxy_that_started_with_the_wrong_password_has_no_master() {
    let redis = Redis::start(&["requirepass secret"]);
    let proxy = ProxyConfig::new(redis.address)
        .set("master.hold_timeout", "100ms")
        .start();
    eventually("it has been refused", || {
        proxy.status()["findings"].to_string().contains("NOAUTH")
    });

    let reply = proxy.client().call("AUTH secret");

    assert!(
        reply.is_error("MASTERDOWN this proxy cannot log in"),
        "{reply:?}"
    );
    assert_eq!(proxy.metric("standfast_hold{reason=\"unconfirmed\"}"), 1.0);
}

#[test]
fn masters_move_on_nodes_whose_commands_are_renamed() {
    let renamed = [
        ("config", "master.rename_commands.config"),
        ("slaveof", "master.rename_commands.SLAVEOF"),
        ("client", "master.rename_commands.CLIENT"),
        ("script", "master.rename_commands.SCRIPT"),
        ("publish", "master.rename_commands.PUBLISH"),
        ("wait", "master.rename_commands.WAIT"),
    ];
    let builder = renamed
        .into_iter()
        .fold(Cluster::of(3, 3), |builder, (usual, key)| {
            let builder = builder.redis(&format!("rename-command {usual} hidden-{usual}"));
            builder.set(key, format!("hidden-{usual}"))
        });
    let mut cluster = builder.set("master.durability", "replicated").start();
    let writers = writers_on(&cluster.proxies);
    printed(&operate(&cluster.proxies[0], &["check"]), 0);
    // An app gains nothing by going through the proxy.
    assert!(
        cluster
            .client()
            .call("CLIENT SETNAME x")
            .is_error("ERR unknown command")
    );

    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    let second = sole_master(&mut cluster);
    let file = cluster.nodes[0].directory().join("redis.conf");
    eventually("the role is saved", || {
        std::fs::read_to_string(&file)
            .unwrap()
            .contains("replicaof")
    });
    cluster.wait_until_settled(3);
    let third = cluster.fail_over();

    assert_ne!(third, second);
    let master = &cluster.nodes[third];
    assert_eq!(lost(&finish(writers, master), master), 0);
    assert!(
        cluster
            .proxies
            .iter()
            .all(|it| !it.log().contains("hidden-"))
    );
}

#[test]
fn a_wrong_new_name_is_reported_and_not_shown() {
    let redis = Redis::start(&[]);
    let proxy = ProxyConfig::new(redis.address)
        .set("master.rename_commands.INFO", "hidden-info")
        .start();

    proxy.wait_for_log("INFO has not been renamed");

    let said = [
        proxy.log(),
        proxy.get("/status").1,
        printed(&operate(&proxy, &["check"]), 1),
    ];
    assert!(!said.concat().contains("hidden-info"), "{said:?}");
}
