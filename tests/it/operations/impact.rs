//! The status, the page and the metrics tell what apps' requests have met.

use std::time::Duration;

use super::assert_says;
use super::findings::{assert_all_is_well, assert_all_tell_of};
use crate::rig::{
    Cluster, Proxy, ProxyConfig, Redis, Relay, Writer, eventually, throughout, wait_for,
};

/// The details of the page's entries that sum up an interruption, the newest first.
fn summaries(proxy: &Proxy) -> Vec<String> {
    let page = proxy.get("/").1;
    let detail = |entry: &str| {
        Some(
            entry
                .split_once("\"detail\">")?
                .1
                .split_once('<')?
                .0
                .to_owned(),
        )
    };
    page.split("data-event=\"+serving\"")
        .skip(1)
        .filter_map(detail)
        .collect()
}

#[track_caller]
fn number_before(unit: &str, summary: &str) -> u64 {
    let before = summary
        .split_once(unit)
        .map(|(before, _)| before.trim_end());
    before.map_or(0, |it| it.rsplit(' ').next().unwrap().parse().unwrap())
}

/// Returns the summary that the page gains for `fault`, having checked its wait against the writer's own.
#[track_caller]
fn compare_with_a_writer(
    cluster: &mut Cluster,
    fault: impl FnOnce(&mut Cluster),
) -> (String, usize) {
    let (writer, before) = (
        Writer::start(cluster.client()),
        summaries(&cluster.proxies[0]).len(),
    );
    fault(cluster);
    let summary = wait_for("the interruption is summed up", || {
        let all = summaries(&cluster.proxies[0]);
        all.first().filter(|_| all.len() > before).cloned()
    });
    let log = writer.stop();
    let (shown, felt) = (
        number_before(" ms", &summary),
        log.longest_wait.as_millis() as u64,
    );
    // The writer's own figure includes the time that its thread waits for a core.
    assert!(
        shown.abs_diff(felt) <= 150,
        "{summary}, but {felt} ms were felt"
    );
    (summary, log.errors.len())
}

#[test]
fn the_pages_figures_are_a_clients_own_over_two_failovers() {
    let mut cluster = Cluster::of(3, 3).start();
    let counts = |proxy: &Proxy| {
        ["resent", "in_doubt"]
            .map(|it| proxy.metric(&format!("standfast_requests_{it}_total")) as u64)
    };
    let faults: [fn(&mut Cluster); 2] = [|it| it.nodes[0].freeze(), |it| _ = it.fail_over()];
    for (round, fault) in faults.into_iter().enumerate() {
        let before = counts(&cluster.proxies[0]);
        let (summary, errors) = compare_with_a_writer(&mut cluster, fault);
        let after = counts(&cluster.proxies[0]);
        assert_eq!(
            number_before("sent again", &summary),
            after[0] - before[0],
            "{summary}"
        );
        assert_eq!(
            number_before("in doubt", &summary),
            errors as u64,
            "{summary}"
        );
        assert_eq!(after[1] - before[1], errors as u64);
        if round == 0 {
            assert!(number_before(" ms", &summary) >= 2000, "{summary}");
            cluster.nodes[0].thaw();
            assert_all_is_well(&cluster.proxies[0]);
        }
    }
}

#[test]
fn a_failover_without_apps_keeps_nobody_waiting() {
    let mut cluster = Cluster::of(2, 1).start();
    cluster.fail_over();
    eventually("it is summed up", || {
        summaries(&cluster.proxies[0]) == ["no app was kept waiting"]
    });
}

