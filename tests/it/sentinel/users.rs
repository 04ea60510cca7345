//! The passwords and `user` lines of a `sentinel.conf` admit whom they admit to a real Sentinel.

use std::net::SocketAddr;

use super::installation::Installation;
use crate::rig::{Client, Cluster, MASTER, Reply, eventually, free_address};
use crate::voters::printed;

/// The SHA-256 of `new`.
const NEW: &str = "11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437";

const LOGINS: &[&str] = &[
    "HELLO 2",
    "AUTH old",
    "AUTH new",
    "AUTH default old",
    "AUTH default new",
    "AUTH default ''",
    "AUTH app new",
    "AUTH APP new",
    "HELLO 3 AUTH default old",
    "HELLO 3 AUTH app new",
];

/// Every command that both serve, with arguments that change nothing.
const COMMANDS: &[&str] = &[
    "ACL USERS",
    "ACL WHOAMI",
    "CLIENT GETNAME",
    "CLIENT HELP",
    "CLIENT ID",
    "CLIENT INFO",
    "CLIENT KILL ID 1000000",
    "CLIENT LIST",
    "CLIENT NO-EVICT off",
    "CLIENT SETNAME a",
    "COMMAND",
    "COMMAND COUNT",
    "COMMAND DOCS ping",
    "COMMAND INFO ping",
    "COMMAND LIST",
    "HELLO",
    "INFO",
    "INFO Sentinel",
    "PING",
    "PSUBSCRIBE *",
    "PSUBSCRIBE +s*",
    "PSUBSCRIBE +sd*",
    "PUBLISH __sentinel__:hello x",
    "PUNSUBSCRIBE *",
    "ROLE",
    "SENTINEL CKQUORUM none",
    "SENTINEL CONFIG GET none",
    "SENTINEL DEBUG",
    "SENTINEL FAILOVER none",
    "SENTINEL FLUSHCONFIG",
    "SENTINEL GET-MASTER-ADDR-BY-NAME none",
    "SENTINEL HELP",
    "SENTINEL INFO-CACHE none",
    "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 1 0 *",
    "SENTINEL MASTER none",
    "SENTINEL MASTERS",
    "SENTINEL MONITOR none 127.0.0.1 1 0",
    "SENTINEL MYID",
    "SENTINEL PENDING-SCRIPTS",
    "SENTINEL REMOVE none",
    "SENTINEL REPLICAS none",
    "SENTINEL RESET none",
    "SENTINEL SENTINELS none",
    "SENTINEL SET none quorum 1",
    "SENTINEL SIMULATE-FAILURE help",
    "SENTINEL SLAVES none",
    "SHUTDOWN nonsense",
    "SUBSCRIBE +switch-master",
    "SUBSCRIBE +switch-master -sdown",
    "SUBSCRIBE +Switch-master",
    "UNSUBSCRIBE -sdown",
];

/// The wording of a refusal differs between versions of Redis.
fn verdict(reply: &Reply) -> &'static str {
    let Reply::Error(error) = reply else {
        return "allowed";
    };
    let refusals = [
        "NOAUTH",
        "WRONGPASS",
        "without any password",
        "channel",
        "NOPERM",
    ];
    let refusal = refusals.into_iter().find(|it| error.contains(it));
    refusal.unwrap_or("allowed")
}

fn try_logins(port: SocketAddr) -> Vec<String> {
    let try_login = |login: &&str| {
        let replies = Client::connect(port).pipeline(&[login, "ACL WHOAMI", "ACL USERS"]);
        format!("{login}: {} {:?}", verdict(&replies[0]), &replies[1..])
    };
    LOGINS.iter().map(try_login).collect()
}

fn try_commands(port: SocketAddr) -> Vec<String> {
    let try_command = |command: &&str| {
        let mut client = Client::connect(port);
        assert_eq!(client.call("AUTH app new"), "OK");
        format!("{command}: {}", verdict(&client.call(command)))
    };
    COMMANDS.iter().map(try_command).collect()
}

