//! Classifies requests from the server's `COMMAND` output, corrected by a short table of our own.

use serde::{Deserialize, Serialize};

use super::blocking::BlockingCall;
use super::cost;
use super::keys::KeySpecs;
use super::kind::{Channels, Kind};
use super::modules;
use super::names::Names;
use super::pure_reads::PureRead;
use crate::metrics::commands::{CommandId, CommandMetrics};
use crate::resp::{Arguments, view};

/// Where the server's flags mislead or say nothing. `a|b` is a subcommand, and a bare container
/// stands for its subcommands that nobody lists.
const OVERRIDES: &[(Kind, &str)] = &[
    (
        Kind::Read,
        "ping echo info time role lastsave lolwut command pubsub config|get script|exists \
        function|list function|dump acl|whoami acl|cat slowlog|get slowlog|len client|help",
    ),
    (Kind::Scan, "scan hscan sscan zscan"),
    (Kind::ConfigSet, "config|set"),
    // They change which commands there are, as the success of an unlisted one shows.
    (Kind::Unknown, "module|load module|loadex module|unload"),
    (Kind::UnflaggedWrite, "migrate"),
    (Kind::Publish, "publish spublish"),
    (Kind::Script, "evalsha fcall"),
    (Kind::Eval, "eval"),
    (Kind::ReadScript, "eval_ro evalsha_ro fcall_ro"),
    (Kind::ScriptLoad, "script|load"),
    (Kind::ScriptFlush, "script|flush"),
    (
        Kind::Blocking,
        "blpop brpop brpoplpush blmove blmpop bzpopmin bzpopmax bzmpop",
    ),
    (Kind::Wait, "wait"),
    (Kind::WaitAof, "waitaof"),
    (
        Kind::Admin,
        "debug shutdown replicaof slaveof failover acl|setuser acl|deluser acl|load \
        client|pause client|unpause client|unblock",
    ),
    (Kind::Clients, "client|list client|kill"),
    (Kind::Rescue, "script|kill function|kill function|stats"),
    (Kind::Auth, "auth"),
    (Kind::Hello, "hello"),
    (Kind::Select, "select"),
    (Kind::Reset, "reset"),
    (Kind::SetName, "client|setname"),
    (Kind::GetName, "client|getname"),
    (Kind::SetInfo, "client|setinfo"),
    (Kind::UnknownClient, "client"),
    (Kind::Multi, "multi"),
    (Kind::Exec, "exec"),
    (Kind::Discard, "discard"),
    (Kind::Watch, "watch"),
    (Kind::Unwatch, "unwatch"),
    (Kind::Subscribe(Channels::Plain), "subscribe"),
    (Kind::Subscribe(Channels::Pattern), "psubscribe"),
    (Kind::Subscribe(Channels::Shard), "ssubscribe"),
    (Kind::Unsubscribe(Channels::Plain), "unsubscribe"),
    (Kind::Unsubscribe(Channels::Pattern), "punsubscribe"),
    (Kind::Unsubscribe(Channels::Shard), "sunsubscribe"),
    (Kind::Monitor, "monitor"),
    (Kind::Tracking, "client|tracking"),
    (Kind::Caching, "client|caching"),
    (Kind::Setting, "readonly readwrite"),
    (
        Kind::Introspect,
        "client|id client|info client|getredir client|trackinginfo",
    ),
    (Kind::ReplyMode, "client|reply"),
    (Kind::Quit, "quit"),
    (Kind::Http, "post host:"),
    (Kind::Raw, "sync psync replconf script|debug"),
];

/// A command or a subcommand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Command {
    kind: Kind,
    #[serde(skip)]
    id: CommandId,
    /// The server flags it `fast`.
    is_fast: bool,
    is_from_module: bool,
    pub keys: KeySpecs,
    pub pure_read: Option<PureRead>,
    subcommands: Names<Command>,
}

impl Command {
    fn unlisted() -> Self {
        Self {
            kind: Kind::Unknown,
            id: CommandId::default(),
            is_fast: false,
            is_from_module: false,
            keys: KeySpecs::default(),
            pure_read: None,
            subcommands: Names::default(),
        }
    }

