//! Passwords, which must never reach a log or an error.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use subtle::ConstantTimeEq;

use super::error::Invalid;
use super::text;

pub(crate) const DEFAULT_USER: &str = "default";

/// Has no `Display`, and a `Debug` that hides it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Takes the same time wherever the first difference is.
    pub fn matches(&self, presented: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(presented).into()
    }

    /// The line ending that editors and `echo` add is not part of the password.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = text::read(path).map_err(|error| error.to_string())?;
        Ok(Self::new(text.trim_end_matches(['\r', '\n'])))
    }

    fn from_env(variable: &str) -> Result<Self, String> {
        let text = std::env::var(variable).map(Self);
        text.map_err(|_| format!("the environment variable {variable:?} is not set to text"))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's own message would quote the value.
        let text = String::deserialize(deserializer).map(Self);
        text.map_err(|_| de::Error::custom("put the password in quotes"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Credentials {
    /// `None` is Redis's `default` user.
    pub username: Option<String>,
    pub password: Secret,
}

impl Credentials {
    pub fn user(&self) -> &str {
        self.username.as_deref().unwrap_or(DEFAULT_USER)
    }
}

/// The three ways in which a table can give a password: itself, its file, or its variable.
pub(super) struct PasswordKeys(pub Option<Secret>, pub Option<PathBuf>, pub Option<String>);

impl PasswordKeys {
    pub const NAMES: [&str; 3] = ["password", "password_file", "password_env"];
    const PREVIOUS_NAMES: [&str; 3] = [
        "previous_password",
        "previous_password_file",
        "previous_password_env",
    ];

    /// Reads the old password, which is accepted too while it is being changed.
    pub fn resolve_previous(self, directory: &Path) -> Result<Option<Secret>, Invalid> {
        // A deployment sets this variable only while it changes the password.
        let is_set = |name: &String| std::env::var_os(name).is_some_and(|it| !it.is_empty());
        let Self(value, file, variable) = self;
        Self(value, file, variable.filter(is_set)).resolve(Self::PREVIOUS_NAMES, directory)
    }

    /// `names` are those of the three keys.
    pub fn resolve(
        self,
        names: [&'static str; 3],
        directory: &Path,
    ) -> Result<Option<Secret>, Invalid> {
        let [value, file, variable] = names;
        let (key, password) = match self {
            Self(None, None, None) => return Ok(None),
            Self(Some(password), None, None) => (value, Ok(password)),
            Self(None, Some(path), None) => (file, Secret::read(&directory.join(path))),
            Self(None, None, Some(name)) => (variable, Secret::from_env(&name)),
            _ => (
                value,
                Err(format!("give only one of {value}, {file} and {variable}")),
            ),
        };
        let password = password.map_err(|cause| Invalid::new(key, cause))?;
        if password.0.is_empty() {
            return Err(Invalid::new(key, "the password is empty"));
        }
        Ok(Some(password))
    }

    pub fn with_username(
        self,
        username: Option<String>,
        directory: &Path,
    ) -> Result<Option<Credentials>, Invalid> {
        match self.resolve(Self::NAMES, directory)? {
            Some(password) => Ok(Some(Credentials { username, password })),
            None if username.is_some() => Err(Invalid::new("username", "needs a password")),
            None => Ok(None),
        }
    }
}