#[test]
fn the_same_passwords_log_in_as_to_a_real_sentinel() {
    for lines in [
        "",
        "requirepass old",
        "requirepass old\nrequirepass new",
        "requirepass old\nrequirepass \"\"",
        "requirepass old\nuser default on #NEW +@all",
        "user default on #NEW +@all\nrequirepass old",
        "requirepass old\nuser default on nopass +@all",
        "requirepass old\nsentinel sentinel-pass new",
        "requirepass old\nuser app on >new +@all",
        "sentinel sentinel-pass new",
        "user default on >new +@all",
        "user default on #NEW +@all",
        "user default ON >old #NEW +@all",
        "user default on >old >new !NEW +@all",
        "user default on #NEW >old <new +@all",
        "user default on nopass >new +@all",
        "user default on >new nopass +@all",
        "user default on >old resetpass >new +@all",
        "user default on >old +@all reset on >new +@all",
        "user default on > +@all",
        "user app on >new off +@all",
        "requirepass old\nuser default >old +@all\nuser app on #NEW +@all",
        "user default off nopass +@all\nuser app on nopass +@all",
        "user default on +@all\nuser app on >new +@all",
    ] {
        Installation::with(&lines.replace("NEW", NEW)).compare(try_logins);
    }
}

#[test]
fn the_same_commands_are_allowed_as_by_a_real_sentinel() {
    for rules in [
        "",
        "+@all",
        "allcommands allchannels -sentinel|set -CLIENT",
        "&* +@all -@dangerous +sentinel|masters",
        "&* +@admin",
        "&* +@dangerous -@fast",
        "&* +@slow -@connection",
        "&* +@connection +@pubsub +@read",
        "&* +@fast +sentinel -sentinel|failover +command|count",
        "&* +sentinel|set -sentinel +info|sentinel +client +acl|whoami",
        "&* +info|sentinel -@slow +@all nocommands +ping",
        "+@pubsub &+s* &__sentinel__:hello",
        "+@pubsub &* resetchannels &-sdown",
        "+ping (+subscribe &+switch-master) \"(+subscribe +role &-sdown)\" ( +publish )",
        "(+@all) clearselectors +role",
        "+@all\nacl-pubsub-default allchannels",
        "(+@pubsub)\nacl-pubsub-default allchannels",
    ] {
        Installation::with(&format!("user app on >new {rules}")).compare(try_commands);
    }
}

#[test]
fn a_limited_default_user_cannot_change_a_master() {
    let installation = Installation::with(
        "requirepass old\n\
         user default on >old -@all +ping +sentinel|masters +sentinel|get-master-addr-by-name",
    );
    let _voter = installation.start_standfast();
    let mut client = Client::connect(installation.port);
    assert_eq!(client.call("AUTH old"), "OK");

    let refusal = "NOPERM User default has no permissions to run the 'sentinel|set' command";
    let reply = client.call(&format!("SENTINEL SET {MASTER} quorum 1"));
    assert_eq!(reply, Reply::Error(refusal.into()));
    let masters = client.call("SENTINEL MASTERS");
    assert_eq!(masters.items()[0].record()["quorum"], "2");
}

#[test]
fn standfasts_own_commands_take_the_rights_to_sentinels_like_them() {
    let installation = Installation::with(
        "user reader on nopass +@all -sentinel|reset\n\
         user blind on nopass &* +@all -sentinel|sentinels",
    );
    let _voter = installation.start_standfast();
    for (command, reader, blind) in [
        ("STANDFAST STATUS", "allowed", "NOPERM"),
        ("STANDFAST EVENTS", "allowed", "NOPERM"),
        ("STANDFAST FORGET none", "NOPERM", "allowed"),
        ("SUBSCRIBE __standfast__:events", "allowed", "channel"),
        (
            "SUBSCRIBE __standfast__:events +sdown",
            "channel",
            "channel",
        ),
    ] {
        let verdicts = ["AUTH reader x", "AUTH blind x"].map(|login| {
            verdict(&Client::connect(installation.port).pipeline(&[login, command])[1])
        });
        assert_eq!(verdicts, [reader, blind], "{command}");
    }
}

