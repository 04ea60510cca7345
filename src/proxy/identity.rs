//! What must be equal for two clients to use the same backend connection.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::resp::codec;

/// Has no `Debug`, so that a password cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Credentials {
    /// Redis has not yet said whether this client may come in without a password.
    #[default]
    Unproven,
    /// Redis let this client in without a password.
    Anonymous,
    Password {
        user: Bytes,
        password: Bytes,
    },
}

impl Credentials {
    pub fn password(user: &[u8], password: &[u8]) -> Self {
        Self::Password {
            user: Bytes::copy_from_slice(user),
            password: Bytes::copy_from_slice(password),
        }
    }

    /// The user's name in Redis's ACL.
    #[inline]
    pub fn user(&self) -> &[u8] {
        match self {
            Self::Password { user, .. } => user,
            Self::Unproven | Self::Anonymous => b"default",
        }
    }

    pub fn auth_command(&self) -> Option<Bytes> {
        match self {
            Self::Password { user, password } => {
                Some(codec::command(&[&b"AUTH"[..], user, password]))
            }
            Self::Unproven | Self::Anonymous => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn hello_command(self) -> Option<Bytes> {
        (self == Self::Resp3).then(|| codec::command(&["HELLO", "3"]))
    }

    /// What a blocking command answers at its deadline, and EXEC after a watched key changed.
    pub fn null(self) -> Bytes {
        Bytes::from_static(match self {
            Self::Resp2 => b"*-1\r\n",
            Self::Resp3 => b"_\r\n",
        })
    }
}

/// Redis gives more to a connection from loopback: it passes protected mode, and may run the
/// commands that are enabled for `local`. So a remote client's backend connections never come from
/// loopback, and Redis judges them as it would the client's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Locality {
    #[default]
    Local,
    Remote,
}

impl Locality {
    /// `from` is `None` on a Unix socket.
    pub fn of(from: Option<SocketAddr>) -> Self {
        match from.is_none_or(|from| from.ip().to_canonical().is_loopback()) {
            true => Self::Local,
            false => Self::Remote,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub credentials: Credentials,
    pub database: i64,
    pub protocol: Protocol,
    pub locality: Locality,
}

impl Identity {
    /// Whether a feed that serves `other` serves this too. A new password changes no rights.
    pub fn hears_like(&self, other: &Self) -> bool {
        use Credentials::Password;
        self.protocol == other.protocol
            && match (&self.credentials, &other.credentials) {
                (Password { user, .. }, Password { user: other, .. }) => user == other,
                (credentials, other) => credentials == other,
            }
    }

    /// Channels belong to no database.
    pub fn as_subscriber(&self) -> Self {
        Self {
            database: 0,
            ..self.clone()
        }
    }

    pub fn select_command(&self) -> Option<Bytes> {
        (self.database != 0).then(|| codec::command(&["SELECT", &self.database.to_string()]))
    }
}

/// How a client shows in `CLIENT LIST`. Empty means unset.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Labels {
    pub name: Bytes,
    pub library: Bytes,
    pub version: Bytes,
}

impl Labels {
    /// The commands that turn a connection labelled `previous` into one labelled like this.
    pub fn commands_from(&self, previous: &Self) -> impl Iterator<Item = Bytes> {
        let changes: [(&[&[u8]], _, _); 3] = [
            (&[b"CLIENT", b"SETNAME"], &self.name, &previous.name),
            (
                &[b"CLIENT", b"SETINFO", b"LIB-NAME"],
                &self.library,
                &previous.library,
            ),
            (
                &[b"CLIENT", b"SETINFO", b"LIB-VER"],
                &self.version,
                &previous.version,
            ),
        ];
        changes
            .into_iter()
            .filter(|(_, new, old)| new != old)
            .map(|(command, new, _)| codec::command(&[command, &[new]].concat()))
    }
}
