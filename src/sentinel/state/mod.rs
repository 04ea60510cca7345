//! The state file: a voter's id, epochs, votes and topology.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use crate::config::Inherited;
use crate::engine::{SavedMaster, SavedNode, SavedState};
use crate::status::Vote;

/// Each format only adds fields. A file of an earlier one is read with their defaults, and is
/// rewritten at once.
const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Versioned<State> {
    version: u32,
    #[serde(flatten)]
    state: State,
}

#[derive(Deserialize)]
struct AnyState {}

pub(super) struct StateFile {
    path: PathBuf,
    /// Two processes with one id would vote twice.
    lock: File,
}

impl StateFile {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let shown = directory.display();
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory));
        let lock = lock
            .map_err(|error| io::Error::other(format!("cannot use state_dir {shown}: {error}")))?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive).map_err(|error| {
            io::Error::other(format!(
                "cannot lock state_dir {shown} ({error}): each voter needs one of its own"
            ))
        })?;
        Ok(Self {
            path: directory.join("state.json"),
            lock,
        })
    }

    /// Lets the process that replaces this one open it. A file that has been damaged since it was
    /// written would stop that process, so it is mended first.
    pub fn release(&self, state: &SavedState) -> io::Result<()> {
        if self.load().is_err() {
            self.save(state)?;
        }
        Ok(flock(&self.lock, FlockOperation::Unlock)?)
    }

    /// Takes it back from that process, which has ended, and may have voted. If the file cannot tell,
    /// this voter goes on from what it `remembered`, and learns of those votes from its peers.
    pub fn reclaim(&self, mut remembered: SavedState) -> io::Result<SavedState> {
        flock(&self.lock, FlockOperation::NonBlockingLockExclusive)?;
        match self.load() {
            Ok(saved) => Ok(saved.unwrap_or(remembered)),
            Err(_) => {
                tracing::warn!("the process that failed has left a state file that cannot be read");
                (remembered.masters.values_mut()).for_each(|it| it.hard_state.voting = false);
                Ok(remembered)
            }
        }
    }

    /// `None` on a first start.
    pub fn load(&self) -> io::Result<Option<SavedState>> {
        let shown = self.path.display();
        let text = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => {
                read.map_err(|error| io::Error::other(format!("cannot read {shown}: {error}")))?
            }
        };
        // Only the position is shown: the parser's message may quote a password.
        let damaged = |error: serde_json::Error| {
            io::Error::other(format!(
                "the state file {shown} is damaged at line {}. Delete it and start again: this voter \
                 then rejoins under a new id and learns the rest from its peers",
                error.line()
            ))
        };
        let Versioned::<AnyState> { version, .. } =
            serde_json::from_slice(&text).map_err(damaged)?;
        if !(1..=VERSION).contains(&version) {
            return Err(io::Error::other(format!(
                "the state file {shown} has version {version}, and this standfast reads versions 1 \
                 to {VERSION}. Run the standfast that wrote it, or delete it to rejoin under a new id"
            )));
        }
        let Versioned { state, .. } = serde_json::from_slice(&text).map_err(damaged)?;
        Ok(Some(state))
    }

    /// Returns once the new contents would survive a power cut.
    pub fn save(&self, state: &SavedState) -> io::Result<()> {
        let mut text = serde_json::to_vec_pretty(&Versioned {
            version: VERSION,
            state,
        })?;
        text.push(b'\n');
        // It may hold a password from `SENTINEL SET`.
        let mut file = AtomicWriteFile::options()
            .preserve_mode(false)
            .mode(0o600)
            .open(&self.path)?;
        file.write_all(&text)?;
        file.commit()
    }
}

pub(super) fn new_id() -> String {
    let (high, low) = (fastrand::u32(..), fastrand::u128(..));
    format!("{high:08x}{low:032x}")
}

