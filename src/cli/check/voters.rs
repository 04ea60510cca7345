//! Finds a master's voters, and judges whether they could elect a leader.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::checklist::Checklist;
use crate::cli::connection::{Connection, in_time};
use crate::config::{Address, MasterConfig, Role, SentinelConfig};
use crate::engine::Hello;
use crate::findings::rights::HELLO_CHANNEL;
use crate::findings::{Complaint, Finding, Kind};
use crate::net::{Connector, is_on_this_host};
use crate::resp::codec::{Frame, bytes, field, items, text};
use crate::sentinel::demand_proof;
use crate::status::Status;

/// Every voter says hello within two seconds.
const HELLO_WAIT: Duration = Duration::from_millis(2500);

/// Whether the proxy that this configuration describes is running already.
pub(super) async fn is_running(config: &SentinelConfig) -> bool {
    ask_own_port(config, &["SENTINEL", "MYID"]).await.is_ok()
}

async fn ask_own_port(config: &SentinelConfig, words: &[&str]) -> io::Result<Frame> {
    let mut proxy = open(config, &config.own_address()).await?;
    proxy.query(words).await
}

async fn open(config: &SentinelConfig, address: &Address) -> io::Result<Connection> {
    let (connector, login) = match *address == config.own_address() {
        true => (Connector::for_own_port(config)?, config.own_login()),
        false => (Connector::for_voters(config)?, config.credentials.clone()),
    };
    let logins = Vec::from_iter(login.into_iter().chain(config.previous_credentials.clone()));
    Connection::open(&connector, address, &logins).await
}

/// Any app can publish a hello, so the address in one must show that it has our password already.
async fn demand_proof_of(config: &SentinelConfig, address: &Address) -> io::Result<()> {
    let mut sender = Connection::open(&Connector::for_voters(config)?, address, &[]).await?;
    let proof = demand_proof(sender.exchange(), address, config.credentials.as_slice());
    in_time(proof).await.map(drop)
}

/// What the running proxy has found, some of which takes time or a failover to see. Which voters
/// answer is left out, since that is tried afresh.
pub(super) async fn known_findings(config: &SentinelConfig, name: &str) -> Option<Vec<Finding>> {
    let status = ask_own_port(config, &["STANDFAST", "STATUS"]).await.ok()?;
    let status: Status = serde_json::from_str(&text(&status)).ok()?;
    let mut findings = status.master(name)?.findings.clone();
    findings.retain(|it| !it.is(Kind::VoterDown) && !it.is(Kind::NoQuorum));
    Some(findings)
}

pub(super) async fn check(
    config: &SentinelConfig,
    master: &MasterConfig,
    running: bool,
    node: Option<Connection>,
    report: &mut Checklist,
) {
    let is_voter = config.role == Role::Voter;
    // By id, since a voter can have several addresses.
    let mut usable = BTreeSet::new();
    let (mut unusable, mut is_tally_open) = (0, false);
    if is_voter {
        let own = ask(config, &config.own_address(), &master.name).await;
        usable.insert(own.unwrap_or_default());
    }
    let is_hearsay = config.peers.is_empty() && !running;
    for address in find(config, &master.name, running, node).await {
        if is_voter && is_own(config, &address).await {
            continue;
        }
        let proof = match is_hearsay {
            true => demand_proof_of(config, &address).await,
            false => Ok(()),
        };
        let answer = match proof {
            Ok(()) => ask(config, &address, &master.name).await,
            // A stock Sentinel proves itself to a voter that runs, by logging in to it.
            Err(error) if is_voter && error.kind() == io::ErrorKind::PermissionDenied => {
                let finding = Complaint::from(error.to_string()).about_voter(&address);
                report.warning(&address, finding.message, finding.remedy);
                is_tally_open = true;
                continue;
            }
            Err(error) => Err(error),
        };
        match answer {
            Ok(id) => {
                report.ok(&address, format!("voter, watches {}", master.name));
                usable.insert(id);
            }
            Err(error) => {
                report_unusable(&address, &error, report);
                unusable += 1;
            }
        }
    }
    if !is_tally_open {
        judge(master, usable.len(), usable.len() + unusable, report);
    }
}

