//! The commands that change something, most of them by asking the engine.

use std::time::Duration;

use super::reply::{Error, Reply, Response};
use super::shared::Port;
use super::words::{integer, is};
use crate::config::{Address, User, glob};
use crate::engine::{Answer, FailoverMode, PlainPassword, Refusal, Request, Setting};
use crate::findings::rights::HELLO_CHANNEL;
use crate::status::Vote;

const TIMER_MS_MAX: u64 = 24 * 60 * 60 * 1000;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.to_string())
    }
}

pub(super) async fn order(port: &Port, request: Request) -> Response {
    port.control.ask(request).await?;
    Ok(Reply::ok())
}

fn address([host, port]: [&str; 2]) -> Result<Address, Error> {
    let port = port.parse().ok().filter(|port| *port > 0);
    let port = port.ok_or_else(|| Error::new("Invalid port"))?;
    Address::checked(host, port).map_err(|_| Error::new("Invalid IP address or hostname specified"))
}

/// A stock Sentinel whose user has no channel still shows by its login that it is a voter. So the
/// engine hears of a hello even if `permission` is a refusal.
pub(super) async fn publish(
    port: &Port,
    user: Option<&User>,
    [channel, message]: [&str; 2],
    permission: Result<(), Error>,
) -> Response {
    if let Some(user) = user.filter(|_| channel == HELLO_CHANNEL) {
        let hello = Request::Hello {
            message: message.into(),
            password_hashes: user.password_hashes().cloned().collect(),
            is_permitted: permission.is_ok(),
        };
        port.control.ask(hello).await.ok();
    }
    permission?;
    match channel {
        // The reply counts receivers. It does not say whether the hello was believed.
        HELLO_CHANNEL => Ok(Reply::Integer(1)),
        _ => Err(Error::new(
            "Only HELLO messages are accepted by Sentinel instances.",
        )),
    }
}

pub(super) async fn is_master_down(
    port: &Port,
    [host, master_port]: [&str; 2],
    epoch: &str,
    candidate: &str,
) -> Response {
    // Epochs travel as signed integers, so a larger one could never be answered.
    let epoch: i64 = integer(epoch)?;
    let request = Request::IsMasterDown {
        address: Address::new(host, integer(master_port)?),
        epoch: epoch.try_into().unwrap_or_default(),
        candidate: (candidate != "*").then(|| candidate.to_owned()),
    };
    let (down, vote) = match port.control.ask(request).await? {
        Answer::Opinion { down, vote } => (down, vote),
        Answer::Done => (false, Vote::default()),
    };
    Ok(Reply::Array(vec![
        Reply::Integer(down.into()),
        Reply::bulk(vote.leader.as_deref().unwrap_or("*")),
        Reply::count(vote.epoch),
    ]))
}

pub(super) async fn failover(port: &Port, name: &str, options: &[&str]) -> Response {
    let (from, options) = match options {
        [option, host, port, rest @ ..] if is(option, "from") => {
            (Some(address([host, port])?), rest)
        }
        _ => (None, options),
    };
    let (mode, options) = match options {
        [first, rest @ ..] if is(first, "coordinated") => (FailoverMode::Coordinated, rest),
        [to @ .., last] if is(last, "force") && !to.is_empty() => (FailoverMode::Forced, to),
        _ => (FailoverMode::Plain, options),
    };
    let to = match options {
        [] => None,
        [option, host, port] if is(option, "to") => Some(address([host, port])?),
        _ => return Err(Error::syntax()),
    };
    let request = Request::Failover {
        master: name.to_owned(),
        from,
        to,
        mode,
    };
    order(port, request).await
}

pub(super) async fn monitor(port: &Port, name: &str, node: [&str; 2], quorum: &str) -> Response {
    let quorum: i64 = quorum.parse().map_err(|_| Error::new("Invalid quorum"))?;
    let quorum = usize::try_from(quorum).ok().filter(|quorum| *quorum > 0);
    let request = Request::Monitor {
        master: name.to_owned(),
        address: address(node)?,
        quorum: quorum.ok_or_else(|| Error::new("Quorum must be 1 or greater."))?,
    };
    order(port, request).await
}

