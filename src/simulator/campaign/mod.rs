//! Runs seeds. Each chooses a deployment, sends it through a storm of faults, and checks that it recovers.

mod announcements;
mod recovery;
mod split;
mod storm;

use std::ops::Range;
use std::{env, panic, thread};

use storm::{Campaign, has_sentinels};

/// Each thread stops after so many.
const FAILURES_MAX: usize = 5;

/// `FIRST..END`, from `scripts/simulate`.
fn seeds() -> Range<u64> {
    let text = env::var("SIMULATE_SEEDS").unwrap_or_else(|_| "0..30".to_owned());
    let (first, end) = text.split_once("..").expect("SIMULATE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn fails(&seed: &u64) -> bool {
    let run = || {
        if let Some(fingerprint) = Campaign::new(seed).run().env.digest.finish() {
            println!("seed {seed} {fingerprint:016x}");
        }
    };
    let failed = panic::catch_unwind(run).is_err();
    if failed {
        eprintln!("seed {seed} failed: replay it with scripts/simulate --trace {seed}");
    }
    failed
}

#[test]
fn random_faults_break_no_invariant() {
    let only_stock = env::var_os("SIMULATE_STOCK").is_some();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        let seeds = seeds().filter(|&seed| !only_stock || has_sentinels(seed));
        Vec::from_iter(
            seeds
                .skip(first)
                .step_by(threads)
                .filter(fails)
                .take(FAILURES_MAX),
        )
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        running
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    assert_eq!(failed, [0_u64; 0], "these seeds failed");
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in [7, 20] {
        let story = || format!("{:?}", Campaign::new(seed).run().events);
        assert_eq!(story(), story());
    }
}

#[test]
fn the_apps_read_from_their_near_caches() {
    for seed in [3, 4] {
        assert!(Campaign::new(seed).run().env.ledger.freshness.hits() > 0);
    }
}