async fn is_own(config: &SentinelConfig, address: &Address) -> bool {
    let is_listener = |found: &std::net::SocketAddr| {
        let by_wildcard =
            config.listen.ip().is_unspecified() && found.port() == config.listen.port();
        *found == config.listen || (by_wildcard && is_on_this_host(found.ip()))
    };
    let found = crate::net::resolve(address).await.unwrap_or_default();
    config.announce.as_ref() == Some(address) || found.iter().any(is_listener)
}

/// With `peers` set, the credentials go to no other address.
async fn find(
    config: &SentinelConfig,
    name: &str,
    running: bool,
    node: Option<Connection>,
) -> BTreeSet<Address> {
    if !config.peers.is_empty() {
        return config.peers.iter().cloned().collect();
    }
    let found = match node {
        _ if running => known_to_the_proxy(config, name).await,
        Some(node) => heard_on(node, name).await,
        None => return BTreeSet::new(),
    };
    found.unwrap_or_default()
}

/// Includes the dead, who count towards the majority until they are forgotten.
async fn known_to_the_proxy(config: &SentinelConfig, name: &str) -> io::Result<BTreeSet<Address>> {
    let peers = ask_own_port(config, &["SENTINEL", "SENTINELS", name]).await?;
    let address = |peer| {
        let port = field(peer, "port")?.parse().ok()?;
        Address::checked(&field(peer, "ip")?, port).ok()
    };
    Ok(items(&peers).iter().filter_map(address).collect())
}

async fn heard_on(mut node: Connection, name: &str) -> io::Result<BTreeSet<Address>> {
    node.query(&["SUBSCRIBE", HELLO_CHANNEL]).await?;
    let (deadline, mut heard) = (Instant::now() + HELLO_WAIT, BTreeSet::new());
    while let Ok(message) = timeout_at(deadline, node.exchange().frame()).await {
        let hello = items(&message?)
            .last()
            .and_then(bytes)
            .and_then(Hello::parse);
        heard.extend(hello.filter(|it| *it.master == *name).map(|it| it.address));
    }
    Ok(heard)
}

/// The id of a voter that watches the master.
async fn ask(config: &SentinelConfig, address: &Address, name: &str) -> io::Result<String> {
    let mut voter = open(config, address).await?;
    voter.query(&["SENTINEL", "MASTER", name]).await?;
    Ok(text(&voter.query(&["SENTINEL", "MYID"]).await?))
}

fn report_unusable(address: &Address, error: &io::Error, report: &mut Checklist) {
    if let Some(refusal) = Complaint::of_refusal(error) {
        return report.unusable(refusal.about_voter(address));
    }
    let remedy = format!(
        "Start it with the same master name or, if it is retired: standfast forget {address}"
    );
    report.warning(address, format!("voter: {error}"), remedy);
}

fn judge(master: &MasterConfig, usable: usize, known: usize, report: &mut Checklist) {
    let (name, quorum) = (&master.name, master.quorum);
    let needed = quorum.max(known / 2 + 1);
    let tally = format!("{usable} of {known} voters are usable, and a failover needs {needed}");
    if quorum > known {
        let message =
            format!("quorum is {quorum}, which is more than the number of known voters, {known}");
        report.error(name, message, "Start the other voters, or lower quorum.");
    } else if usable < needed {
        report.error(name, tally, "Mend or forget the voters above.");
    } else if usable == needed && known > 1 {
        let remedy = "Losing one more stops failovers: mend or add voters.";
        report.warning(name, tally, remedy);
    } else {
        report.ok(name, tally);
    }
    if known > 0 && known.is_multiple_of(2) {
        let message = format!("{known} voters survive no more failures than {}", known - 1);
        let remedy = "Run an odd number of voters, and the rest as observers.";
        report.warning(name, message, remedy);
    }
}
