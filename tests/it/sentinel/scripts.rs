//! Notification and reconfiguration scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::rig::{Cluster, MASTER, eventually};

/// A script that records each call as one line, with its arguments in brackets.
struct Script(TempDir);

impl Script {
    /// `ending` is shell code that runs after the call is recorded.
    fn new(ending: &str) -> Self {
        let script = Self(TempDir::new().unwrap());
        let text =
            format!("#!/bin/sh\necho \"$(printf '[%s]' \"$@\")\" >> \"$0.calls\"\n{ending}\n");
        fs::write(script.path(), text).unwrap();
        fs::set_permissions(script.path(), Permissions::from_mode(0o755)).unwrap();
        script
    }

    /// A shell would split this name, and run half of it.
    fn path(&self) -> String {
        format!("{}/a script; false", self.0.path().display())
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.path() + ".calls").unwrap_or_default()
    }
}

#[test]
fn scripts_get_sentinels_arguments() {
    let (notify, reconfigure) = (Script::new(""), Script::new(""));
    let mut cluster = Cluster::of(2, 3)
        .set("master.notification_script", notify.path())
        .set("master.reconfig_script", reconfigure.path())
        .start();
    let (old, new) = (
        cluster.nodes[0].address.port(),
        cluster.nodes[1].address.port(),
    );
    cluster.fail_over();

    eventually("each voter has run the script", || {
        reconfigure.calls().lines().count() == 3
    });
    let call = |role| format!("[{MASTER}][{role}][start][127.0.0.1][{old}][127.0.0.1][{new}]");
    let mut calls: Vec<String> = reconfigure.calls().lines().map(str::to_owned).collect();
    calls.sort();
    assert_eq!(calls, ["leader", "observer", "observer"].map(call));

    let switch = format!("[+switch-master][{MASTER} 127.0.0.1 {old} 127.0.0.1 {new}]");
    eventually("each voter has notified", || {
        notify.calls().matches(&switch).count() == 3
    });
    assert!(!notify.calls().contains("[+slave]"), "only warnings notify");
}

#[test]
fn a_script_that_is_running_outlasts_an_upgrade() {
    let directory = tempfile::tempdir().unwrap();
    let (go, done) = (directory.path().join("go"), directory.path().join("done"));
    let script = Script::new(&format!(
        "until [ -e {go:?} ]; do sleep 0.05; done; echo >> {done:?}"
    ));
    let cluster = Cluster::of(2, 1)
        .set("master.reconfig_script", script.path())
        .start();
    for calls in 1..=2 {
        cluster.wait_until_settled(1);
        let switch = format!("FAILOVER {MASTER}");
        eventually("it is accepted", || {
            cluster.proxies[0].sentinel(&switch) == "OK"
        });
        eventually("it runs", || script.calls().lines().count() == calls);
        crate::operations::upgrades::upgrade(&cluster.proxies[0]);
    }
    std::fs::write(go, "").unwrap();
    eventually("both runs end", || {
        std::fs::read_to_string(&done).is_ok_and(|it| it == "\n\n")
    });
}

#[test]
fn a_script_that_exits_with_one_is_tried_ten_times() {
    let script = Script::new("[ \"$1\" != +set ]");
    let cluster = Cluster::of(1, 1)
        .set("master.notification_script", script.path())
        .start();
    let voter = &cluster.proxies[0];
    assert_eq!(voter.sentinel("DEBUG script-retry-delay 1"), "OK");

    assert_eq!(voter.sentinel("SET mymaster quorum 1"), "OK");
    voter.wait_for_log(&format!("-script-error {} 0 1", script.path()));
    assert_eq!(script.calls().matches("[+set]").count(), 10);
}

#[test]
fn a_script_that_hangs_delays_no_failover_and_is_killed() {
    let script = Script::new("[ \"$1\" != +sdown ] || sleep 60");
    let mut cluster = Cluster::of(2, 1)
        .set("master.notification_script", script.path())
        .start();
    assert_eq!(
        cluster.proxies[0].sentinel("DEBUG script-max-runtime 1000"),
        "OK"
    );
    cluster.fail_over();

    let voter = &cluster.proxies[0];
    voter.wait_for_log("-script-timeout");
    eventually("it waits for its next attempt", || {
        let pending = voter.sentinel("PENDING-SCRIPTS");
        pending.items().iter().any(|job| {
            let fields = job.items();
            fields[1].texts()[1] == "+sdown" && fields[3] == "scheduled" && fields[9] == "1"
        })
    });
}
