//! One set of permissions: the commands and the channels that go together in a request.

use super::commands;
use crate::config::glob;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Selector {
    /// The last rule that covers a command decides. With none, it is denied.
    rules: Vec<Rule>,
    channels: AclChannels,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AclChannels {
    All,
    Matching(Vec<String>),
}

impl AclChannels {
    pub const NONE: Self = Self::Matching(Vec::new());
}

#[derive(Debug, PartialEq, Eq)]
enum Rule {
    Allow(Commands),
    Deny(Commands),
}

#[derive(Debug, PartialEq, Eq)]
enum Commands {
    All,
    Category(String),
    Named(String),
    /// A command without subcommands, and its first argument: `+info|sentinel`.
    WithArgument(String, String),
}

impl Selector {
    /// Allows no command yet.
    pub fn new(channels: AclChannels) -> Self {
        let rules = Vec::new();
        Self { rules, channels }
    }

    pub fn everything() -> Self {
        Self {
            rules: vec![Rule::Allow(Commands::All)],
            channels: AclChannels::All,
        }
    }

    /// Allows these commands, and every channel.
    pub fn of<'a>(commands: impl Iterator<Item = &'a str>) -> Self {
        let allow = |name: &str| Rule::Allow(Commands::Named(name.to_owned()));
        Self {
            rules: commands.map(allow).collect(),
            channels: AclChannels::All,
        }
    }

    /// An error does not quote the word, which may be a password that lacks its `>`.
    pub fn apply(&mut self, word: &str) -> Result<(), &'static str> {
        let lower = word.to_ascii_lowercase();
        match (lower.as_str(), lower.split_at_checked(1)) {
            ("allcommands", _) => self.rules.push(Rule::Allow(Commands::All)),
            ("nocommands", _) => self.rules.push(Rule::Deny(Commands::All)),
            ("allchannels" | "&*", _) => self.channels = AclChannels::All,
            ("resetchannels", _) => self.channels = AclChannels::NONE,
            (_, Some(("&", _))) => match &mut self.channels {
                AclChannels::All => {
                    return Err("every channel is allowed: put resetchannels first");
                }
                AclChannels::Matching(patterns) => patterns.push(word[1..].to_owned()),
            },
            (_, Some(("+", name))) => self.rules.push(Rule::Allow(Commands::parse(name)?)),
            (_, Some(("-", name))) => match Commands::parse(name)? {
                Commands::WithArgument(..) => return Err("an argument can only be allowed"),
                commands => self.rules.push(Rule::Deny(commands)),
            },
            // A Sentinel has neither keys nor databases.
            ("allkeys" | "resetkeys" | "alldbs" | "resetdbs", _) | (_, Some(("~" | "%", _))) => {}
            _ if lower.starts_with("db=") => {}
            _ => return Err("there is no such rule; a password needs > before it"),
        }
        Ok(())
    }

    pub fn allows_command(&self, command: &str, arguments: &[&str]) -> bool {
        let decisive = self.rules.iter().rfind(|rule| match rule {
            Rule::Allow(commands) => commands.cover(command, arguments),
            // A file from Redis cannot deny Valkey's names, which would then be a way round it.
            Rule::Deny(commands) => std::iter::once(command)
                .chain(commands::redis_name(command))
                .any(|name| commands.cover(name, arguments)),
        });
        matches!(decisive, Some(Rule::Allow(_)))
    }

    pub fn allows_channels(&self, command: &str, arguments: &[&str]) -> bool {
        let AclChannels::Matching(patterns) = &self.channels else {
            return true;
        };
        let is_matched = |channel: &&str| patterns.iter().any(|it| glob::matches(it, channel));
        // A client's pattern could match more than ours does, unless the two are the same.
        let is_listed = |pattern: &&str| patterns.iter().any(|it| it == pattern);
        match command {
            "publish" => arguments.iter().take(1).all(is_matched),
            "subscribe" => arguments.iter().all(is_matched),
            "psubscribe" => arguments.iter().all(is_listed),
            _ => true,
        }
    }
}

impl Commands {
    /// Like Sentinel, refuses a name that it does not know: a misspelt `-` rule would deny nothing.
    fn parse(name: &str) -> Result<Self, &'static str> {
        let takes = |command, argument: &str| {
            commands::exists(command) && !commands::has_subcommands(command) && !argument.is_empty()
        };
        match (name.strip_prefix('@'), name.split_once('|')) {
            (Some("all"), _) => Ok(Self::All),
            (Some(category), _) if commands::is_category(category) => {
                Ok(Self::Category(category.to_owned()))
            }
            (Some(_), _) => Err("Sentinel has no such category"),
            _ if commands::exists(name) => Ok(Self::Named(name.to_owned())),
            (_, Some((command, argument))) if takes(command, argument) => {
                Ok(Self::WithArgument(command.to_owned(), argument.to_owned()))
            }
            _ => Err("Sentinel has no such command"),
        }
    }

    fn cover(&self, command: &str, arguments: &[&str]) -> bool {
        match self {
            Self::All => true,
            Self::Category(category) => commands::is_in_category(command, category),
            Self::Named(name) => commands::is_within(command, name),
            Self::WithArgument(name, argument) => {
                let first = arguments.first();
                name == command && first.is_some_and(|first| first.eq_ignore_ascii_case(argument))
            }
        }
    }
}
