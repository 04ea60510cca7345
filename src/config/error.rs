//! What is wrong with a configuration, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Reads `proxy.toml:12: cause`. It never shows the line itself, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Error {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

impl Error {
    pub fn new(file: &Path, line: Option<usize>, cause: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            line,
            cause: cause.to_string(),
        }
    }

    pub(super) fn from_toml(file: &Path, text: &str, error: &toml::de::Error) -> Self {
        let offset = error.span().map(|span| span.start);
        let line = offset.map(|offset| line_at(text, offset));
        let key = offset.and_then(|offset| key_at(&document(text)?, offset));
        let cause = match key {
            Some(key) if key == "master" && error.message().ends_with("a sequence") => {
                "master: write [[master]], with double brackets".to_owned()
            }
            Some(key) if key == "user" && error.message().ends_with("a sequence") => {
                "user: write [[sentinel.user]], with double brackets, or username".to_owned()
            }
            Some(key) => format!("{key}: {}", error.message()),
            None if line.is_some_and(|line| is_typeset(text, line)) => {
                format!(
                    "retype the non-breaking space or curly quote: {}",
                    error.message()
                )
            }
            None => error.message().to_owned(),
        };
        Self::new(file, line, cause)
    }

    pub(super) fn from_invalid(file: &Path, text: &str, invalid: &Invalid) -> Self {
        let offset = document(text).and_then(|root| offset_of(&root, &invalid.path));
        Self::new(file, offset.map(|offset| line_at(text, offset)), invalid)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(formatter, ":{line}")?;
        }
        write!(formatter, ": {}", self.cause)
    }
}

/// A value that was understood but cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {cause}")]
pub(crate) struct Invalid {
    key: &'static str,
    cause: String,
    /// From the top of the file down to the key.
    path: Vec<PathStep>,
}

#[derive(Clone, Copy, Debug)]
enum PathStep {
    Key(&'static str),
    Index(usize),
}

impl Invalid {
    pub(super) fn new(key: &'static str, cause: impl Into<String>) -> Self {
        Self {
            key,
            cause: cause.into(),
            path: vec![PathStep::Key(key)],
        }
    }

    pub(super) fn in_table(mut self, table: &'static str) -> Self {
        self.path.insert(0, PathStep::Key(table));
        self
    }

    /// In one of an array of tables.
    pub(super) fn in_item(mut self, table: &'static str, index: usize) -> Self {
        self.path.insert(0, PathStep::Index(index));
        self.in_table(table)
    }
}

type TomlNode<'text> = Spanned<DeValue<'text>>;

fn document(text: &str) -> Option<TomlNode<'_>> {
    let table = DeTable::parse(text).ok()?;
    let span = table.span();
    Some(Spanned::new(span, DeValue::Table(table.into_inner())))
}

/// Where the key is or, if it was left out, its table.
fn offset_of(node: &TomlNode<'_>, path: &[PathStep]) -> Option<usize> {
    let (step, rest) = path.split_first()?;
    let child = match *step {
        PathStep::Key(key) => node.get_ref().get(key),
        PathStep::Index(index) => node.get_ref().get(index),
    }?;
    offset_of(child, rest).or(Some(child.span().start))
}

/// The innermost key whose value covers `offset`.
fn key_at(node: &TomlNode<'_>, offset: usize) -> Option<String> {
    match node.get_ref() {
        DeValue::Table(table) => table.iter().find_map(|(key, value)| {
            let covers = value.span().contains(&offset);
            key_at(value, offset).or_else(|| covers.then(|| key.get_ref().to_string()))
        }),
        DeValue::Array(items) => items.iter().find_map(|item| key_at(item, offset)),
        _ => None,
    }
}

/// Web pages and word processors leave characters that look right and are not.
fn is_typeset(text: &str, line: usize) -> bool {
    let line = text.lines().nth(line - 1).unwrap_or_default();
    line.contains(['\u{a0}', '“', '”', '‘', '’'])
}

fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    1 + before.filter(|&byte| byte == b'\n').count()
}