    #[inline(never)]
    fn subcommand(&self, word: Option<&[u8]>) -> Option<&Self> {
        self.subcommands.get(word?)
    }

    /// Whether it touches no other keys than `keys` finds. A module may touch any.
    pub fn names_its_keys(&self) -> bool {
        self.keys.is_complete() && !self.is_from_module
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandTable {
    commands: Names<Command>,
}

impl Default for CommandTable {
    fn default() -> Self {
        Self::from_reply(b"*0\r\n")
    }
}

impl CommandTable {
    /// Reads the RESP2 reply to `COMMAND`.
    pub fn from_reply(reply: &[u8]) -> Self {
        let mut table = Self {
            commands: Names::default(),
        };
        for description in view::elements(reply) {
            table.learn(description);
            let subcommands = view::elements(description).nth(9).unwrap_or_default();
            view::elements(subcommands).for_each(|subcommand| table.learn(subcommand));
        }
        for (kind, names) in OVERRIDES {
            names
                .split_whitespace()
                .for_each(|name| table.entry(name.as_bytes()).kind = *kind);
        }
        table
    }

    /// Gives each command the id under which it is counted.
    pub fn numbered(mut self, metrics: &CommandMetrics) -> Self {
        for (name, command) in self.commands.iter_mut() {
            let name = name.escape_ascii();
            command.id = metrics.id_of(&name.to_string());
            for (word, subcommand) in command.subcommands.iter_mut() {
                subcommand.id = metrics.id_of(&format!("{name}|{}", word.escape_ascii()));
            }
        }
        self
    }

    #[inline(always)]
    pub fn find(&self, request: &[u8]) -> Option<&Command> {
        let mut words = Arguments::new(request);
        let command = self.commands.get(words.next()?)?;
        Some(match command.subcommands.is_empty() {
            true => command,
            false => command.subcommand(words.next()).unwrap_or(command),
        })
    }

    #[inline(always)]
    pub fn classify(&self, request: &[u8]) -> (Kind, CommandId) {
        let Some(command) = self.find(request) else {
            return (Kind::Unknown, CommandId::default());
        };
        let kind = match command.kind {
            Kind::OpaqueBlocking => classify_blocking(request),
            // Only an error can come of these, so nothing may count on their effect.
            Kind::Multi | Kind::Discard | Kind::Reset if Arguments::new(request).count() > 1 => {
                Kind::Read
            }
            kind => kind,
        };
        (kind, command.id)
    }

    /// Whether the server has said where its commands' keys are.
    pub fn knows_keys(&self) -> bool {
        self.commands
            .get(b"get")
            .is_some_and(Command::names_its_keys)
    }

    /// Whether a hash's fields can expire on this server.
    pub fn has_field_expiry(&self) -> bool {
        self.commands.get(b"hpttl").is_some()
    }

    /// Whether the request cannot be what keeps a server from answering.
    pub fn is_quick(&self, request: &[u8]) -> bool {
        let entry = (Arguments::new(request).next()).and_then(|name| self.commands.get(name));
        cost::is_quick(request, entry.is_some_and(|entry| entry.is_fast))
    }

    /// As Redis names the command in `CLIENT LIST`. An unlisted word may be a mistyped password.
    pub fn name_of(&self, request: &[u8]) -> Option<String> {
        let mut words = Arguments::new(request);
        let (command, next) = (words.next()?, words.next());
        let entry = self.commands.get(command)?;
        let subcommand = next.filter(|_| entry.subcommand(next).is_some());
        let name = Vec::from_iter([command].into_iter().chain(subcommand)).join(&b'|');
        Some(String::from_utf8_lossy(&name).to_lowercase())
    }

    fn learn(&mut self, description: &[u8]) {
        let mut fields = view::elements(description);
        let (Some(name), Some(flags)) = (fields.next().and_then(view::text), fields.nth(1)) else {
            return;
        };
        let name = name.to_ascii_lowercase();
        let flagged =
            |flag: &[u8]| view::elements(flags).any(|found| view::text(found) == Some(flag));
        // Redis 6.2 has no flag for this, but by custom only a module's commands have a dot.
        let is_from_module = flagged(b"module") || name.contains(&b'.');
        let kind = match &name[..] {
            // Redis 6.2 has no such flag.
            b"xread" | b"xreadgroup" => Kind::OpaqueBlocking,
            _ if flagged(b"blocking") => Kind::OpaqueBlocking,
            _ if name.starts_with(b"client|") => Kind::Setting,
            _ if name.starts_with(b"command|") || name.starts_with(b"pubsub|") => Kind::Read,
            _ if flagged(b"readonly") && is_from_module && !modules::is_repeatable(&name) => {
                Kind::ModuleRead
            }
            _ if flagged(b"readonly") => Kind::Read,
            _ if flagged(b"write") => Kind::Write,
            _ if is_from_module => Kind::UnflaggedWrite,
            _ => Kind::Maintenance,
        };
        let command = self.entry(&name);
        (command.kind, command.is_fast) = (kind, flagged(b"fast"));
        command.is_from_module = is_from_module;
        command.keys = KeySpecs::of(description, flagged(b"movablekeys"));
        command.pure_read = PureRead::named(&name).filter(|_| command.names_its_keys());
    }

    fn entry(&mut self, name: &[u8]) -> &mut Command {
        let mut parts = name.splitn(2, |byte| *byte == b'|');
        let container = parts.next().unwrap_or_default();
        let command = (self.commands).get_or_insert_with(container, Command::unlisted);
        match parts.next() {
            Some(word) => (command.subcommands).get_or_insert_with(word, Command::unlisted),
            None => command,
        }
    }
}

/// A stream read blocks only when it is told to.
fn classify_blocking(request: &[u8]) -> Kind {
    let name = Arguments::new(request).next().unwrap_or_default();
    let otherwise = match &name.to_ascii_lowercase()[..] {
        b"xread" => Kind::Read,
        b"xreadgroup" => Kind::Write,
        _ => return Kind::OpaqueBlocking,
    };
    BlockingCall::parse(request).map_or(otherwise, |_| Kind::Blocking)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::codec;

    fn describe(name: &str, flag: &str, subcommands: &[String]) -> String {
        let (unused, count) = (":0\r\n".repeat(6), subcommands.len());
        format!(
            "*10\r\n+{name}\r\n:-1\r\n*1\r\n+{flag}\r\n{unused}*{count}\r\n{}",
            subcommands.concat()
        )
    }

    #[test]
    fn kinds_come_from_flags_overrides_and_arguments() {
        let commands = [
            describe("JSON.GET", "readonly", &[]),
            describe(
                "ft.cursor",
                "",
                &[describe("ft.cursor|read", "readonly", &[])],
            ),
            describe("other.get", "readonly", &[]),
            describe("json.set", "write", &[]),
            describe("module.pop", "blocking", &[]),
            describe("evalsha", "noscript", &[]),
            describe("xread", "readonly", &[]),
            describe("object", "", &[describe("object|freq", "readonly", &[])]),
            describe("client", "", &[describe("client|no-touch", "", &[])]),
        ];
        let table = CommandTable::from_reply(format!("*9\r\n{}", commands.concat()).as_bytes());
        for (line, kind) in [
            ("json.get k", Kind::Read),
            ("FT.CURSOR READ index 1", Kind::ModuleRead),
            ("other.get k", Kind::ModuleRead),
            ("Json.Set k", Kind::Write),
            ("module.pop k", Kind::OpaqueBlocking),
            ("EVALSHA 0 0", Kind::Script),
            ("XREAD STREAMS block 0", Kind::Read),
            ("XREAD COUNT 1 block 0 STREAMS s $", Kind::Blocking),
            ("OBJECT FREQ k", Kind::Read),
            ("CLIENT NO-TOUCH on", Kind::Setting),
            ("CLIENT MAINT_NOTIFICATIONS on", Kind::UnknownClient),
            ("MULTI", Kind::Multi),
            ("MULTI now", Kind::Read),
            ("nonesuch", Kind::Unknown),
        ] {
            let request = codec::command(&line.split(' ').collect::<Vec<_>>());
            assert_eq!(table.classify(&request).0, kind, "{line}");
        }
    }
}
