//! The programs that `scripts/install-test-tools` puts in place.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs `tests/it/libraries/python/<name>.py`, or an installed package of that name.
pub fn python(name: &str) -> Command {
    let mut command = Command::new(in_repository("target/tools/python/bin/python"));
    command.current_dir(in_repository("tests/it/libraries/python"));
    command.args(["-B", "-u", "-m", name]);
    command
}

/// Runs `tests/it/libraries/node/<name>.ts`, as last compiled.
pub fn node(name: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(in_repository(&format!(
        "tests/it/libraries/node/dist/{name}.js"
    )));
    command
}