#[test]
fn a_short_freeze_is_a_stall_and_then_one_entry() {
    let mut cluster = Cluster::of(2, 1).set("master.down_after", "20s").start();
    let (summary, _) = compare_with_a_writer(&mut cluster, |cluster| {
        cluster.nodes[0].freeze();
        wait_for("the stall has lasted", || {
            let page = cluster.proxies[0].get("/").1;
            let seconds = page
                .split_once("the master has not answered for ")?
                .1
                .split(' ')
                .next()?;
            assert_says(&page, ">Stalled<");
            (seconds.parse::<u32>().ok()? >= 4).then_some(())
        });
        cluster.nodes[0].thaw();
        throughout(
            Duration::from_millis(1500),
            "the replica is not blamed",
            || {
                !cluster.proxies[0].status()["findings"]
                    .to_string()
                    .contains("replica_lags")
            },
        );
    });
    assert_says(&summary, "the master did not answer for");
    assert_eq!(summaries(&cluster.proxies[0]).len(), 1);
}

#[test]
fn a_pause_of_writes_and_the_proxys_own_stall_are_seen_though_the_master_answers() {
    let mut cluster = Cluster::of(1, 1).start();
    compare_with_a_writer(&mut cluster, |cluster| {
        // A voter's hello would be held too, and is on a connection that no probe uses.
        assert_eq!(cluster.nodes[0].call("CLIENT PAUSE 60000 WRITE"), "OK");
        eventually("it is a finding", || {
            cluster.proxies[0].get("/").1.contains("an app has waited")
        });
        assert_eq!(cluster.nodes[0].call("CLIENT UNPAUSE"), "OK");
    });
    compare_with_a_writer(&mut cluster, |cluster| {
        cluster.proxies[0].freeze();
        // The stall itself, which nothing can be polled for.
        std::thread::sleep(Duration::from_millis(1500));
        cluster.proxies[0].thaw();
    });
}

#[test]
fn a_master_at_maxmemory_is_a_problem_on_a_voter_whose_observers_apps_fail() {
    let cluster = Cluster::of(1, 1).observers(1).start();
    let (voter, observer) = (&cluster.proxies[0], &cluster.proxies[1]);
    let _writer = Writer::start(observer.client());
    assert_eq!(cluster.nodes[0].call("CONFIG SET maxmemory 1"), "OK");
    assert_all_tell_of(observer, "requests_refused", "with OOM", "Raise maxmemory");
    assert_all_tell_of(
        voter,
        "requests_refused",
        "through 1 of the other proxies with OOM",
        "Raise maxmemory",
    );
    assert!(observer.metric("standfast_requests_refused_total{code=\"OOM\"}") > 0.0);
    eventually("the page shows errors", || {
        observer.get("/").1.contains("\"warn\"><dt>Errors")
    });

    assert_eq!(cluster.nodes[0].call("CONFIG SET maxmemory 0"), "OK");
    assert_all_is_well(voter);
}

#[test]
fn a_requests_time_is_split_between_the_proxy_redis_and_the_replicas() {
    let master = Redis::start(&[]);
    let [near, far] = [10, 40].map(|delay| {
        let relay = Relay::start(master.address);
        relay.delay(Duration::from_millis(delay));
        relay
    });
    let proxy = ProxyConfig::new(near.address).start();
    let mean = |stage| {
        let of = |part| {
            proxy.metric(&format!(
                "standfast_request_stage_seconds_{part}{{stage=\"{stage}\"}}"
            ))
        };
        of("sum") / of("count")
    };
    let mut client = proxy.client();
    (0..17).for_each(|_| drop(client.call("GET k")));
    // A sample is recorded just after its reply has gone out.
    eventually("the first and the last request are samples", || {
        proxy.metric("standfast_request_stage_seconds_count{stage=\"redis\"}") == 2.0
    });
    assert!(mean("redis") >= 0.02, "{}", mean("redis"));
    assert!(mean("replicas").is_nan(), "{}", mean("replicas"));

    let _replica = Redis::start(&[&format!("replicaof 127.0.0.1 {}", far.address.port())]);
    eventually("writes wait for it", || {
        proxy.metric("standfast_acks_needed") == 1.0
    });
    (0..33).for_each(|_| drop(client.call("INCR n")));
    assert!(mean("replicas") >= 0.01, "{}", mean("replicas"));
    assert!(mean("proxy") > 0.0);
    eventually("the page shows them", || {
        !proxy.get("/").1.contains("<dd>–")
    });
}
