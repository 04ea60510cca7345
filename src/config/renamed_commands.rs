//! The names that `rename-command` has given to commands on the nodes. They are chosen to be hard
//! to guess, so they are kept like passwords.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::secret::Secret;
use crate::resp::{Arguments, codec};

/// By the usual name, in upper case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RenamedCommands(Arc<BTreeMap<String, Secret>>);

impl RenamedCommands {
    /// An error quotes neither name, since they may have been given in the wrong order.
    pub(super) fn insert(&mut self, usual: &str, new: Secret) -> Result<(), &'static str> {
        if usual.is_empty() || usual.contains(char::is_whitespace) {
            return Err("a command's name is one word: Redis cannot rename a subcommand");
        } else if new.expose().is_empty() {
            return Err("the new name is empty, and a disabled command cannot be used");
        }
        let earlier = Arc::make_mut(&mut self.0).insert(usual.to_ascii_uppercase(), new.clone());
        match earlier {
            Some(earlier) if earlier != new => Err("one command is given two new names"),
            _ => Ok(()),
        }
    }

    /// One encoded command, as the nodes know it.
    pub fn apply(&self, command: &Bytes) -> Bytes {
        let mut words = Arguments::new(command);
        let usual = words.next().unwrap_or_default();
        let mut names = self.0.iter();
        let Some((_, new)) = names.find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(usual))
        else {
            return command.clone();
        };
        let words = std::iter::once(new.expose().as_bytes()).chain(words);
        codec::command(&words.collect::<Vec<_>>())
    }

    /// Redis quotes a name that it does not know. Returns what to show in place of such an error.
    pub fn conceal(&self, error: &[u8]) -> Option<String> {
        let quoted = error.strip_prefix(b"ERR unknown command ")?.get(1..)?;
        let mut names = self.0.iter();
        let (usual, _) = names.find(|(_, new)| quoted.starts_with(new.expose().as_bytes()))?;
        Some(format!(
            "ERR unknown command: {usual} has not been renamed as standfast was told"
        ))
    }
}
