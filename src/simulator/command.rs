//! The commands that apps send and nodes understand, and the state that they leave on a connection.

use std::io::Write;

use crate::engine::Time;
use crate::proxy::simulated::Roll;
use crate::resp::Arguments;

/// A request's number in the ledger. It travels as the command's key.
pub type Tag = usize;

/// One of the few keys that the near cache keeps.
pub type Key = usize;
pub const CACHED_KEYS: usize = 2;
/// Each of them gets one in so many of the writes.
const WRITE_RARITY: usize = 12;

/// A set of channels, one bit each.
pub type ChannelSet = u8;

const UNUSED_CHANNEL: ChannelSet = 1 << (ChannelSet::BITS - 1);

/// The reply to `COMMAND`, cut down to the commands that the proxy does not know by itself.
pub const COMMAND_REPLY: &[u8] = b"*4\r\n\
    *6\r\n+zscore\r\n:3\r\n*2\r\n+readonly\r\n+fast\r\n:1\r\n:1\r\n:1\r\n\
    *3\r\n+get\r\n:2\r\n*2\r\n+readonly\r\n+fast\r\n\
    *6\r\n+incrby\r\n:3\r\n*2\r\n+write\r\n+fast\r\n:1\r\n:1\r\n:1\r\n\
    *3\r\n+client|no-evict\r\n:3\r\n*0\r\n";

/// The user whose password no node accepts.
pub const UNKNOWN_USER: usize = 3;

/// What a connection has been set up with. Zero is the default of each number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallerState {
    pub user: usize,
    pub database: usize,
    pub is_resp3: bool,
    pub name: usize,
    pub channels: ChannelSet,
    pub is_tracking: bool,
    pub no_evict: bool,
    pub watch: Option<Tag>,
}

/// One of the messages that a worker publishes around a batch of writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedMark {
    pub channel: u64,
    pub source: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataCommand {
    Get(Tag),
    /// A read that the near cache can answer. Its reply is a score, which the protocols write differently.
    Score(Key),
    /// `PTTL`, which only the cache sends.
    Lifetime(Key),
    /// A `PING` that the proxy itself sends has no tag.
    Ping(Option<Tag>),
    Incr(Tag),
    Publish(Tag, ChannelSet),
    /// A script that writes.
    Eval(Tag),
    /// A script that writes and then fails.
    EvalFailing(Tag),
    /// A script that the node does not know.
    EvalSha(Tag),
    /// `BLPOP`, with its timeout.
    Pop(Tag, Time),

    Multi,
    Exec,
    Discard,
    Watch(Tag),

    Auth(usize),
    /// With whether it asks for RESP3, or `None` if it leaves the protocol as it is.
    Hello(Option<bool>),
    Select(usize),
    Reset,
    SetName(usize),
    GetName,
    Tracking(bool),
    NoEvict(bool),
    Subscribe(ChannelSet),
    Unsubscribe(ChannelSet),

    /// Cancels the pop on this wire.
    Unblock(usize),

    // Only confirmations and receipts need these.
    Kill(usize),
    InfoStatistics,
    InfoServer,
    /// Asks whether a user may publish marks, which user 2 may not.
    DryRun {
        is_allowed: bool,
    },
    Mark(PublishedMark),
    /// `SUBSCRIBE` to the marks of one worker.
    Listen(u64),
    /// `SUBSCRIBE` or `UNSUBSCRIBE` for the roll at this place in `Roll::ALL`.
    Attend(usize, bool),
    CountRolls,
    Info,
    Noop,
    Wait(usize, Time),
}

impl CallerState {
    /// Takes in a command that succeeded.
    pub fn apply(&mut self, command: DataCommand) {
        match command {
            DataCommand::Auth(user) => self.user = user,
            DataCommand::Hello(Some(is_resp3)) => self.is_resp3 = is_resp3,
            DataCommand::Select(database) => self.database = database,
            DataCommand::Reset => *self = Self::default(),
            DataCommand::SetName(name) => self.name = name,
            DataCommand::Tracking(on) => self.is_tracking = on,
            DataCommand::NoEvict(on) => self.no_evict = on,
            DataCommand::Subscribe(channels) => self.channels |= channels,
            DataCommand::Unsubscribe(channels) => self.channels &= !channels,
            DataCommand::Watch(tag) => self.watch = Some(tag),
            DataCommand::Exec | DataCommand::Discard => self.watch = None,
            _ => {}
        }
    }

