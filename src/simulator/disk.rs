//! What a node keeps on disk, and finds there when it starts again.

use crate::engine::simulated::Segment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Persistence {
    None,
    /// An RDB file, saved now and then and at shutdown. A master on Redis 6.2 ignores the
    /// replication id in it.
    Snapshots {
        master_keeps_id: bool,
    },
    /// It has no replication id.
    Aof(Fsync),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fsync {
    Always,
    EverySecond,
    No,
}

/// How a node's process ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    Shutdown,
    /// The kernel still writes out what the process gave it.
    Crash,
    PowerCut,
    DiskLost,
}

#[derive(Clone, Default)]
pub(super) struct Image {
    pub data: Vec<usize>,
    /// Its place in the replication stream, if the file says.
    pub position: Option<Segment>,
}

pub(super) struct Disk {
    pub persistence: Persistence,
    image: Image,
    /// Redis turns its AOF off while it takes a full copy.
    is_suspended: bool,
}

impl Disk {
    pub(super) fn new() -> Self {
        Self {
            persistence: Persistence::None,
            image: Image::default(),
            is_suspended: false,
        }
    }

    /// Makes `memory` survive a power cut.
    pub(super) fn save(&mut self, memory: Image) {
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

    /// Whether this second's housekeeping saves.
    pub(super) fn saves_now(&self, is_due: bool) -> bool {
        !self.is_suspended && (is_due || self.persistence == Persistence::Aof(Fsync::EverySecond))
    }

    /// Keeps `memory` as it was before a full copy flushed it.
    pub(super) fn suspend(&mut self, memory: Image) {
        if matches!(self.persistence, Persistence::Aof(_)) && !self.is_suspended {
            self.save(memory);
        }
        self.is_suspended = true;
    }

    /// What is left after the process ends.
    pub(super) fn stop(&mut self, how: Stop, memory: Image) -> Image {
        let is_written = match (self.persistence, how) {
            (Persistence::Aof(_), _) if self.is_suspended => false,
            (_, Stop::Shutdown) | (Persistence::Aof(Fsync::Always), _) => true,
            (Persistence::Aof(_), Stop::Crash) => true,
            _ => false,
        };
        if how == Stop::DiskLost {
            self.save(Image::default());
        } else if is_written {
            self.save(memory);
        }
        self.is_suspended = false;
        self.image.clone()
    }

    /// The place in the stream that a start in this role recovers.
    pub(super) fn position(&self, as_master: bool) -> Option<Segment> {
        let forgets = Persistence::Snapshots {
            master_keeps_id: false,
        };
        let position = self.image.position.clone();
        position.filter(|_| !(as_master && self.persistence == forgets))
    }
}
