//! Reads go on while the master's writes are paused.

use super::*;

/// The pause outlasts the tests' patience, so a read that waits for it fails.
const PAUSE: &str = "CLIENT PAUSE 120000 WRITE";

fn patient(in_doubt: &str) -> Cluster {
    Cluster::of(1, 1)
        .set("master.down_after", "120s")
        .set("master.in_doubt", in_doubt)
        .start()
}

fn warm(cluster: &Cluster) -> Client {
    let mut client = cluster.client();
    client.pipeline(&["MULTI", "EXEC"]);
    client.call("SET k old");
    client.call("EVAL 'return 1' 0");
    client
}

/// The proxy finds all that `send` sends at once, and so puts it on one connection.
fn in_one_batch(proxy: &Proxy, send: impl FnOnce()) {
    proxy.freeze();
    send();
    proxy.thaw();
}

#[test]
fn reads_behind_any_number_of_paused_writes_are_answered() {
    for in_doubt in ["error", "resolve"] {
        let cluster = patient(in_doubt);
        let (node, proxy) = (&cluster.nodes[0], &cluster.proxies[0]);
        let writes = ["INCR n", "PUBLISH c m", "PFCOUNT h", "EVAL 'return 1' 0"];
        let mut writers = [(); 12].map(|()| warm(&cluster));
        let [mut plain, mut queuing, mut scripted] = [(); 3].map(|()| warm(&cluster));
        let has_read_only_scripts = node.version() >= (7, 0);
        node.call(PAUSE);
        for (writer, write) in writers.iter_mut().zip(writes.iter().cycle()) {
            in_one_batch(proxy, || {
                writer.send(write);
                plain.send("GET k");
                send_all(&mut queuing, &["MULTI", "GET k", "EXEC"]);
                scripted.send(match has_read_only_scripts {
                    true => "EVAL_RO 'return 7' 0",
                    false => "DBSIZE",
                });
            });
            assert_eq!(plain.read(), "old");
            assert_eq!([queuing.read(), queuing.read()], ["OK", "QUEUED"]);
            assert_eq!(queuing.read().texts(), ["old"]);
            assert!(scripted.read().integer() > 0);
        }
        assert_eq!(cluster.client().call("CLIENT UNPAUSE"), "OK");
        for writer in &mut writers {
            assert!(writer.read().integer() >= 0);
        }
        assert_eq!(plain.call("GET n"), "3");
    }
}

#[test]
fn a_read_does_not_pass_its_own_clients_paused_write() {
    let cluster = patient("error");
    let [mut writer, mut mixed, mut reader] = [(); 3].map(|()| warm(&cluster));
    cluster.nodes[0].call(PAUSE);
    in_one_batch(&cluster.proxies[0], || {
        send_all(&mut writer, &["SET k new", "GET k"]);
        reader.send("GET k");
    });
    assert_eq!(reader.read(), "old");
    writer.send("GET k");
    send_all(&mut mixed, &["EXISTS m", "SET m 1", "EXISTS m"]);
    assert_eq!(mixed.read(), 0);
    assert_eq!(reader.call("GET k"), "old");
    assert!(writer.is_silent_for(QUIET) && mixed.is_silent_for(QUIET));

    cluster.nodes[0].call("CLIENT UNPAUSE");
    assert_eq!([(); 3].map(|()| writer.read()), ["OK", "new", "new"]);
    assert_eq!(mixed.read(), "OK");
    assert_eq!(mixed.read(), 1);
}

#[test]
fn reads_and_writes_share_one_connection_again_after_a_pause() {
    let cluster = patient("error");
    let node = &cluster.nodes[0];
    let [mut writer, mut reader] = [(); 2].map(|()| warm(&cluster));
    node.call(PAUSE);
    in_one_batch(&cluster.proxies[0], || {
        writer.send("INCR n");
        reader.send("GET k");
    });
    assert_eq!(reader.read(), "old");
    node.call("CLIENT UNPAUSE");
    assert_eq!(writer.read(), 1);
    eventually("a write follows a read on its connection", || {
        reader.call("STRLEN k");
        let read_on = connection_id(node, "strlen");
        writer.call("DECR n");
        let connection = node.call(&format!("CLIENT LIST ID {read_on}"));
        connection.text().contains("cmd=decr")
    });
}

#[test]
fn a_read_that_waits_for_a_stalled_master_runs_once() {
    let cluster = patient("error");
    let node = &cluster.nodes[0];
    let [mut writer, mut reader] = [(); 2].map(|()| warm(&cluster));
    node.freeze();
    in_one_batch(&cluster.proxies[0], || {
        writer.send("INCR n");
        reader.send("KEYS k");
    });
    assert!(reader.is_silent_for(QUIET * 5));
    node.thaw();
    assert_eq!(writer.read(), 1);
    assert_eq!(reader.read().texts(), ["k"]);
    assert_eq!(calls(node, "keys"), 1);
}