    /// What even a shared connection must have.
    pub fn identity(self) -> (usize, usize, bool) {
        (self.user, self.database, self.is_resp3)
    }
}

/// The channels of a set, each as a set of its own.
pub fn each_channel(channels: ChannelSet) -> impl Iterator<Item = ChannelSet> {
    (0..ChannelSet::BITS)
        .map(|bit| 1 << bit)
        .filter(move |channel| channels & channel != 0)
}

impl DataCommand {
    /// The tag of a command whose runs the ledger records.
    pub fn tag(self) -> Option<Tag> {
        match self {
            Self::Get(tag)
            | Self::Ping(Some(tag))
            | Self::Incr(tag)
            | Self::Publish(tag, _)
            | Self::Eval(tag)
            | Self::EvalFailing(tag)
            | Self::EvalSha(tag)
            | Self::Pop(tag, _) => Some(tag),
            _ => None,
        }
    }

    pub fn writes(self) -> bool {
        matches!(
            self,
            Self::Incr(_) | Self::Eval(_) | Self::EvalFailing(_) | Self::Pop(..)
        )
    }

    /// The cached key that it changes. A script does not declare that.
    pub fn written_key(self) -> Option<Key> {
        let tag = self
            .tag()
            .filter(|_| self.writes() && !matches!(self, Self::Pop(..)))?;
        Some(tag % WRITE_RARITY).filter(|key| *key < CACHED_KEYS)
    }

    pub fn has_effect(self) -> bool {
        self.writes()
            || matches!(
                self,
                Self::Publish(..) | Self::EvalSha(_) | Self::Noop | Self::Mark(_)
            )
    }

    pub fn changes_identity(self) -> bool {
        matches!(
            self,
            Self::Auth(_) | Self::Hello(_) | Self::Select(_) | Self::Reset
        )
    }

    pub fn encode(self, output: &mut Vec<u8>) {
        let switch = |on| if on { "on" } else { "off" };
        let names = |channels| {
            let names: Vec<_> = each_channel(channels).map(|it| it.to_string()).collect();
            names.join(" ")
        };
        let line = match self {
            Self::Get(tag) => format!("GET {tag}"),
            Self::Ping(Some(tag)) => format!("PING {tag}"),
            Self::Score(key) => format!("ZSCORE k{key} member"),
            Self::Incr(tag) if let Some(key) = self.written_key() => format!("INCRBY k{key} {tag}"),
            Self::Incr(tag) => format!("INCRBY other {tag}"),
            Self::Publish(tag, channel) => format!("PUBLISH {channel} {tag}"),
            Self::Eval(tag) => format!("EVAL write 1 {tag}"),
            Self::EvalFailing(tag) => format!("EVAL fail 1 {tag}"),
            Self::EvalSha(tag) => format!("EVALSHA unknown 1 {tag}"),
            Self::Pop(tag, timeout) => format!("BLPOP {tag} {}", timeout.as_secs_f64()),
            Self::Multi => "MULTI".into(),
            Self::Exec => "EXEC".into(),
            Self::Discard => "DISCARD".into(),
            Self::Watch(tag) => format!("WATCH {tag}"),
            Self::Auth(user) => format!("AUTH {user} secret"),
            Self::Hello(Some(is_resp3)) => format!("HELLO {}", 2 + u8::from(is_resp3)),
            Self::Select(database) => format!("SELECT {database}"),
            Self::Reset => "RESET".into(),
            Self::SetName(name) => format!("CLIENT SETNAME {name}"),
            Self::GetName => "CLIENT GETNAME".into(),
            Self::Tracking(on) => format!("CLIENT TRACKING {}", switch(on)),
            Self::NoEvict(on) => format!("CLIENT NO-EVICT {}", switch(on)),
            Self::Subscribe(channels) => format!("SUBSCRIBE {}", names(channels)),
            Self::Unsubscribe(channels) => format!("UNSUBSCRIBE {}", names(channels)),
            _ => unreachable!("no app sends {self:?}"),
        };
        write!(output, "*{}\r\n", line.split(' ').count()).unwrap();
        for word in line.split(' ') {
            write!(output, "${}\r\n{word}\r\n", word.len()).unwrap();
        }
    }

