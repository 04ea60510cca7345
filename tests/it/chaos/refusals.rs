//! What can keep a write or its marks from running. A node refuses with `LOADING`
//! after the faults that restart it.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::rig::Redis;

/// How many times a refusal begins and ends, so that some end with a batch under way.
const ROUNDS: usize = 10;
const LASTS: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refusal {
    Busy,
    NoReplicas,
    DiskError,
    OutOfMemory,
    ChangedAcl,
}

impl Refusal {
    pub const ALL: [Self; 5] = [
        Self::Busy,
        Self::NoReplicas,
        Self::DiskError,
        Self::OutOfMemory,
        Self::ChangedAcl,
    ];

    pub fn strike(self, node: &Redis) {
        // A directory in the snapshot's place makes a save fail.
        let snapshot = node.directory().join("dump.rdb");
        if self == Self::DiskError {
            let _ = fs::remove_file(&snapshot);
            fs::create_dir(&snapshot).unwrap();
        }
        let (begin, end) = self.commands();
        for _ in 0..ROUNDS {
            run(node, begin);
            sleep(LASTS);
            run(node, &[end, &["CLIENT KILL TYPE normal"]].concat());
            sleep(LASTS);
        }
        let _ = fs::remove_dir(snapshot);
        // A failover meanwhile may have saved the refusal for the node's next start.
        run(node, &["CONFIG REWRITE"]);
    }

    fn commands(self) -> (&'static [&'static str], &'static [&'static str]) {
        const SPIN: &str = "EVAL 'for i = 1, 3e6 do end' 0";
        match self {
            Self::Busy => (
                &["CONFIG SET lua-time-limit 1", SPIN],
                &["CONFIG SET lua-time-limit 5000"],
            ),
            Self::NoReplicas => (
                &["CONFIG SET min-replicas-to-write 9"],
                &["CONFIG SET min-replicas-to-write 0"],
            ),
            Self::DiskError => (
                &["CONFIG SET save '9999 1'", "BGSAVE"],
                &["CONFIG SET save ''"],
            ),
            Self::OutOfMemory => (&["CONFIG SET maxmemory 1"], &["CONFIG SET maxmemory 0"]),
            Self::ChangedAcl => (
                &["ACL SETUSER default -publish"],
                &["ACL SETUSER default +publish"],
            ),
        }
    }
}

/// A replica refuses some of them. A failover may close the connection, and then all are repeated.
fn run(node: &Redis, commands: &[&str]) {
    crate::rig::eventually("the node takes the commands", || {
        let mut client = node.client();
        commands
            .iter()
            .all(|command| client.try_call(command).is_ok())
    });
}
