//! A voter whose disk fills up.

use std::fs;
use std::io::ErrorKind;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::{Cluster, ProxyConfig, eventually};

#[test]
#[ignore = "needs mount namespaces"]
fn a_voter_with_a_full_disk_serves_and_follows_but_does_not_vote() {
    let mut cluster = Cluster::of(3, 2).start();
    let disk = TempDir::new().unwrap();
    let script = "mount -t tmpfs -o size=64k tmpfs \"$DISK\" && exec \"$0\" \"$@\" 2>/dev/full";
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(env!("CARGO_BIN_EXE_standfast"))
        .env("DISK", disk.path());
    let config = ProxyConfig::new(cluster.nodes[0].address)
        .set("master.quorum", 2)
        .set("state_dir", disk.path().to_str().unwrap());
    cluster.proxies.push(config.start_with(command));
    cluster.wait_until_settled(3);
    let voter = &cluster.proxies[2];
    let filler = format!("/proc/{}/root{}/filler", voter.pid(), disk.path().display());
    let filled = fs::write(&filler, [0; 65_536]);
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    let mut app = voter.client();
    assert_eq!(app.call("SET key value"), "OK");

    cluster.fail_over();

    assert_eq!(app.call("GET key"), "value");
    let voter = &cluster.proxies[2];
    let complains = || {
        let problems = voter.status()["findings"].to_string();
        problems.contains("cannot vote") && problems.contains("No space left")
    };
    eventually("it says what is wrong", complains);
    let candidate = cluster.proxies[0].sentinel("MYID").text().to_owned();
    let port = cluster.master().address.port();
    let request = |epoch| format!("is-master-down-by-addr 127.0.0.1 {port} {epoch} {candidate}");
    assert!(
        voter
            .sentinel(&request(50))
            .is_error("ERR The state file cannot be written")
    );
    // Each failure is followed by a pause, where a spin would count many thousands.
    assert!((1.0..500.0).contains(&voter.metric("standfast_state_write_errors_total")));

    fs::remove_file(filler).unwrap();
    eventually("it recovers by itself", || !complains());
    // The vote that was left open has led to an election of the voters' own meanwhile.
    assert_eq!(
        voter.sentinel(&request(5000)).texts()[1..],
        [&candidate, "5000"]
    );
}
