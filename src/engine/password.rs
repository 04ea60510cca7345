//! A password that `SENTINEL SET` or `SENTINEL CONFIG SET` has given.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::{Credentials, Secret};

/// It is kept in the state file and shown nowhere.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlainPassword(pub String);

impl fmt::Debug for PlainPassword {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("PlainPassword(..)")
    }
}

/// An empty text stands for none.
pub(super) fn credentials(username: &str, password: &PlainPassword) -> Option<Credentials> {
    (!password.0.is_empty()).then(|| Credentials {
        username: (!username.is_empty()).then(|| username.to_owned()),
        password: Secret::new(&password.0),
    })
}
