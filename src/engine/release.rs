//! Which server can load which other's snapshot.

use std::fmt;

use crate::resp::InfoFields;

/// Valkey began as Redis 7.2, and wrote that release's snapshots until its own ninth.
const FORK: (u32, u32) = (7, 2);
const VALKEY_WITH_OWN_FORMAT: (u32, u32) = (9, 0);

/// Major and minor version. A patch release never changes the format of snapshots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    Redis((u32, u32)),
    Valkey((u32, u32)),
}

impl Release {
    pub fn parse(fields: &InfoFields) -> Option<Self> {
        let version = |name| {
            let mut numbers = fields.text(name)?.split('.').map(str::parse);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        };
        (version("valkey_version").map(Self::Valkey)).or(version("redis_version").map(Self::Redis))
    }

    /// Whether `replica` may be unable to take a full copy from this one.
    pub fn is_too_new_for(self, replica: Self) -> bool {
        match (self, replica) {
            (Self::Redis(own), Self::Redis(theirs)) | (Self::Valkey(own), Self::Valkey(theirs)) => {
                own > theirs
            }
            (Self::Redis(own), Self::Valkey(_)) => own > FORK,
            (Self::Valkey(own), Self::Redis(theirs)) => {
                own >= VALKEY_WITH_OWN_FORMAT || theirs < FORK
            }
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redis((major, minor)) => write!(formatter, "Redis {major}.{minor}"),
            Self::Valkey((major, minor)) => write!(formatter, "Valkey {major}.{minor}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> Release {
        let info = match text.strip_prefix('v') {
            Some(version) => format!("redis_version:7.2.4\r\nvalkey_version:{version}\r\n"),
            None => format!("redis_version:{text}\r\n"),
        };
        Release::parse(&InfoFields::new(&info)).unwrap()
    }

    #[test]
    fn a_master_is_too_new_for_a_replica_that_may_not_know_its_snapshots() {
        for (master, replica, is_too_new) in [
            ("7.0.15", "7.0.2", false),
            ("7.0.15", "8.8.0", false),
            ("8.10.0", "8.8.0", true),
            ("7.2.5", "v8.0.1", false),
            ("7.4.0", "v9.0.0", true),
            ("v8.1.0", "7.2.5", false),
            ("v8.1.0", "7.0.15", true),
            ("v9.0.0", "8.8.0", true),
        ] {
            assert_eq!(
                release(master).is_too_new_for(release(replica)),
                is_too_new,
                "{master} {replica}"
            );
        }
    }
}