    /// Panics on anything else, which only a proxy that mixes up bytes would send.
    pub fn parse(request: &[u8]) -> Self {
        let words = Arguments::new(request).map(|word| str::from_utf8(word).unwrap());
        let words: Vec<_> = words.collect();
        let number = |word: &str| word.parse::<usize>().unwrap();
        let channels = |names: &[&str]| names.iter().map(|name| number(name) as ChannelSet).sum();
        let worker =
            |name: &str| u64::from_str_radix(name.strip_prefix("__standfast__:mark:")?, 16).ok();
        match words[..] {
            ["CLIENT", "KILL", "ID", id] => Self::Kill(number(id)),
            ["CLIENT", "UNBLOCK", id, "ERROR"] => Self::Unblock(number(id)),
            ["GET", tag] => Self::Get(number(tag)),
            ["PING"] => Self::Ping(None),
            ["PING", tag] => Self::Ping(Some(number(tag))),
            ["ZSCORE", key, "member"] => Self::Score(number(&key[1..])),
            ["PTTL", key] => Self::Lifetime(number(&key[1..])),
            ["INCRBY", _, tag] => Self::Incr(number(tag)),
            ["PUBLISH", _, ""] => Self::Noop,
            ["PUBLISH", name, text] if let Some(channel) = worker(name) => {
                let [source, number] =
                    [&text[..12], &text[12..]].map(|it| u64::from_str_radix(it, 16).unwrap());
                Self::Mark(PublishedMark {
                    channel,
                    source,
                    number,
                })
            }
            ["SUBSCRIBE", name] if let Some(channel) = worker(name) => Self::Listen(channel),
            [verb, name]
                if let Some(roll) = Roll::ALL.iter().position(|it| it.channel() == name) =>
            {
                Self::Attend(roll, verb == "SUBSCRIBE")
            }
            ["PUBSUB", "NUMSUB", ..] => Self::CountRolls,
            ["ACL", "DRYRUN", user, ..] => Self::DryRun {
                is_allowed: user != "2",
            },
            ["INFO", "commandstats"] => Self::InfoStatistics,
            ["INFO", "server"] => Self::InfoServer,
            ["PUBLISH", channel, tag] => Self::Publish(number(tag), channels(&[channel])),
            ["EVAL", "write", "1", tag] => Self::Eval(number(tag)),
            ["EVAL", "fail", "1", tag] => Self::EvalFailing(number(tag)),
            ["EVALSHA", _, "1", tag] => Self::EvalSha(number(tag)),
            ["BLPOP", tag, seconds] => {
                Self::Pop(number(tag), Time::from_secs_f64(seconds.parse().unwrap()))
            }
            ["MULTI"] => Self::Multi,
            ["EXEC"] => Self::Exec,
            ["DISCARD"] => Self::Discard,
            ["WATCH", tag] => Self::Watch(number(tag)),
            ["AUTH", user, "secret"] => Self::Auth(number(user)),
            ["HELLO"] => Self::Hello(None),
            ["HELLO", version] => Self::Hello(Some(version == "3")),
            ["SELECT", database] => Self::Select(number(database)),
            ["RESET"] => Self::Reset,
            ["CLIENT", "SETNAME", ""] => Self::SetName(0),
            ["CLIENT", "SETNAME", name] => Self::SetName(number(name)),
            ["CLIENT", "GETNAME"] => Self::GetName,
            ["CLIENT", "TRACKING", switch] => Self::Tracking(switch == "on"),
            ["CLIENT", "NO-EVICT", switch] => Self::NoEvict(switch == "on"),
            ["SUBSCRIBE", ref names @ ..] => Self::Subscribe(channels(names)),
            ["UNSUBSCRIBE", "__standfast__:nothing"] => Self::Unsubscribe(UNUSED_CHANNEL),
            ["UNSUBSCRIBE", ref names @ ..] => Self::Unsubscribe(channels(names)),
            ["INFO", "replication"] => Self::Info,
            ["WAIT", replicas, milliseconds] => Self::Wait(
                number(replicas),
                Time::from_millis(number(milliseconds) as u64),
            ),
            _ => panic!("a node is sent {words:?}"),
        }
    }
}
