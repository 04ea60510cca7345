//! Takes over a stock `sentinel.conf`: its settings, and the id, epochs and topology that Sentinel
//! saved in it. The file is only read.
//!
//! A directive that cannot be honoured is an error if ignoring it could lock someone out or break
//! a failover, and otherwise a warning.

mod lines;
mod listener;
mod logins;
mod masters;
mod source;
#[cfg(test)]
mod tests;
mod tls;
mod values;

use std::path::Path;

use self::lines::{File, Line};
use self::source::{ConfigText, NESTING_MAX};
use self::values::{epoch, id, socket_mode};
use super::error::Error;
use super::inherited::Inherited;
use super::model::Config;

/// Whether a file is meant for stock Sentinel, by its lines or else by its name.
pub(super) fn recognizes(path: &Path, text: &[u8]) -> bool {
    let is_directive = |line: &str| {
        let mut words = line.split_whitespace();
        let first = words.next().unwrap_or_default();
        // In TOML, these words could only be followed by `=` or `.`.
        (first.eq_ignore_ascii_case("sentinel") || first.eq_ignore_ascii_case("include"))
            && words
                .next()
                .is_some_and(|word| !word.starts_with(['=', '.']))
    };
    let text = String::from_utf8_lossy(text);
    text.split(['\r', '\n']).any(is_directive) || path.ends_with("sentinel.conf")
}

/// Also returns the warnings. The apps' addresses are not in the file, so the caller sets them
/// before it validates the whole.
pub(super) fn parse(path: &Path, text: &[u8]) -> Result<(Config, Vec<String>), Error> {
    interpret(path, ConfigText::read(path, text, NESTING_MAX)?)
}

/// Refuses `include`, so that made-up text opens no file.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse_alone(path: &Path, text: &[u8]) -> Result<(Config, Vec<String>), Error> {
    interpret(path, ConfigText::read(path, text, 0)?)
}

fn interpret(path: &Path, source: ConfigText) -> Result<(Config, Vec<String>), Error> {
    let mut file = File::new(path, source.lines, source.warnings);
    let directory = source.directory;
    let id = file.parsed("sentinel myid", id)?;
    let (mut masters, inherited_masters) = masters::take(&mut file, &directory, id.as_deref())?;
    let (tls_port, tls) = tls::take(&mut file, &directory)?;
    let socket_mode = file.parsed("unixsocketperm", socket_mode)?.flatten();
    let sentinel = listener::take(&mut file, tls_port, tls, &masters)?;
    for master in &mut masters {
        master.socket_mode = socket_mode.unwrap_or(master.socket_mode);
        master.tls = sentinel.tls_to_voters().cloned();
    }
    let inherited = Inherited {
        id,
        current_epoch: current_epoch(&mut file)?,
        masters: inherited_masters,
    };
    let config = Config {
        // Not under `dir`, which the stock file sets to /tmp.
        state_dir: path.with_extension("state"),
        sentinel,
        masters,
        inherited: Some(inherited),
        ..Config::default()
    };
    Ok((config, judge_leftovers(file)?))
}

/// Of several lines the highest wins, since an epoch must never be used twice.
fn current_epoch(file: &mut File<'_>) -> Result<u64, Error> {
    let lines = file.all("sentinel current-epoch");
    lines.iter().try_fold(0, |highest, line| {
        let epoch = epoch(line.value()?).map_err(|cause| line.error(cause))?;
        Ok(epoch.max(highest))
    })
}

/// Names each directive that nothing has taken.
fn judge_leftovers(mut file: File<'_>) -> Result<Vec<String>, Error> {
    for line in file.leftovers() {
        if let Some(why) = cannot_do_without(&line) {
            return Err(line.error(why));
        }
        if let Some(why) = is_ignored_because(&line) {
            file.warn(Some(&line), format!("ignored: {why}"));
        }
    }
    Ok(file.into_warnings())
}

fn cannot_do_without(line: &Line) -> Option<&'static str> {
    match line.directive.as_str() {
        "sentinel resolve-hostnames"
        | "sentinel announce-hostnames"
        | "sentinel deny-scripts-reconfig"
        | "sentinel master-reboot-down-after-period"
        | "sentinel primary-reboot-down-after-period" => None,
        other if other.starts_with("sentinel") => Some("unknown directive"),
        _ => None,
    }
}

/// `None` if standfast already behaves as the line asks.
fn is_ignored_because(line: &Line) -> Option<&'static str> {
    let value = line.arguments.last().map(|it| it.to_ascii_lowercase());
    match (
        line.directive.as_str(),
        value.as_deref().unwrap_or_default(),
    ) {
        ("daemonize" | "supervised" | "syslog-enabled", "no")
        | ("logfile" | "pidfile", "")
        | ("loglevel", "notice")
        | ("maxclients", "10000")
        | ("sentinel deny-scripts-reconfig", "yes")
        | ("sentinel resolve-hostnames" | "sentinel announce-hostnames", _)
        | ("latency-tracking-info-percentiles" | "acllog-max-len", _) => None,
        ("daemonize" | "pidfile", _) => Some("standfast stays in the foreground"),
        ("logfile" | "syslog-enabled", _) => Some("standfast logs to standard error"),
        ("sentinel deny-scripts-reconfig", _) => Some("scripts can be set only in the file"),
        (other, period) if other.ends_with("-reboot-down-after-period") => {
            (period != "0").then_some("a master that restarts without its data is always replaced")
        }
        _ => Some("standfast has no such setting"),
    }
}
