//! What an operator relies on: configuration, signals, TLS, the admin port and the tools.

mod admin;
mod certificate_user;
mod certificates;
mod check;
mod demo;
mod findings;
mod fleet;
mod full_master;
mod impact;
mod lifecycle;
mod logins;
mod members;
mod monitoring;
mod observer_logins;
pub mod pki;
mod runbooks;
mod start_up;
mod tls;
mod top;
mod unix_sockets;
pub mod upgrades;

use std::process::Command;

use crate::rig::{Proxy, ProxyConfig, Redis, eventually};

/// One Redis, and a voter in front of it that is serving.
fn lone_proxy(change: impl FnOnce(ProxyConfig) -> ProxyConfig) -> (Redis, Proxy) {
    let redis = Redis::start(&[]);
    let proxy = change(ProxyConfig::new(redis.address)).start();
    eventually("the proxy is ready", || proxy.get("/readyz").0 == 200);
    (redis, proxy)
}

/// Runs a command to its end. Returns its exit code, and its output followed by its errors.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    (
        output.status.code().unwrap(),
        String::from_utf8(text).unwrap(),
    )
}

#[track_caller]
fn assert_says(output: &str, expected: &str) {
    assert!(
        output.contains(expected),
        "expected {expected:?} in:\n{output}"
    );
}
