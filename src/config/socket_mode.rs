//! Who may connect to a Unix socket that standfast makes.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::str::FromStr;

/// A file's permission bits, written in octal as for `chmod` and Redis's `unixsocketperm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketMode(u32);

impl SocketMode {
    pub const OWNER_AND_GROUP: Self = Self(0o660);
}

impl FromStr for SocketMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Connecting takes the right to write. Demanding it for the owner also refuses TOML's
        // `0o660` and its like, which arrive here in decimal and would mean something else.
        let is_usable = |bits: &u32| (0o600..=0o777).contains(bits);
        let bits = u32::from_str_radix(text, 8).ok().filter(is_usable);
        bits.map(Self).ok_or_else(|| {
            "expected an octal mode from \"600\" to \"777\", such as \"660\"".to_owned()
        })
    }
}

impl From<SocketMode> for Permissions {
    fn from(mode: SocketMode) -> Self {
        Self::from_mode(mode.0)
    }
}
