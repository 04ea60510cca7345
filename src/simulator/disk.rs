//! What a node keeps on disk, and finds there when it starts again.

use crate::engine::simulated::Segment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Persistence {
    #[default]
    None,
    /// An RDB file, saved now and then and at shutdown. A master on Redis 6.2 ignores the
    /// replication id in it.
    Snapshots { master_keeps_id: bool },
    /// An append-only file, which has no replication id.
    Aof(Fsync),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fsync {
    Always,
    EverySecond,
    No,
}

/// How a node's process ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Shutdown,
    /// The kernel still writes out what the process gave it.
    Crash,
    PowerCut,
    DiskLost,
}

#[derive(Clone, Default)]
pub struct Image {
    pub data: Vec<usize>,
    /// Its place in the replication stream, if the file says.
    pub position: Option<Segment>,
}

#[derive(Default)]
pub struct Disk {
    pub persistence: Persistence,
    image: Image,
    /// Redis turns its AOF off while it takes a full copy.
    is_suspended: bool,
}

impl Disk {
    /// Makes `memory` survive a power cut.
    pub fn save(&mut self, memory: Image) {
        self.is_suspended = false;
        self.image = match self.persistence {
            Persistence::None => Image::default(),
            Persistence::Snapshots { .. } => memory,
            Persistence::Aof(_) => Image {
                position: None,
                ..memory
            },
        };
    }

    /// Whether this second's housekeeping saves. `is_due` says that the node has reason to anyway.
    pub fn saves_now(&self, is_due: bool) -> bool {
        !self.is_suspended && (is_due || self.persistence == Persistence::Aof(Fsync::EverySecond))
    }

    /// Keeps `memory` as it was before a full copy flushed it.
    pub fn suspend(&mut self, memory: Image) {
        if matches!(self.persistence, Persistence::Aof(_)) && !self.is_suspended {
            self.save(memory);
        }
        self.is_suspended = true;
    }

    /// What is left after the process ends.
    pub fn stop(&mut self, how: Exit, memory: Image) -> Image {
        let is_written = match (self.persistence, how) {
            (Persistence::Aof(_), _) if self.is_suspended => false,
            (_, Exit::Shutdown) | (Persistence::Aof(Fsync::Always), _) => true,
            (Persistence::Aof(_), Exit::Crash) => true,
            _ => false,
        };
        if how == Exit::DiskLost {
            self.save(Image::default());
        } else if is_written {
            self.save(memory);
        }
        self.is_suspended = false;
        self.image.clone()
    }

    /// The place in the stream that a start in this role recovers.
    pub fn position(&self, as_master: bool) -> Option<Segment> {
        let forgets = Persistence::Snapshots {
            master_keeps_id: false,
        };
        let position = self.image.position.clone();
        position.filter(|_| !(as_master && self.persistence == forgets))
    }
}
