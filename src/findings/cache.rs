//! What keeps reads out of the near cache.

use super::finding::{Finding, Kind, shell_word};

/// `error` is Redis's. It is not quoted, since it can name a key.
pub(crate) fn refused(user: &str, error: &[u8]) -> Finding {
    let user = shown(user);
    let (cause, remedy) = match error.starts_with(b"-NOPERM") {
        true => (
            "it may not track keys, or not ask when they expire",
            format!("Run on every node: `ACL SETUSER {user} '+client|tracking' +pttl`. Where hash fields can expire, add `+hpttl +hkeys`."),
        ),
        false => (
            "Redis will not track keys, or not say when they expire",
            "Let the nodes run CLIENT TRACKING and PTTL under those names, or remove [master.cache].".to_owned(),
        ),
    };
    unused(user, cause, remedy)
}

pub(crate) fn no_login(user: &str) -> Finding {
    let remedy = "Let the nodes run HELLO under that name. If the user's password has changed, restart its apps.";
    unused(
        shown(user),
        "the cache's connection could not log in",
        remedy.to_owned(),
    )
}

pub(crate) fn no_commands() -> Finding {
    Finding::new(
        Kind::CacheUnused,
        "no read is cached, because Redis refuses COMMAND, which says where the keys are",
        "Give the proxy's user `+command`, or name the command in [master.rename_commands].",
    )
}

fn shown(user: &str) -> String {
    shell_word(user.replace(char::is_control, " "))
}

fn unused(user: String, cause: &str, remedy: String) -> Finding {
    let message = format!("the reads of user {user} are not cached, because {cause}");
    Finding::new(Kind::CacheUnused, message, remedy).about(user)
}

pub(crate) fn too_many_identities(limit: usize) -> Finding {
    let message = format!(
        "the cache serves {limit} combinations of login, database and protocol, and takes no more"
    );
    Finding::new(
        Kind::CacheUnused,
        message,
        "Have the apps that read cached keys share logins.",
    )
}