#[test]
fn a_reload_changes_rights_at_once_and_closes_only_the_clients_of_a_removed_user() {
    let installation = Installation::with("user app on >old +@all\nuser gone on >old +@all");
    let voter = installation.start_standfast();
    let [mut app, mut gone, mut operator] = ["app", "gone", "default"].map(|user| {
        let mut client = Client::connect(installation.port);
        assert_eq!(client.call(&format!("AUTH {user} old")), "OK");
        client
    });

    installation.configure(free_address(), "user app on >new +ping");
    voter.signal(rustix::process::Signal::HUP);
    voter.wait_for_log("configuration reloaded");
    assert_eq!(app.call("PING"), "PONG");
    assert!(app.call("ROLE").is_error("NOPERM"));
    assert!(app.call("AUTH app old").is_error("WRONGPASS"));
    assert!(gone.is_closed());

    assert_eq!(operator.call("CLIENT KILL USER app"), 1);
    assert!(app.is_closed());
}

#[test]
fn the_command_line_logs_in_with_a_password_that_works() {
    let redis = Cluster::of(1, 0).start();
    let status_with = |lines: &str, password: Option<&str>, arguments: &[&str]| {
        let installation = Installation::watching(redis.nodes[0].address, lines);
        let _voter = installation.start_standfast();
        let mut command = installation.command("status");
        command.envs(password.map(|it| ("STANDFAST_SENTINEL_PASSWORD", it)));
        let output = command.arg("--json").args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap().contains(MASTER)
    };
    let hashed = format!("requirepass old\nuser default on #{NEW} +@all");
    assert!(!status_with(&hashed, None, &[]));
    assert!(status_with(&hashed, Some("new"), &[]));
    assert!(status_with(
        "requirepass old\nuser default on >new +@all",
        None,
        &[]
    ));
    assert!(status_with(
        "requirepass old\nuser default on nopass +@all",
        None,
        &[]
    ));

    let limited = format!("user default on >old +ping\nuser app on #{NEW} +@all");
    assert!(status_with(&limited, Some("new"), &["--user", "app"]));
}

/// The default user may only ask for the master, and the voters' user has no channel.
#[test]
fn voters_of_both_kinds_move_the_master_as_a_user_of_their_own() {
    let cluster = Cluster::of(2, 0).start();
    let lines = format!(
        "user default on nopass +sentinel|get-master-addr-by-name\n\
         user voter on #{NEW} +@all\n\
         sentinel sentinel-user voter\nsentinel sentinel-pass new"
    );
    let voters = [(); 2].map(|()| Installation::watching(cluster.nodes[0].address, &lines));
    let _running = [voters[0].start_standfast(), voters[1].start_sentinel()];
    for voter in &voters {
        let mut client = Client::connect(voter.port);
        assert_eq!(client.call("AUTH voter new"), "OK");
        eventually("each voter has the other's vote", || {
            !client
                .call(&format!("SENTINEL CKQUORUM {MASTER}"))
                .is_error("NOQUORUM")
        });
    }
    eventually("all is well", || {
        voters[0]
            .command("status")
            .output()
            .unwrap()
            .status
            .success()
    });

    printed(&voters[0].command("switchover").output().unwrap(), 0);
    for voter in &voters {
        let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {MASTER}");
        eventually("each voter names the new master", || {
            let named = Client::connect(voter.port).call(&question).texts();
            named.join(":") == cluster.nodes[1].address.to_string()
        });
    }
}

#[test]
fn check_finds_its_own_voter_though_the_peers_password_is_another() {
    let cluster = Cluster::of(1, 0).start();
    let lines = "requirepass old\nsentinel sentinel-pass new";
    let installation = Installation::watching(cluster.nodes[0].address, lines);
    let _voter = installation.start_standfast();

    // Were the voter not found, its port would be reported as taken.
    let mut check = installation.command("check");
    check.args(["--listen", &free_address().to_string()]);
    check.args(["--admin-listen", &free_address().to_string()]);
    let report = printed(&check.output().unwrap(), 1);
    assert!(report.contains("cannot vote for each other"), "{report}");
    assert!(!report.contains("in use"), "{report}");
}
