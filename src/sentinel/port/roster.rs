//! The proxies that have made themselves known on this port. Each is listed for as long as its connection lasts.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::clients::Profile;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use crate::findings::{Finding, Kind, apps};
use crate::status::{Difference, Fleet, MasterStatus, Presence, ProxyStatus, Roster};

const PERIOD: Duration = Duration::from_millis(500);
/// A proxy asks each voter at least once a second.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const PRESENCE_BYTES_MAX: usize = 1024;

/// `STANDFAST PRESENT`. It needs only the right to read, so it is only ever shown, and decides nothing.
pub(super) fn present(profile: &mut Profile, master: &str, text: &str) -> Response {
    if master.len() + text.len() > PRESENCE_BYTES_MAX {
        return Err(Error::new(format!(
            "A presence has at most {PRESENCE_BYTES_MAX} bytes"
        )));
    }
    let presence: Presence =
        serde_json::from_str(text).map_err(|_| Error::new("This is no presence"))?;
    let condition = &presence.condition;
    let words = [&presence.id, &presence.host, &condition.version]
        .into_iter()
        .chain(&condition.refusal);
    // A backtick would pass the rest off as a command to run.
    if (words.chain(&condition.hold)).any(|it| it.contains(|c: char| c.is_control() || c == '`')) {
        return Err(Error::new("A presence has only plain text"));
    }
    profile.presence = Some(Arc::new((master.to_owned(), presence)));
    Ok(Reply::ok())
}

/// Keeps the board's rosters up to date.
pub(super) async fn keep(port: Arc<Port>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let (status, mut proxies) = (port.board.status(), gather(&port));
        let roster = |master: &MasterStatus| {
            let mut proxies = Vec::from_iter(
                proxies
                    .remove(&master.name)
                    .unwrap_or_default()
                    .into_values(),
            );
            proxies.sort_by_key(|it| (it.presence.observer, it.ip));
            let roster = Roster {
                summary: Fleet::summarize(&proxies),
                findings: differences(master, &proxies)
                    .into_iter()
                    .chain(refusals(&proxies))
                    .collect(),
                proxies,
            };
            (master.name.clone(), Arc::new(roster))
        };
        port.board
            .publish_rosters(status.masters.iter().map(roster).collect());
    }
}

/// An id is only a claim, so it cannot replace another host's proxy.
type ProxyKey = (Option<IpAddr>, String);

/// By master. The newest connection speaks for a proxy that has reconnected.
fn gather(port: &Port) -> HashMap<String, BTreeMap<ProxyKey, ProxyStatus>> {
    let mut masters = HashMap::<_, BTreeMap<_, _>>::new();
    for client in port.clients.list(|client| client.presence.is_some()) {
        let Some((master, mut presence)) = client.presence.as_deref().cloned() else {
            continue;
        };
        presence.condition.is_silent = client.last_active.elapsed() > SILENCE_MAX;
        let ip = client.address.map(|address| address.ip().to_canonical());
        (masters.entry(master).or_default())
            .insert((ip, presence.id.clone()), ProxyStatus { ip, presence });
    }
    masters
}

/// One finding for each setting, however many proxies have it otherwise. A voter's settings are in its
/// report, since it may be a stock Sentinel.
fn differences(master: &MasterStatus, proxies: &[ProxyStatus]) -> Vec<Finding> {
    let voters =
        (master.peers.iter()).filter_map(|it| Some((format!("voter {}", it.address), it.tuning?)));
    let own = master.settings.tuning();
    let observers = (proxies.iter()).filter(|it| it.presence.observer && it.presence.tuning != own);
    let observers = observers.map(|it| (format!("observer {}", it.name()), it.presence.tuning));
    let mut keys = BTreeMap::new();
    for (name, theirs) in voters.chain(observers) {
        for difference in own.differences(&theirs) {
            keys.entry(difference.key)
                .or_insert_with(|| (name.clone(), difference, 0))
                .2 += 1;
        }
    }
    let finding = |(name, Difference { key, own, theirs }, count): (String, _, usize)| {
        let mut message = format!("{key} is {own} here, and {theirs} on {name}");
        if count > 1 {
            message += &format!("; it differs on {count} proxies");
        }
        let remedy = format!("Give every proxy the same {key}, and run `standfast reload`.");
        Finding::new(Kind::SettingsDiffer, message, remedy).about(key)
    };
    keys.into_values().map(finding).collect()
}

/// A voter may have no apps of its own, and must not look healthy while the others' fail.
fn refusals(proxies: &[ProxyStatus]) -> Vec<Finding> {
    let mut counts = BTreeMap::<_, usize>::new();
    let conditions = proxies
        .iter()
        .map(|it| &it.presence.condition)
        .filter(|it| !it.is_silent);
    for code in conditions.filter_map(|it| it.refusal.as_ref()) {
        *counts.entry(code).or_default() += 1;
    }
    let finding = |(code, count): (&String, usize)| {
        apps::refused(
            code,
            &format!("requests through {count} of the other proxies"),
        )
    };
    counts.into_iter().filter_map(finding).collect()
}
