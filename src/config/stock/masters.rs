//! The directives of a `sentinel.conf` that name a master.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::lines::File;
use super::values::{epoch, id, port};
use crate::config::address::Address;
use crate::config::error::Error;
use crate::config::inherited::InheritedMaster;
use crate::config::model::MasterConfig;
use crate::config::scalar::FromText;
use crate::config::secret::{Credentials, Secret};

/// Stock Sentinel's defaults, so that a takeover changes no timing.
const DOWN_AFTER: Duration = Duration::from_secs(30);
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(180);

/// Each directive, and what follows the master's name in it.
const DIRECTIVES: [(&str, &str); 13] = [
    ("down-after-milliseconds", "<milliseconds>"),
    ("failover-timeout", "<milliseconds>"),
    ("parallel-syncs", "<count>"),
    ("auth-pass", "<password>"),
    ("auth-user", "<user>"),
    ("rename-command", "<command> <new-name>"),
    ("notification-script", "<path>"),
    ("client-reconfig-script", "<path>"),
    ("config-epoch", "<epoch>"),
    ("leader-epoch", "<epoch>"),
    ("known-replica", "<host> <port>"),
    ("known-slave", "<host> <port>"),
    ("known-sentinel", "<host> <port> <id>"),
];

type Taken = (Vec<MasterConfig>, BTreeMap<String, InheritedMaster>);

pub(super) fn take(
    file: &mut File<'_>,
    directory: &Path,
    own_id: Option<&str>,
) -> Result<Taken, Error> {
    let mut masters = monitored(file)?;
    // In this table's order, since later settings build on earlier ones.
    for (directive, shape) in DIRECTIVES {
        for line in file.all(&format!("sentinel {directive}")) {
            let words: Vec<&str> = line.arguments.iter().map(String::as_str).collect();
            if let Some(why) = does_nothing(directive, &words, &masters) {
                file.warn(Some(&line), format!("ignored: {why}"));
                continue;
            }
            if words.len() != 1 + shape.split(' ').count() {
                return Err(line.misshapen(&format!("<name> {shape}")));
            }
            let master = masters.get_mut(words[0]);
            let applied = master
                .ok_or_else(|| "no `sentinel monitor` line has this master's name".to_owned())
                .and_then(|master| master.apply(directive, &words[1..], directory));
            applied.map_err(|cause| line.error(cause))?;
        }
    }
    for master in masters.values_mut() {
        master.count_each_once(own_id);
    }
    let split = |(name, master): (String, StockMaster)| (master.config, (name, master.inherited));
    Ok(masters.into_iter().map(split).unzip())
}

/// Lines that Sentinel accepts and makes no use of, as templates write them for an unset value.
fn does_nothing(
    directive: &str,
    words: &[&str],
    masters: &BTreeMap<String, StockMaster>,
) -> Option<&'static str> {
    let master = masters.get(*words.first()?)?;
    match (directive, &words[1..]) {
        ("auth-user", [_]) if master.config.credentials.is_none() => Some("there is no auth-pass"),
        ("known-sentinel", [_, _]) => Some("it has no id"),
        ("known-sentinel", [_, "0", _]) => {
            Some("port 0 says that another voter has taken its address")
        }
        ("parallel-syncs", ["0"]) => Some("at least one replica is repointed at a time"),
        _ => None,
    }
}

fn monitored(file: &mut File<'_>) -> Result<BTreeMap<String, StockMaster>, Error> {
    let mut masters = BTreeMap::new();
    let lines = file.all("sentinel monitor");
    let mut declared = HashMap::new();
    for line in &lines {
        let [name, host, port, quorum] = &line.arguments[..] else {
            return Err(line.misshapen("<name> <host> <port> <quorum>"));
        };
        let master = StockMaster::new(name, host, port, quorum);
        let master = master.map_err(|cause| line.error(cause))?;
        if let Some(earlier) = declared.insert(name, line) {
            return Err(line.repeats(earlier, "master"));
        }
        masters.insert(name.clone(), master);
    }
    if masters.is_empty() {
        let consequence = "there is no `sentinel monitor` line, so no app is served: masters that SENTINEL MONITOR adds are only watched";
        file.warn(None, consequence);
    }
    Ok(masters)
}

struct StockMaster {
    config: MasterConfig,
    inherited: InheritedMaster,
}

impl StockMaster {
    fn new(name: &str, host: &str, at: &str, quorum: &str) -> Result<Self, String> {
        let address = Address::checked(host, port(at)?)?;
        let config = MasterConfig {
            quorum: usize::from_text(quorum)?,
            failover_timeout: FAILOVER_TIMEOUT,
            ..MasterConfig::new(name, vec![address.clone()], DOWN_AFTER)
        };
        config.validate().map_err(|invalid| invalid.to_string())?;
        let inherited = InheritedMaster {
            address,
            config_epoch: 0,
            leader_epoch: 0,
            replicas: Vec::new(),
            peers: Vec::new(),
        };
        Ok(Self { config, inherited })
    }

    fn apply(&mut self, directive: &str, words: &[&str], directory: &Path) -> Result<(), String> {
        let (config, inherited, value) = (&mut self.config, &mut self.inherited, words[0]);
        let address = || Address::checked(value, port(words[1])?);
        match directive {
            "down-after-milliseconds" => set_down_after(config, milliseconds(value)?),
            "failover-timeout" => config.failover_timeout = milliseconds(value)?,
            "parallel-syncs" => config.parallel_syncs = usize::from_text(value)?,
            "auth-pass" => config.credentials = login(value),
            "auth-user" => {
                let credentials = config.credentials.as_mut();
                credentials.ok_or("needs sentinel auth-pass")?.username = Some(value.to_owned());
            }
            "rename-command" => config
                .renamed_commands
                .insert(value, Secret::new(words[1]))?,
            "notification-script" => config.notification_script = Some(directory.join(value)),
            "client-reconfig-script" => config.reconfig_script = Some(directory.join(value)),
            "config-epoch" => inherited.config_epoch = epoch(value)?,
            "leader-epoch" => inherited.leader_epoch = epoch(value)?,
            "known-sentinel" => inherited.peers.push((id(words[2])?, address()?)),
            _ => inherited.replicas.push(address()?),
        }
        config.validate().map_err(|invalid| invalid.to_string())
    }

    /// A script may list every member, this voter and the master too, and an included line is
    /// repeated in Sentinel's own file. None of them may count twice toward a majority.
    fn count_each_once(&mut self, own_id: Option<&str>) {
        let inherited = &mut self.inherited;
        let mut nodes = HashSet::from([inherited.address.clone()]);
        inherited
            .replicas
            .retain(|address| nodes.insert(address.clone()));
        let mut ids: HashSet<String> = own_id.map(str::to_owned).into_iter().collect();
        inherited.peers.retain(|(id, _)| ids.insert(id.clone()));
    }
}

/// Starts the config afresh, since several defaults follow from `down_after`.
fn set_down_after(config: &mut MasterConfig, down_after: Duration) {
    *config = MasterConfig {
        quorum: config.quorum,
        failover_timeout: config.failover_timeout,
        ..MasterConfig::new(&config.name, config.nodes.clone(), down_after)
    };
}

fn login(password: &str) -> Option<Credentials> {
    (!password.is_empty()).then(|| Credentials {
        username: None,
        password: Secret::new(password),
    })
}

fn milliseconds(word: &str) -> Result<Duration, String> {
    usize::from_text(word).map(|count| Duration::from_millis(count as u64))
}
