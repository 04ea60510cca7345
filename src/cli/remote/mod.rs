//! The subcommands that talk to a running standfast, through its Sentinel port.

pub(super) mod clients;
pub(super) mod events;
pub(super) mod forget;
pub(super) mod pause;
pub(super) mod reload;
pub(super) mod status;
pub(super) mod switchover;
mod target;
pub(super) mod top;
pub(super) mod upgrade;

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::Table;
use comfy_table::presets::NOTHING;

use super::error::CliError;

/// Some of the text came from nodes and peers, and must not steer the terminal.
fn say(text: impl Display) -> Result<(), CliError> {
    let text = text
        .to_string()
        .replace(|c: char| c.is_control() && c != '\n', " ");
    writeln!(io::stdout(), "{text}").map_err(CliError::Output)
}

fn say_json(value: &impl serde::Serialize) -> Result<(), CliError> {
    say(serde_json::to_string(value).map_err(|error| CliError::Output(error.into()))?)
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    table.trim_fmt()
}
