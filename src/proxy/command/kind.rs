//! What the proxy needs to know of a command: where it may run, and whether it may run twice.

use serde::{Deserialize, Serialize};

use crate::metrics::proxy::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Channels {
    Plain,
    Pattern,
    Shard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Read,
    /// A read whose cursor means something only to one Redis process.
    Scan,
    /// A module's command that writes no key, but may change the module's own state.
    ModuleRead,
    /// The server flags it as a write, so all that it does is replicated.
    Write,
    /// `MIGRATE`, or a module's command that is flagged as neither a read nor a write.
    UnflaggedWrite,
    /// Any other command that is not known to be a read, such as `BGSAVE`.
    Maintenance,
    ConfigSet,
    Publish,
    /// EVALSHA or FCALL. It may write and then fail, so its error proves nothing.
    Script,
    /// A script whose body comes with it.
    Eval,
    /// One of their read-only forms.
    ReadScript,
    ScriptLoad,
    ScriptFlush,

    /// A pop or stream read whose timeout the proxy understands.
    Blocking,
    /// Any other command that the server flags as blocking.
    OpaqueBlocking,
    Wait,
    WaitAof,
    /// May stall or close the connection that it runs on, or looks at that connection.
    Admin,
    /// `CLIENT LIST` or `CLIENT KILL`: the same, and the proxy adds its own apps to the answer.
    Clients,
    /// Must get through while a script keeps the server busy.
    Rescue,
    /// The server does not list it.
    Unknown,

    Auth,
    Hello,
    Select,
    Reset,
    SetName,
    GetName,
    SetInfo,
    /// A CLIENT subcommand that the server does not list, as libraries send to probe for features.
    UnknownClient,

    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,

    Subscribe(Channels),
    Unsubscribe(Channels),
    Monitor,
    Tracking,
    Caching,
    /// Changes the connection for good, and is replayed on the next one.
    Setting,
    /// Tells the client about its backend connection, which must then stay its own.
    Introspect,

    ReplyMode,
    Quit,
    /// The start of an HTTP request, on which Redis hangs up.
    Http,
    /// Leaves request and reply behind, as replication and the script debugger do.
    Raw,
}

impl Kind {
    /// Runs at once and leaves the connection as it was.
    #[inline]
    pub fn is_shareable(self) -> bool {
        matches!(
            self,
            Self::Read
                | Self::Scan
                | Self::ModuleRead
                | Self::Write
                | Self::UnflaggedWrite
                | Self::Maintenance
                | Self::ConfigSet
                | Self::Publish
                | Self::ReadScript
                | Self::Script
                | Self::Eval
                | Self::ScriptLoad
                | Self::ScriptFlush
        )
    }

    /// All that it does is replicated, so a receipt can show that a node has nothing of it.
    #[inline]
    pub fn is_provable(self) -> bool {
        matches!(self, Self::Read | Self::Scan | Self::Write | Self::Publish) || self.is_script()
    }

    /// Its reply depends only on the client's identity and labels.
    pub fn is_handshake(self) -> bool {
        matches!(
            self,
            Self::Auth
                | Self::Hello
                | Self::Select
                | Self::Reset
                | Self::SetName
                | Self::GetName
                | Self::SetInfo
                | Self::UnknownClient
        )
    }

    /// May change the user, the database or the protocol in which later requests run.
    #[inline]
    pub fn changes_identity(self) -> bool {
        matches!(self, Self::Auth | Self::Hello | Self::Select | Self::Reset)
    }

    /// May change data, and so needs replicas' acknowledgement where that is asked for.
    #[inline]
    pub fn writes(self) -> bool {
        matches!(
            self,
            Self::Write
                | Self::UnflaggedWrite
                | Self::Script
                | Self::Eval
                | Self::Blocking
                | Self::OpaqueBlocking
                | Self::Unknown
        )
    }

    /// Running it twice would show.
    pub fn has_effect(self) -> bool {
        self.writes()
            || matches!(
                self,
                Self::ModuleRead
                    | Self::Maintenance
                    | Self::ConfigSet
                    | Self::Publish
                    | Self::Admin
                    | Self::Clients
            )
    }

    /// May run for ever, and its error text is not the server's alone.
    #[inline]
    pub fn is_script(self) -> bool {
        matches!(self, Self::Script | Self::Eval | Self::ReadScript)
    }

    pub fn may_publish(self) -> bool {
        self == Self::Publish || self.is_script()
    }

    pub fn is_subscription(self) -> bool {
        matches!(self, Self::Subscribe(_) | Self::Unsubscribe(_))
    }

    /// Redis may keep the connection waiting for as long as the client asked.
    pub fn blocks(self) -> bool {
        matches!(
            self,
            Self::Blocking | Self::OpaqueBlocking | Self::Wait | Self::WaitAof
        )
    }

    #[inline]
    pub fn class(self) -> Class {
        match self {
            Self::Read | Self::Scan | Self::ModuleRead => Class::Read,
            Self::Write | Self::UnflaggedWrite | Self::Maintenance | Self::ConfigSet => {
                Class::Write
            }
            Self::Script | Self::Eval | Self::ReadScript | Self::ScriptLoad | Self::ScriptFlush => {
                Class::Script
            }
            Self::Blocking | Self::OpaqueBlocking | Self::Wait | Self::WaitAof => Class::Blocking,
            Self::Multi | Self::Exec | Self::Discard | Self::Watch | Self::Unwatch => {
                Class::Transaction
            }
            Self::Publish | Self::Subscribe(_) | Self::Unsubscribe(_) => Class::PubSub,
            Self::Admin
            | Self::Clients
            | Self::Rescue
            | Self::Unknown
            | Self::Monitor
            | Self::Http
            | Self::Raw => Class::Other,
            _ => Class::Connection,
        }
    }
}
