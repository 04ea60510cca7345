//! The scripts that went through this proxy. Replicas do not learn them, so a new master must.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::command::Kind;
use super::limits::{EVALUATED_SCRIPTS_MAX, LOADED_SCRIPTS_MAX, SCRIPT_BYTES_MAX};
use crate::resp::Arguments;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// `SCRIPT LOAD`: kept until a flush.
    Loaded,
    /// `EVAL`: the oldest makes way, since some apps build a new script for each call.
    Evaluated,
}

/// Whether the request's first argument is a script's body.
pub(crate) fn brings_script(kind: Kind, request: &[u8]) -> bool {
    match (kind, Arguments::new(request).next()) {
        (Kind::Eval, Some(_)) => true,
        (Kind::ReadScript, Some(name)) => name.eq_ignore_ascii_case(b"eval_ro"),
        _ => false,
    }
}

/// The body of a script that Redis has kept although it answered `error`. A script can fail with
/// any text, so this knows the errors that come before it is compiled. A user who may not run
/// scripts must not have the proxy load one.
pub(crate) fn failed_script(kind: Kind, request: &Bytes, error: &[u8]) -> Option<Bytes> {
    const BEFORE_COMPILING: [&[u8]; 6] = [
        b"-NOPERM ",
        b"-NOAUTH ",
        b"-ERR unknown command",
        b"-ERR wrong number of arguments",
        b"-ERR Number of keys",
        b"-ERR Error compiling script",
    ];
    let is_kept = brings_script(kind, request)
        && !BEFORE_COMPILING
            .iter()
            .any(|start| error.starts_with(start));
    let body = Arguments::new(request).nth(1).filter(|_| is_kept)?;
    Some(request.slice_ref(body))
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CacheFull;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Scripts {
    loaded: HashSet<Bytes>,
    evaluated: HashSet<Bytes>,
    evaluated_order: VecDeque<Bytes>,
    bytes: usize,
}

impl Scripts {
    pub fn remember(&mut self, body: &[u8], origin: Origin) -> Result<(), CacheFull> {
        let evaluated = origin == Origin::Evaluated;
        if evaluated && self.evaluated.contains(body) || self.loaded.contains(body) {
            return Ok(());
        }
        while self.bytes + body.len() > SCRIPT_BYTES_MAX
            || evaluated && self.evaluated.len() >= EVALUATED_SCRIPTS_MAX
        {
            let oldest = self.evaluated_order.pop_front().ok_or(CacheFull)?;
            self.evaluated.remove(&oldest);
            self.bytes -= oldest.len();
        }
        if !evaluated && self.loaded.len() >= LOADED_SCRIPTS_MAX {
            return Err(CacheFull);
        }
        let body = Bytes::copy_from_slice(body);
        self.bytes += body.len();
        if evaluated {
            self.evaluated_order.push_back(body.clone());
            self.evaluated.insert(body);
        } else {
            self.loaded.insert(body);
        }
        Ok(())
    }

    pub fn bodies(&self) -> Vec<Bytes> {
        self.loaded.union(&self.evaluated).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_off_scripts_do_not_push_out_loaded_ones() {
        let mut scripts = Scripts::default();
        scripts.remember(b"return 0", Origin::Loaded).unwrap();
        for n in 1..=2 * EVALUATED_SCRIPTS_MAX {
            scripts
                .remember(format!("return {n}").as_bytes(), Origin::Evaluated)
                .unwrap();
        }
        let bodies = scripts.bodies();
        assert_eq!(bodies.len(), EVALUATED_SCRIPTS_MAX + 1);
        assert!(bodies.contains(&"return 0".into()) && !bodies.contains(&"return 1".into()));
    }

    #[test]
    fn loaded_scripts_are_bounded_in_number_and_size() {
        let mut scripts = Scripts::default();
        assert_eq!(
            scripts.remember(&vec![0; SCRIPT_BYTES_MAX + 1], Origin::Loaded),
            Err(CacheFull)
        );
        for n in 0..LOADED_SCRIPTS_MAX {
            scripts
                .remember(n.to_string().as_bytes(), Origin::Loaded)
                .unwrap();
        }
        assert_eq!(
            scripts.remember(b"one more", Origin::Loaded),
            Err(CacheFull)
        );
    }
}
