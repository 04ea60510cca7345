//! `SENTINEL CONFIG`: the settings that concern no master in particular.

use tracing::level_filters::LevelFilter;

use super::changes::order;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use super::words::is;
use crate::config::{Address, SENTINEL_PORT, glob};
use crate::engine::{GlobalSetting, PlainPassword, Request};
use crate::log_level;

/// Redis's names, the most talkative first. Where two name one level, `GET` shows the second.
const LOG_LEVELS: [(&str, LevelFilter); 5] = [
    ("verbose", LevelFilter::DEBUG),
    ("debug", LevelFilter::DEBUG),
    ("notice", LevelFilter::INFO),
    ("warning", LevelFilter::WARN),
    ("nothing", LevelFilter::OFF),
];

enum Change {
    Saved(GlobalSetting),
    LogLevel(LevelFilter),
    /// It sets an option to the only value that standfast has for it.
    None,
}

pub(super) async fn run(port: &Port, verb: &str, arguments: &[&str]) -> Response {
    if is(verb, "get") {
        Ok(get(port, arguments))
    } else if is(verb, "set") && arguments.len() >= 2 {
        set(port, arguments).await
    } else {
        Err(Error::new(
            "Only SENTINEL CONFIG GET <param> [<param> <param> ...] / \
             SET <param> <value> [<param> <value> ...] are supported.",
        ))
    }
}

/// Shows `sentinel-pass` as empty. Stock Sentinel shows it, and exporters then publish it as a label.
fn get(port: &Port, patterns: &[&str]) -> Reply {
    let introduction = port.board.status().introduction.clone();
    let level = LOG_LEVELS
        .iter()
        .rfind(|(_, level)| *level >= LevelFilter::current());
    let settings = [
        ("resolve-hostnames", "yes".to_owned()),
        ("announce-hostnames", "yes".to_owned()),
        ("announce-ip", introduction.host),
        ("announce-port", introduction.port.to_string()),
        ("sentinel-user", introduction.username),
        ("sentinel-pass", String::new()),
        (
            "loglevel",
            level.map_or("debug", |(word, _)| word).to_owned(),
        ),
    ];
    let patterns: Vec<_> = patterns.iter().map(|it| it.to_ascii_lowercase()).collect();
    let is_wanted = |name: &str| patterns.iter().any(|pattern| glob::matches(pattern, name));
    let wanted = settings.into_iter().filter(|(name, _)| is_wanted(name));
    Reply::Map(
        wanted
            .map(|(name, value)| (name, Reply::bulk(value)))
            .collect(),
    )
}

/// If one option is bad, none takes effect.
async fn set(port: &Port, options: &[&str]) -> Response {
    let (mut settings, mut level) = (Vec::new(), None);
    for pair in options.chunks(2) {
        match change(pair)? {
            Change::Saved(setting) => settings.push(setting),
            Change::LogLevel(wanted) => level = Some(wanted),
            Change::None => {}
        }
    }
    let reply = order(port, Request::Configure(settings)).await?;
    level.inspect(|level| log_level::set(*level));
    Ok(reply)
}

fn change(pair: &[&str]) -> Result<Change, Error> {
    let option = pair[0];
    let value = pair.get(1).copied();
    let value = value.ok_or_else(|| Error::new(format!("Missing argument '{option}' value")))?;
    let invalid = || {
        Error::new(format!(
            "Invalid value '{value}' to SENTINEL CONFIG SET '{option}'"
        ))
    };
    Ok(Change::Saved(match option.to_ascii_lowercase().as_str() {
        "announce-ip" => GlobalSetting::AnnounceIp(host(value).ok_or_else(invalid)?),
        "announce-port" => GlobalSetting::AnnouncePort(value.parse().map_err(|_| invalid())?),
        "sentinel-user" => GlobalSetting::SentinelUser(value.to_owned()),
        "sentinel-pass" => GlobalSetting::SentinelPass(PlainPassword(value.to_owned())),
        "loglevel" => {
            let level = LOG_LEVELS.iter().find(|(word, _)| is(value, word));
            return Ok(Change::LogLevel(level.ok_or_else(invalid)?.1));
        }
        "resolve-hostnames" | "announce-hostnames" if is(value, "yes") => return Ok(Change::None),
        "resolve-hostnames" | "announce-hostnames" => {
            return Err(Error::new(format!("'{option}' is always on")));
        }
        _ => {
            return Err(Error::new(format!(
                "Invalid argument '{option}' to SENTINEL CONFIG SET"
            )));
        }
    }))
}

/// An empty word unsets the host. A wildcard is refused, since peers cannot connect to one.
fn host(word: &str) -> Option<String> {
    if word.is_empty() {
        return Some(String::new());
    }
    let address = Address::checked(word, SENTINEL_PORT).ok()?;
    let is_wildcard = address.ip().is_some_and(|ip| ip.is_unspecified());
    (!is_wildcard).then(|| address.host().to_owned())
}
