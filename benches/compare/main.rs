//! Runs standfast beside its peers on the same work, and prints the results as Markdown.
//!
//! `scripts/bench` installs the peers and calls this. `docs/performance.md` explains the method.

mod apps;
mod cache;
mod chart;
mod costs;
mod distance;
mod failover;
mod load;
mod peers;
#[path = "../../tests/it/operations/pki.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod pki;
#[path = "../../tests/it/rig/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the tests use the rest of the rig"
)]
mod rig;
mod sample;
mod speed;
mod subscribers;
mod transports;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Speed,
    Transports,
    Costs,
    Failover,
    Subscribers,
    Cache,
}

#[derive(Parser)]
struct Args {
    /// Run only this part
    part: Option<Part>,
    /// How often each figure is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Write a chart of the CPU cost to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> std::io::Result<()> {
    let args = Args::parse();
    let rounds = args.rounds.into();
    let runs = |part| args.part.is_none_or(|only| only == part);
    if runs(Part::Speed) {
        let rows = speed::compare(rounds);
        if let Some(path) = &args.chart {
            std::fs::write(path, chart::draw(&rows))?;
        }
    }
    if runs(Part::Transports) {
        transports::compare(rounds);
    }
    if runs(Part::Costs) {
        costs::measure(rounds);
    }
    if runs(Part::Failover) {
        failover::compare(rounds);
    }
    if runs(Part::Subscribers) {
        subscribers::measure(rounds);
    }
    if runs(Part::Cache) {
        cache::compare(rounds);
    }
    Ok(())
}
