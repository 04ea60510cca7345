//! Who may log in to the Sentinel port, and as whom this voter logs in to its peers.
//!
//! Sentinel keeps the two apart. A `user default` line replaces all that `requirepass` says about
//! the port, wherever the two stand in the file, and yet peers are still shown `requirepass`.

use std::collections::HashMap;

use super::lines::{File, Line};
use crate::config::acl::AclChannels;
use crate::config::acl::{User, Users};
use crate::config::error::Error;
use crate::config::secret::{Credentials, DEFAULT_USER, Secret};

const VOTE: &str = "sentinel|is-master-down-by-addr";
/// What a standfast voter asks its peers, and a stock Sentinel does not.
const PEER_QUERIES: [&str; 3] = [
    "sentinel|myid",
    "sentinel|master",
    "sentinel|get-master-addr-by-name",
];

/// The port's users, and the login for the peers.
pub(super) fn take(file: &mut File<'_>) -> Result<(Users, Option<Credentials>), Error> {
    let required = text(file, "requirepass")?.map(|password| Credentials {
        username: None,
        password: Secret::new(password),
    });
    let users = users(file, required.as_ref())?;
    // Sentinel would present nothing, and be turned away by every peer with the same file.
    let in_the_clear = || users.known_logins().find(|login| login.username.is_none());
    let mut presented = named_login(file)?.or(required).or_else(in_the_clear);
    judge_as_a_peer(file, &users, presented.as_ref())?;
    if let Some(login) = &mut presented
        && users.default_has_no_password()
    {
        // Such a port refuses `AUTH password`, but accepts `AUTH default password`.
        login.username.get_or_insert_with(|| DEFAULT_USER.into());
    }
    Ok((users, presented))
}

fn users(file: &mut File<'_>, required: Option<&Credentials>) -> Result<Users, Error> {
    let channels = file.parsed("acl-pubsub-default", channels)?;
    let channels = channels.unwrap_or(AclChannels::NONE);
    let has_acl_file = text(file, "aclfile")?.is_some();
    let mut users = Users::only(required.filter(|_| !has_acl_file));
    let lines = file.all("user");
    let mut declared = HashMap::new();
    for line in &lines {
        let Some((name, rules)) = line.arguments.split_first() else {
            return Err(line.misshapen("<name> <rule> ..."));
        };
        if let Some(earlier) = declared.insert(name.as_str(), line) {
            return Err(line.repeats(earlier, "user"));
        }
        let user = User::parse(name, rules, &channels);
        let user = user.map_err(|cause| line.error(cause))?;
        warn_of_no_channel(file, line, &user);
        users.insert(user);
    }
    if let Some(line) = declared.get(DEFAULT_USER)
        && required.is_some()
        && (users.anonymous().is_some() || users.admit(required).is_none())
    {
        file.warn(Some(line), "this line replaces requirepass, as in Sentinel");
    }
    if has_acl_file && required.is_some() && !declared.contains_key(DEFAULT_USER) {
        let cause = "as in Sentinel, aclfile replaces requirepass, and it has no `user default`: \
                     anyone may log in as that user";
        file.warn(None, cause);
    }
    if users.admit_nobody() {
        let cause = "nobody could log in: a user needs `on`, and a password or `nopass`";
        return Err(file.error(cause));
    }
    Ok(users)
}

fn channels(word: &str) -> Result<AclChannels, String> {
    match word.to_ascii_lowercase().as_str() {
        "allchannels" => Ok(AclChannels::All),
        "resetchannels" => Ok(AclChannels::NONE),
        _ => Err("expected allchannels or resetchannels".into()),
    }
}

/// Before Redis 7, a user who was given no channel had them all.
fn warn_of_no_channel(file: &mut File<'_>, line: &Line, user: &User) {
    let is_about_channels =
        |rule: &String| rule.contains('&') || rule.to_ascii_lowercase().ends_with("resetchannels");
    if user.may_run("subscribe")
        && user.check("subscribe", &["+switch-master"]).is_err()
        && !line.arguments.iter().any(is_about_channels)
    {
        let cause = "as in Redis 7, this user may subscribe to no event without `&*`";
        file.warn(Some(line), cause);
    }
}

/// Sentinel ignores a `sentinel-user` that has no `sentinel-pass`.
fn named_login(file: &mut File<'_>) -> Result<Option<Credentials>, Error> {
    let username = text(file, "sentinel sentinel-user")?.filter(|name| name != DEFAULT_USER);
    let password = text(file, "sentinel sentinel-pass")?.map(Secret::new);
    if username.is_some() && password.is_none() {
        file.warn(None, "sentinel-user is ignored without sentinel-pass");
    }
    Ok(password.map(|password| Credentials { username, password }))
}

/// An empty value is how Redis writes "not set".
fn text(file: &mut File<'_>, directive: &str) -> Result<Option<String>, Error> {
    let value = file.parsed(directive, |word| Ok(word.to_owned()))?;
    Ok(value.filter(|value| !value.is_empty()))
}

/// The other voters most likely have the same users. What would stop Sentinel's failovers too is
/// a warning, and what would stop only standfast's is an error.
fn judge_as_a_peer(
    file: &mut File<'_>,
    users: &Users,
    presented: Option<&Credentials>,
) -> Result<(), Error> {
    let admitted = users.admit(presented);
    // Sentinel carries on without a login if its own is refused.
    if admitted.is_none() && users.anonymous().is_some_and(|user| user.may_run(VOTE)) {
        let cause = "sentinel-user and sentinel-pass match no `user` line: add one, or remove them";
        return Err(file.error(cause));
    }
    let Some(user) = admitted.filter(|user| user.may_run(VOTE)) else {
        let cause = "voters that share these users cannot vote for each other: give sentinel-user \
                     and sentinel-pass of a user who may run SENTINEL";
        file.warn(None, cause);
        return Ok(());
    };
    let missing = PEER_QUERIES.iter().filter(|query| !user.may_run(query));
    let missing: String = missing.map(|query| format!(" +{query}")).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let name = user.name();
    let cause = format!("voters log in to each other as {name}: on each, give that user{missing}");
    Err(file.error(cause))
}
