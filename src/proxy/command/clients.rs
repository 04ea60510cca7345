//! What `CLIENT LIST` and `CLIENT KILL` mean for the proxy's own apps, which Redis cannot see.
//!
//! Redis answers first. That way it judges the user's rights and the syntax.

use std::collections::HashSet;
use std::fmt::Write;
use std::mem::discriminant;

use bytes::Bytes;

use crate::apps::{App, Filter, Found, Query};
use crate::resp::{Arguments, parse_integer, view};

/// Redis's answer to `CLIENT KILL address` for an address that is none of its own.
const NO_SUCH_CLIENT: &[u8] = b"-ERR No such client";
/// Parsers of `CLIENT LIST` expect these, and they mean nothing for an app of the proxy.
const BUFFERS: &str = "sub=0 psub=0 ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 \
                       rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r";

/// `None` if Redis's reply is the whole answer.
pub(crate) fn query(request: &[u8], reply: &[u8]) -> Option<Query> {
    if view::is_error(reply) && !reply.starts_with(NO_SUCH_CLIENT) {
        return None;
    }
    let mut words = Arguments::new(request).skip(1);
    let closes = words.next()?.eq_ignore_ascii_case(b"kill");
    let words: Vec<&str> = words.map(str::from_utf8).collect::<Result<_, _>>().ok()?;
    let mut query = Query {
        closes,
        // Redis's own line for a pinned connection stands for its app.
        skips_pinned: !closes,
        ..Query::default()
    };
    match words[..] {
        [address] if closes => query.filters = vec![(Filter::Address(address.to_owned()), true)],
        _ => {
            query.skips_asker = closes;
            apply_filters(&mut query, &words)?;
        }
    }
    Some(query)
}

/// `None` for a filter that the proxy cannot judge, so that no app is closed on a guess.
fn apply_filters(query: &mut Query, mut words: &[&str]) -> Option<()> {
    while let [name, value, rest @ ..] = words {
        words = rest;
        let (name, text) = (name.to_ascii_lowercase(), (*value).to_owned());
        // Valkey can negate each.
        let (name, must_pass) = name
            .strip_prefix("not-")
            .map_or((&*name, true), |it| (it, false));
        let filter = match (name, &*value.to_ascii_lowercase()) {
            ("skipme", answer) => {
                query.skips_asker = answer == "yes";
                continue;
            }
            ("id", _) => {
                let more = rest.iter().map_while(|word| word.parse::<u64>().ok());
                let ids = Vec::from_iter([value.parse().ok()?].into_iter().chain(more));
                words = &rest[ids.len() - 1..];
                Filter::Id(ids)
            }
            ("addr", _) => Filter::Address(text),
            ("ip", _) => Filter::Ip(text),
            ("laddr", _) => Filter::Listen(text),
            ("name", _) => Filter::Name(text),
            ("user", _) => Filter::User(text),
            ("lib-name", _) => Filter::Library(text),
            ("lib-ver", _) => Filter::LibraryVersion(text),
            ("db", _) => Filter::Database(value.parse().ok()?),
            ("maxage", _) => Filter::AgeMin(value.parse().ok()?),
            ("idle", _) => Filter::IdleMin(value.parse().ok()?),
            ("type", kind @ ("normal" | "pubsub")) => Filter::Subscriber(kind == "pubsub"),
            ("type", _) => Filter::Nobody,
            ("flags", _) if *value == "P" || *value == "N" && !query.closes => {
                Filter::Subscriber(*value == "P")
            }
            _ => return None,
        };
        // Of a repeated filter, Redis takes the last.
        let is_same = |it: &Filter| discriminant(it) == discriminant(&filter);
        (query.filters).retain(|(earlier, sense)| !(is_same(earlier) && *sense == must_pass));
        query.filters.push((filter, must_pass));
    }
    Some(())
}

/// Redis's reply, with what its query has found.
pub(crate) fn amend(reply: Bytes, found: &Found) -> Bytes {
    match (reply[0], view::text(&reply)) {
        (kind @ (b'$' | b'='), _) => {
            let start = memchr::memchr(b'\n', &reply).map_or(0, |end| end + 1);
            let own = String::from_utf8_lossy(&reply[start..reply.len() - 2]);
            let own = own
                .split_inclusive('\n')
                .map(|line| unname(line, &found.pooled));
            let text = own.collect::<String>() + &lines(&found.apps);
            format!("{}{}\r\n{text}\r\n", char::from(kind), text.len()).into()
        }
        _ if found.apps.is_empty() => reply,
        (b':', Some(count)) => {
            let count = parse_integer(count).unwrap_or(0) + found.apps.len() as i64;
            format!(":{count}\r\n").into()
        }
        _ => Bytes::from_static(b"+OK\r\n"),
    }
}

/// An app has a line of its own, so a connection that it has borrowed must not show its name too.
fn unname(line: &str, pooled: &HashSet<u64>) -> String {
    let id = line
        .split(' ')
        .next()
        .and_then(|first| first.split_once("id=")?.1.parse().ok());
    if !id.is_some_and(|id| pooled.contains(&id)) {
        return line.to_owned();
    }
    let blank = |field| match str::split_once(field, '=') {
        Some((key @ ("name" | "lib-name" | "lib-ver"), _)) => &field[..=key.len()],
        _ => field,
    };
    Vec::from_iter(line.trim_end().split(' ').map(blank)).join(" ") + "\n"
}

fn lines(apps: &[App]) -> String {
    // Redis allows no space in a name, but the path of a Unix socket may have one.
    let word = |text: &str| text.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
    let mut lines = String::new();
    for app in apps {
        let App {
            id,
            age_seconds,
            idle_seconds,
            database,
            protocol,
            ..
        } = app;
        let [address, listen, name, user, library, version] = [
            &app.address,
            &app.listen,
            &app.name,
            &app.user,
            &app.library,
            &app.library_version,
        ]
        .map(|it| word(it));
        let flags = if app.subscriber { 'P' } else { 'N' };
        let command = app.last_command.as_deref().unwrap_or("NULL");
        writeln!(
            lines,
            "id={id} addr={address} laddr={listen} fd=-1 name={name} age={age_seconds} \
             idle={idle_seconds} flags={flags} db={database} {BUFFERS} cmd={command} user={user} \
             redir=-1 resp={protocol} lib-name={library} lib-ver={version}"
        )
        .expect("a string takes any text");
    }
    lines
}
