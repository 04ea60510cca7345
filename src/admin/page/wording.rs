//! Sentinel's events, in plain words.

use super::health::Tone;
use super::units;
use crate::config::Address;
use crate::status::Event;

pub(super) fn title(name: &str) -> (Tone, &str) {
    use Tone::{Bad, Good, Plain, Warn};
    match name {
        "+sdown" => (Bad, "Stopped answering"),
        "-sdown" => (Good, "Answers again"),
        "+odown" => (Bad, "Down, by quorum"),
        "-odown" => (Good, "No longer down by quorum"),
        "+hold" => (Warn, "Holding requests"),
        "-hold" => (Good, "Released requests"),
        "+serving" => (Good, "Apps are served again"),
        "+reboot" => (Warn, "Restarted"),
        "+new-epoch" => (Plain, "New election"),
        "+try-failover" => (Warn, "Standing for election"),
        "+vote-for-leader" => (Plain, "Voted"),
        "+elected-leader" => (Warn, "Won the election"),
        "+failover-state-select-slave" => (Plain, "Choosing a replica"),
        "+selected-slave" => (Plain, "Chose a replica"),
        "+failover-state-send-slaveof-noone" => (Plain, "Promoting"),
        "+failover-state-wait-promotion" => (Plain, "Awaiting the promotion"),
        "+promoted-slave" => (Warn, "Promoted"),
        "+switch-master" => (Good, "The master has moved"),
        "+failover-state-reconf-slaves" => (Plain, "Repointing the replicas"),
        "+slave-reconf-sent" | "+slave-reconf-sent-be" => (Plain, "Told to follow the master"),
        "+slave-reconf-inprog" => (Plain, "Connecting to the master"),
        "+slave-reconf-done" => (Plain, "Follows the master"),
        "+failover-end" => (Good, "Failover complete"),
        "+failover-end-for-timeout" => (Warn, "Failover ran out of time"),
        "-failover-abort-not-elected" => (Plain, "Lost the election"),
        _ if name.starts_with("-failover-abort") => (Bad, "Failover given up"),
        "+config-update-from" => (Plain, "Heard of a new master"),
        "+config-reaffirmed" => (Plain, "The master stays"),
        "+convert-to-slave" => (Plain, "Made a replica"),
        "+fix-slave-config" => (Plain, "Pointed at the master"),
        "+role-change" | "-role-change" => (Plain, "Changed its role"),
        "+slave" | "+sentinel" => (Plain, "Found"),
        "-slave" | "-sentinel" => (Plain, "Forgotten"),
        "+sentinel-address-switch" => (Plain, "A voter has moved"),
        "+sentinel-invalid-addr" => (Plain, "Replaced by another voter"),
        "+monitor" => (Plain, "Began to watch"),
        "-monitor" => (Plain, "Ceased to watch"),
        "+set" => (Plain, "Setting changed"),
        "+reset-master" => (Plain, "Forgot what does not answer"),
        "+pause" => (Warn, "Failovers paused"),
        "-pause" => (Good, "Failovers resumed"),
        "+tilt" => (Warn, "This proxy stood still"),
        "-tilt" => (Plain, "This proxy has caught up"),
        "-script-error" => (Warn, "A script failed"),
        "-script-timeout" => (Warn, "A script ran out of time"),
        other => (Plain, other),
    }
}

/// What it is about. Sentinel's payloads repeat each address, and a voter's id would fill a line.
pub(super) fn subject(event: &Event) -> String {
    let words: Vec<&str> = event.payload.split(' ').map(units::short_id).collect();
    let address = |host, port: &str| Address::new(host, port.parse().unwrap_or_default());
    let (subject, rest) = match (&*event.name, &words[..]) {
        ("+switch-master", &[name, old_host, old_port, host, port]) => {
            return format!(
                "{name}: {} → {}",
                address(old_host, old_port),
                address(host, port)
            );
        }
        ("+new-epoch", [number]) => return format!("election number {number}"),
        ("+vote-for-leader", [id, number]) => {
            return format!("for voter {id}, in election number {number}");
        }
        ("+tilt" | "-tilt", _) => return String::new(),
        (_, &["master", name, host, port, ref rest @ ..]) => {
            (format!("{name}: master {}", address(host, port)), rest)
        }
        (_, &[kind, _, host, port, "@", name, _, _, ref rest @ ..]) => {
            let kind = if kind == "slave" { "replica" } else { "voter" };
            (format!("{name}: {kind} {}", address(host, port)), rest)
        }
        _ => return words.join(" "),
    };
    let rest = match rest {
        [] => return subject,
        ["#quorum", votes] => format!("{} needed", votes.replace('/', " voters agree, ")),
        [.., "role", "is", "slave"] => "now a replica".to_owned(),
        [.., "role", "is", "master"] => "now a master".to_owned(),
        _ => rest.join(" "),
    };
    format!("{subject}, {rest}")
}
