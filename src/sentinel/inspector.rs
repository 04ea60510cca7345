//! Adds to the status what the engine cannot know: whether the nodes would let a new connection
//! in, when certificates expire, and that a reload was refused.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::probe::LoginOutcome;
use crate::config::{Address, Config, MasterConfig, Role};
use crate::findings::{Complaint, Finding, Kind, Validity};
use crate::status::{CertificateStatus, MasterStatus, Status, unix_ms};

const PERIOD: Duration = Duration::from_secs(3);
/// There may be thousands of observers. Their apps' connections tell them when to look.
const OBSERVER_PERIOD: Duration = Duration::from_secs(60);
const PAUSE_MIN: Duration = Duration::from_millis(500);

/// A master's name, and one of its nodes.
pub(super) type NodeKey = (String, Address);

#[derive(Default)]
pub(super) struct Inspector {
    logins: HashMap<NodeKey, LoginState>,
    files: HashMap<PathBuf, Option<Validity>>,
    files_read_at: Option<Instant>,
    reload_refusal: Option<String>,
}

/// What the last probe of one node has shown, and when the next is due.
#[derive(Default)]
struct LoginState {
    tried_at: Option<Instant>,
    /// `None` during a probe.
    due_at: Option<Instant>,
    complaint: Option<Complaint>,
    validity: Option<Validity>,
}

impl Inspector {
    /// Completes `status`, and returns the nodes to probe. Each probe ends in `handle_login`.
    pub fn review(&mut self, status: &mut Status, config: &Config) -> Vec<NodeKey> {
        let now = Instant::now();
        if self.files_read_at.is_none_or(|at| now >= at + PERIOD) {
            self.files.clear();
            self.files_read_at = Some(now);
        }
        self.logins.retain(|(name, address), _| {
            let master = status.master(name).into_iter();
            let mut nodes = master.flat_map(MasterStatus::nodes);
            nodes.any(|node| node.address == *address && node.link.connected)
        });
        let mut due = Vec::new();
        for master in &mut status.masters {
            if let Some(own) = config.master(&master.name) {
                // A link that has just opened shows that the login works, but not the certificate.
                let first_at = own.tls.as_ref().map_or(now + period(config), |_| now);
                due.extend(self.take_due(master, first_at));
                self.complete(master, config, own);
            }
        }
        due
    }

    /// Also takes the outcome of a probe that the engine has asked for.
    pub fn handle_login(&mut self, node: &NodeKey, outcome: LoginOutcome, config: &Config) {
        let Some(login) = self.logins.get_mut(node) else {
            return;
        };
        (login.complaint, login.validity) = match outcome {
            LoginOutcome::Accepted(validity) => (None, validity),
            LoginOutcome::Refused(complaint) => (Some(complaint), login.validity),
            LoginOutcome::NoAnswer => (None, login.validity),
        };
        let next = Instant::now() + login.complaint.as_ref().map_or(period(config), |_| PERIOD);
        login.due_at = Some(login.due_at.map_or(next, |at| at.min(next)));
    }

    /// Probes this master's nodes soon, because a worker has been turned away.
    pub fn hurry(&mut self, master: &str) {
        for (_, login) in self.logins.iter_mut().filter(|(key, _)| key.0 == master) {
            let earliest = (login.tried_at).map_or_else(Instant::now, |at| at + PAUSE_MIN);
            login.due_at = login.due_at.map(|at| at.min(earliest));
        }
    }

    /// `refusal` is `None` if the new configuration is in force.
    pub fn handle_reload(&mut self, refusal: Option<String>) {
        if refusal.is_none() {
            // What the nodes said of the old password no longer counts.
            self.logins.clear();
            self.files_read_at = None;
        }
        self.reload_refusal = refusal;
    }

    /// `first_at` is when a node that has just connected is due.
    fn take_due(&mut self, master: &MasterStatus, first_at: Instant) -> Vec<NodeKey> {
        let (now, mut due) = (Instant::now(), Vec::new());
        for node in master.nodes().filter(|node| node.link.connected) {
            let key = (master.name.clone(), node.address.clone());
            let login = self.logins.entry(key.clone()).or_insert(LoginState {
                due_at: Some(first_at),
                ..LoginState::default()
            });
            if login.due_at.take_if(|at| *at <= now).is_some() {
                login.tried_at = Some(now);
                due.push(key);
            }
        }
        due
    }

    fn complete(&mut self, master: &mut MasterStatus, config: &Config, own: &MasterConfig) {
        let (mut found, mut certificates) = (Vec::new(), Vec::new());
        for address in master.nodes().map(|node| &node.address) {
            if let Some(login) = self.logins.get(&(master.name.clone(), address.clone())) {
                found.extend(login.complaint.iter().map(|it| it.about_node(address)));
                certificates.extend(login.validity.map(|it| (address.to_string(), it)));
            }
        }
        for path in config.certificate_files(own) {
            let validity = self.files.entry(path.to_owned());
            let validity = validity.or_insert_with(|| Validity::of_file(path));
            certificates.extend(validity.map(|it| (path.display().to_string(), it)));
        }
        for (subject, validity) in certificates {
            found.extend(validity.finding(&subject, SystemTime::now()));
            master.certificates.push(CertificateStatus {
                subject,
                expires_unix_ms: unix_ms(validity.expires_at()),
            });
        }
        found.extend(self.reload_refusal.as_deref().map(refused_reload));

        master.findings.retain(|it| !it.is_among(&own.intended));
        for finding in found {
            if !master.findings.iter().any(|it| it.is_same_as(&finding)) {
                master.findings.push(finding);
            }
        }
    }
}

fn period(config: &Config) -> Duration {
    match config.sentinel.role {
        Role::Observer => OBSERVER_PERIOD,
        Role::Voter => PERIOD,
    }
}

fn refused_reload(cause: &str) -> Finding {
    let message =
        format!("the last reload was refused, so the old configuration still runs: {cause}");
    let remedy = "Correct that, and run `standfast reload`.";
    Finding::new(Kind::ReloadRefused, message, remedy)
}
