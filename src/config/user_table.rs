//! `[[sentinel.user]]`: a further login for the Sentinel port.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::acl::Users;
use super::acl::{Access, User};
use super::error::Invalid;
use super::secret::PasswordKeys;
use super::secret::{Credentials, Secret};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, [[sentinel.user]]")]
pub(super) struct UserTable {
    name: String,
    access: Option<Access>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
    previous_password: Option<Secret>,
    previous_password_file: Option<PathBuf>,
    previous_password_env: Option<String>,
}

/// `peers` are the logins of `[sentinel]` itself: the present one, and any previous one.
pub(super) fn users(
    peers: &[&Credentials],
    tables: Vec<UserTable>,
    directory: &Path,
) -> Result<Users, Invalid> {
    let Some(own) = peers.first() else {
        let cause = "without a password in [sentinel], anyone may do everything: set one";
        return (tables.is_empty().then(|| Users::only(None))).ok_or(Invalid::new("user", cause));
    };
    let mut users = Users::only(Some(own));
    let passwords = peers.iter().map(|login| &login.password);
    users.insert(User::with_access(own.user(), passwords, Access::Full));
    for (index, table) in tables.into_iter().enumerate() {
        let user = table.resolve(&users, directory);
        users.insert(user.map_err(|invalid| invalid.in_item("user", index))?);
    }
    Ok(users)
}

impl UserTable {
    fn resolve(self, others: &Users, directory: &Path) -> Result<User, Invalid> {
        User::check_name(&self.name).map_err(|cause| Invalid::new("name", cause))?;
        if others.names().any(|name| name == self.name) {
            let cause =
                "another login has this name; that of [sentinel] is its username, or default";
            return Err(Invalid::new("name", cause));
        }
        let keys = PasswordKeys(self.password, self.password_file, self.password_env);
        let password = keys.resolve(PasswordKeys::NAMES, directory)?;
        let password = password.ok_or_else(|| Invalid::new("password", "a user needs one"))?;
        let previous = PasswordKeys(
            self.previous_password,
            self.previous_password_file,
            self.previous_password_env,
        );
        let previous = previous.resolve_previous(directory)?;
        let passwords = std::iter::once(&password).chain(&previous);
        let access = self.access.unwrap_or(Access::ReadOnly);
        Ok(User::with_access(&self.name, passwords, access))
    }
}