pub(super) async fn reset(port: &Port, pattern: &str) -> Response {
    let status = port.board.status();
    let names = status.masters.iter().map(|master| &master.name);
    let matching: Vec<_> = names.filter(|name| glob::matches(pattern, name)).collect();
    for name in &matching {
        let master = (*name).clone();
        order(port, Request::Reset { master }).await?;
    }
    Ok(Reply::count(matching.len()))
}

pub(super) async fn set(port: &Port, name: &str, options: &[&str]) -> Response {
    let status = port.board.status();
    let master = status.master(name).ok_or(Refusal::NoSuchMaster)?;
    let request = Request::Set {
        master: master.name.clone(),
        settings: options.chunks(2).map(setting).collect::<Result<_, _>>()?,
    };
    order(port, request).await
}

fn setting(pair: &[&str]) -> Result<Setting, Error> {
    let option = pair[0];
    let number = |value: &str, least: usize| {
        let number = value.parse().ok().filter(|number| *number >= least);
        let message = || format!("Invalid argument '{value}' for SENTINEL SET '{option}'");
        number.ok_or_else(|| Error::new(message()))
    };
    let period = |value, least| number(value, least).map(|ms| Duration::from_millis(ms as u64));
    match (option.to_ascii_lowercase().as_str(), &pair[1..]) {
        ("quorum", [value]) => number(value, 1).map(Setting::Quorum),
        ("parallel-syncs", [value]) => number(value, 1).map(Setting::ParallelSyncs),
        ("down-after-milliseconds", [value]) => period(value, 1).map(Setting::DownAfter),
        ("crash-after-milliseconds", [value]) => period(value, 0).map(Setting::CrashAfter),
        ("failover-timeout", [value]) => period(value, 1).map(Setting::FailoverTimeout),
        ("auth-user", [value]) => Ok(Setting::AuthUser((*value).to_owned())),
        ("auth-pass", [value]) => Ok(Setting::AuthPass(PlainPassword((*value).to_owned()))),
        (other, _) => Err(unsettable(other)),
    }
}

fn unsettable(option: &str) -> Error {
    match option {
        "notification-script" | "client-reconfig-script" => Error::new(
            "Reconfiguration of scripts path is denied for security reasons. \
             Scripts can be set only in the config file",
        ),
        "master-reboot-down-after-period" | "primary-reboot-down-after-period" => Error::new(
            "there is no such period: a master that restarts without its data is always replaced",
        ),
        "rename-command" => Error::new("commands can be renamed only in the config file"),
        _ => Error::new(format!(
            "Unknown option or number of arguments for SENTINEL SET '{option}'"
        )),
    }
}

/// `SENTINEL DEBUG` has only the timers of scripts. The engine derives its own from `down_after`.
pub(super) fn debug(port: &Port, arguments: &[&str]) -> Response {
    let mut timers = port.scripts.timers();
    let mut named = [
        ("SCRIPT-MAX-RUNTIME", &mut timers.runtime_max),
        ("SCRIPT-RETRY-DELAY", &mut timers.retry_delay),
    ];
    if arguments.is_empty() {
        let fields = named.map(|(name, timer)| (name, Reply::bulk(timer.as_millis())));
        return Ok(Reply::Map(fields.into()));
    }
    for pair in arguments.chunks(2) {
        let option = pair[0];
        let found = named.iter_mut().find(|(name, _)| is(option, name));
        let (Some((_, timer)), Some(value)) = (found, pair.get(1)) else {
            return Err(Error::new(format!(
                "Unknown option or number of arguments for SENTINEL DEBUG '{option}'"
            )));
        };
        let Ok(ms @ 1..=TIMER_MS_MAX) = value.parse() else {
            return Err(Error::new(format!(
                "Invalid argument '{value}' for SENTINEL DEBUG '{option}'"
            )));
        };
        **timer = Duration::from_millis(ms);
    }
    port.scripts.set_timers(timers);
    Ok(Reply::ok())
}
