//! What is wrong with a certificate is said, and how long a good one has left.

use std::time::SystemTime;

use super::assert_says;
use super::findings::{assert_all_is_well, assert_all_tell_of};
use super::pki::{Authority, DAY};
use super::tls::{LOOPBACK, authority, secured_node, secured_proxy};
use crate::rig::{Redis, eventually, free_address};
use crate::voters::{operate, printed};

pub fn reload_certificate(node: &Redis, pki: &Authority) {
    assert_eq!(
        node.call(&format!(
            "CONFIG SET tls-cert-file {}",
            pki.path("node.crt")
        )),
        "OK"
    );
}

#[test]
fn each_fault_of_a_nodes_certificate_is_named_while_the_old_connections_still_work() {
    let (mut pki, port, now) = (authority(), free_address(), SystemTime::now());
    let node = secured_node(&pki, port, None);
    let proxy = secured_proxy(&pki, port).start();
    assert_all_is_well(&proxy);
    let days_left = || {
        let series = format!(
            "standfast_certificate_expiry_seconds{{master=\"mymaster\",subject=\"{port}\"}}"
        );
        proxy
            .metrics()
            .get(&series)
            .map(|seconds| (seconds / DAY.as_secs_f64()).round())
    };
    eventually("its expiry is exported", || days_left() == Some(365.0));
    let says = |words: &str, remedy: &str| {
        eventually(words, || {
            proxy.status()["findings"].to_string().contains(words)
        });
        assert_all_tell_of(&proxy, "certificate_invalid", words, remedy);
        assert_says(&printed(&operate(&proxy, &["check"]), 1), words);
    };

    pki = pki.issue_until("node", LOOPBACK, now - DAY);
    reload_certificate(&node, &pki);
    says("has expired", "Renew");

    pki = pki.issue("node", "elsewhere.test");
    reload_certificate(&node, &pki);
    says("is for another name", "server_name");

    let other = Authority::new().issue("node", LOOPBACK);
    for file in ["node.crt", "node.key"] {
        std::fs::copy(other.path(file), pki.path(file)).unwrap();
    }
    reload_certificate(&node, &pki);
    says("has an unknown issuer", "ca_file");

    pki = pki.issue_until("node", LOOPBACK, now + 3 * DAY);
    reload_certificate(&node, &pki);
    assert_all_tell_of(&proxy, "certificate_expires", "expires at", "Renew");
    assert_eq!(days_left(), Some(3.0));
}

#[test]
fn a_proxy_whose_own_certificate_has_expired_says_so() {
    let pki = authority().issue_until("proxy", LOOPBACK, SystemTime::now() - DAY);
    let port = free_address();
    let _node = secured_node(&pki, port, None);
    let proxy = secured_proxy(&pki, port).start();
    let words = format!("the certificate of {} has expired", pki.path("proxy.crt"));

    assert_says(
        &printed(&operate(&proxy, &["check", "--offline"]), 1),
        &words,
    );
    eventually("the status has it", || {
        proxy.status()["findings"].to_string().contains(&words)
    });
    assert!(proxy.metric("standfast_certificate_expiry_seconds") < 0.0);
}