/// Takes from a stock Sentinel's file whatever is newer than our own state: someone may go back
/// to stock Sentinel and forward again.
pub(super) fn inherit(state: &mut SavedState, inherited: &Inherited) {
    state.current_epoch = state.current_epoch.max(inherited.current_epoch);
    for (name, stock) in &inherited.masters {
        let known = state.masters.remove(name);
        let vote = known.as_ref().map(|known| known.hard_state.vote.clone());
        let known = known.filter(|known| known.hard_state.config_epoch >= stock.config_epoch);
        let mut master = known.unwrap_or_else(|| {
            // A file that no Sentinel has run with yet is only configuration.
            let has_run = inherited.id.is_some();
            let mut master = SavedMaster::new(stock.address.clone());
            master.master.listed = has_run;
            master.replicas = stock
                .replicas
                .iter()
                .map(|address| SavedNode::new(address.clone(), true))
                .collect();
            master.peers = stock
                .peers
                .iter()
                .map(|(id, address)| (id.as_str().into(), address.clone()))
                .collect();
            master.hard_state.config_epoch = stock.config_epoch;
            (master.hard_state.settled, master.hard_state.voting) = (has_run, has_run);
            master
        });
        master.hard_state.vote = vote
            .filter(|own| own.epoch >= stock.leader_epoch)
            .unwrap_or(Vote {
                leader: None,
                epoch: stock.leader_epoch,
            });
        let latest = stock.config_epoch.max(stock.leader_epoch);
        state.current_epoch = state.current_epoch.max(latest);
        state.masters.insert(name.clone(), master);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_state_survives_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::open(directory.path()).unwrap();
        assert_eq!(file.load().unwrap(), None);
        let mut state = SavedState::new(new_id().into());
        let mut master = SavedMaster::new("[::1]:6379".parse().unwrap());
        master.hard_state.vote.epoch = 1 << 60;
        state.masters.insert("cache".into(), master);
        file.save(&state).unwrap();
        assert_eq!(file.load().unwrap(), Some(state));
    }

    fn rewritten(sample: &str) -> String {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::open(directory.path()).unwrap();
        fs::write(&file.path, sample).unwrap();
        file.save(&file.load().unwrap().unwrap()).unwrap();
        fs::read_to_string(&file.path).unwrap()
    }

    fn parse(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    /// Whether `new` has every value of `old` in the same place.
    fn keeps_all_of(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => old
                .iter()
                .all(|(key, old)| new.get(key).is_some_and(|new| keeps_all_of(new, old))),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(a, b)| keeps_all_of(a, b))
            }
            _ => new == old,
        }
    }

    /// Users have files like the samples. Never edit one: a new format gets a new version.
    #[test]
    fn earlier_versions_are_migrated_whole() {
        for sample in [
            include_str!("version-1.json"),
            include_str!("version-2.json"),
        ] {
            let (migrated, mut expected) = (parse(&rewritten(sample)), parse(sample));
            expected["version"] = json!(VERSION);
            assert!(keeps_all_of(&migrated, &expected), "{migrated}");
            let master = &migrated["masters"]["cache"];
            assert_eq!(master["history"]["fork"], Value::Null);
            assert_eq!(master["rivals"], json!([]));
        }
    }

    #[test]
    fn the_present_version_is_read_and_written_whole() {
        let sample = include_str!("version-3.json");
        assert!(keeps_all_of(&parse(&rewritten(sample)), &parse(sample)));
    }

    #[test]
    fn a_file_that_cannot_be_trusted_is_refused_with_advice() {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::open(directory.path()).unwrap();
        for (text, cause) in [
            ("", "damaged"),
            ("{\"version\":1}", "damaged"),
            ("{\"version\":4}", "version 4"),
        ] {
            fs::write(&file.path, text).unwrap();
            let message = file.load().unwrap_err().to_string();
            assert!(
                message.contains(cause) && message.contains("new id"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_voter_whose_successor_has_left_an_unknown_format_goes_on_as_a_learner() {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::open(directory.path()).unwrap();
        fs::write(&file.path, include_str!("version-3.json")).unwrap();
        let state = file.load().unwrap().unwrap();
        assert!(state.masters["cache"].hard_state.voting);
        file.release(&state).unwrap();
        fs::write(&file.path, "{\"version\":99}").unwrap();
        let reclaimed = file.reclaim(state.clone()).unwrap();
        assert_eq!(reclaimed.id, state.id);
        assert!(!reclaimed.masters["cache"].hard_state.voting);
    }

    #[test]
    fn two_voters_cannot_share_a_directory() {
        let directory = tempfile::tempdir().unwrap();
        let _first = StateFile::open(directory.path()).unwrap();
        assert!(StateFile::open(directory.path()).is_err());
    }
}
