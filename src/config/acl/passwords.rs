//! A user's passwords. They are compared as SHA-256 hashes, which is all that Sentinel saves.

use ring::digest::{SHA256, digest};

use crate::config::secret::{Credentials, Secret};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Passwords {
    /// Redis's `nopass`.
    Any,
    OneOf(Vec<AclPassword>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct AclPassword {
    /// In lower-case hex.
    hash: Secret,
    clear: Option<Secret>,
}

impl AclPassword {
    pub fn from_clear(text: &str) -> Self {
        Self {
            hash: Secret::new(hash(text)),
            clear: Some(Secret::new(text)),
        }
    }

    pub fn from_hash(text: &str) -> Result<Self, &'static str> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if text.len() != 2 * SHA256.output_len() || !text.bytes().all(is_digit) {
            return Err(
                "a hash is 64 lower-case hex digits, and a comment needs a line of its own",
            );
        }
        Ok(Self {
            hash: Secret::new(text),
            clear: None,
        })
    }
}

impl Passwords {
    pub const NONE: Self = Self::OneOf(Vec::new());

    pub fn one_of<'a>(passwords: impl IntoIterator<Item = &'a Secret>) -> Self {
        let texts = passwords.into_iter().map(Secret::expose);
        Self::OneOf(texts.map(AclPassword::from_clear).collect())
    }

    pub fn add(&mut self, password: AclPassword) {
        match self {
            Self::Any => *self = Self::OneOf(vec![password]),
            Self::OneOf(passwords) => passwords.push(password),
        }
    }

    pub fn remove(&mut self, password: &AclPassword) -> Result<(), &'static str> {
        let is_same = |other: &AclPassword| other.hash == password.hash;
        match self {
            Self::OneOf(passwords) if passwords.iter().any(is_same) => {
                passwords.retain(|other| !is_same(other));
                Ok(())
            }
            _ => Err("no earlier rule on this line adds the password that it removes"),
        }
    }

    pub fn accept(&self, presented: &str) -> bool {
        let Self::OneOf(passwords) = self else {
            return true;
        };
        let presented = hash(presented);
        let mut hashes = passwords.iter().map(|password| &password.hash);
        hashes.any(|hash| hash.matches(presented.as_bytes()))
    }

    pub fn accept_nothing(&self) -> bool {
        *self == Self::NONE
    }

    pub fn hashes(&self) -> impl Iterator<Item = &Secret> {
        let passwords = match self {
            Self::Any => &[][..],
            Self::OneOf(passwords) => passwords,
        };
        passwords.iter().map(|password| &password.hash)
    }

    /// The first that was given in the clear.
    pub fn known(&self) -> Option<&Secret> {
        let Self::OneOf(passwords) = self else {
            return None;
        };
        passwords.iter().find_map(|it| it.clear.as_ref())
    }
}

impl Credentials {
    /// In the form that [`User::password_hashes`](super::User::password_hashes) gives.
    pub fn password_hash(&self) -> Secret {
        Secret::new(hash(self.password.expose()))
    }
}

fn hash(password: &str) -> String {
    hex::encode(digest(&SHA256, password.as_bytes()))
}
