use std::path::Path;
use std::time::Duration;

use super::file::parse;

use super::*;

const SHIPPED: &str = include_str!("../../proxy.toml");
const MINIMAL: &str = "[[master]]\nnodes = [\"10.0.0.1:6380\"]\n";

fn load(text: &str) -> Result<Config, String> {
    parse(Path::new("/etc/standfast/proxy.toml"), text).map_err(|error| error.to_string())
}

fn master(keys: &str) -> MasterConfig {
    load(&format!("[[master]]\n{keys}"))
        .unwrap()
        .masters
        .remove(0)
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = load(text).unwrap_err();
    let expected = format!("/etc/standfast/proxy.toml{expected}");
    assert!(error.starts_with(&expected), "{error}");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("proxy.toml");
    std::fs::write(&path, format!("\u{feff}{}", SHIPPED.replace('\n', "\r\n"))).unwrap();
    let saved = parse(&path, &text::read(&path).unwrap()).unwrap();
    assert_eq!(saved, parse(&path, SHIPPED).unwrap());
}

#[test]
fn defaults_listen_on_loopback_and_follow_down_after() {
    let config = load(&format!("{MINIMAL}down_after = \"1s\"")).unwrap();
    let master = &config.masters[0];
    assert_eq!(config.state_dir, Path::new("/etc/standfast/state"));
    assert_eq!(config.sentinel.listen.to_string(), "127.0.0.1:26379");
    assert_eq!(config.admin.listen.to_string(), "127.0.0.1:9379");
    assert_eq!(master.listen.to_string(), "127.0.0.1:6379");
    assert_eq!(master.crash_after, Duration::from_secs(1));
    assert_eq!(master.hold_timeout, Duration::from_secs(6));
}

#[test]
fn writing_a_default_out_changes_nothing() {
    // In the shipped file, a commented key shows its default unless it is marked as an example.
    let uncomment = |line: &'static str| {
        let is_default =
            line.contains(" = ") && !line.contains("CLUSTER") && !line.contains("e.g.");
        line.strip_prefix("# ")
            .filter(|_| is_default)
            .unwrap_or(line)
    };
    let spelt_out: Vec<&str> = SHIPPED.lines().map(uncomment).collect();
    assert!(spelt_out.iter().any(|it| it.starts_with("crash_after = ")));
    assert_eq!(load(&spelt_out.join("\n")).unwrap(), load(SHIPPED).unwrap());
}

#[test]
fn crash_after_changes_no_other_setting() {
    let expected = MasterConfig {
        crash_after: Duration::from_millis(100),
        ..master("nodes = ['a']")
    };
    assert_eq!(master("nodes = ['a']\ncrash_after = '100ms'"), expected);
    assert!(expected.failover_on_stop);
    assert_eq!(expected.down_after, Duration::from_secs(3));
}

#[test]
fn quoted_numbers_and_booleans_are_accepted() {
    let quoted = master("nodes = ['a']\nquorum = '3'\nfence = 'false'\nlisten = '7000'");
    let bare = master("nodes = ['a']\nquorum = 3\nfence = false\nlisten = 7000");
    assert_eq!(quoted, bare);
    assert_eq!((bare.quorum, bare.fence), (3, false));
    assert_eq!(bare.listen, Listen::loopback(7000));
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (line, expected) in [
        ("qourum = 2", ":3: unknown field `qourum`, expected one of"),
        ("down_after = 5000", ":3: down_after: 5000 needs a unit"),
        (
            "down_after = '5M'",
            ":3: down_after: must be from 10ms to 24h, not 5months",
        ),
        ("down_after = 'soon'", ":3: down_after: expected a duration"),
        (
            "crash_after = '6s'",
            ":3: crash_after: cannot be longer than down_after",
        ),
        (
            "replica_choice = 'near'",
            ":3: replica_choice: unknown variant `near`",
        ),
        (
            "intended = ['chained']",
            ":3: intended: unknown variant `chained`",
        ),
        ("rename_commands = { CONFIG = '' }", ":3: rename_commands"),
        (
            "rename_commands = { 'CLIENT KILL' = 'x' }",
            ":3: rename_commands: a command's name is one word",
        ),
        ("quorum = 0", ":3: quorum: must be from 1 to"),
        ("quorum = -1", ":3: quorum: expected a whole number"),
        (
            "in_doubt = 'retry'",
            ":3: in_doubt: unknown variant `retry`",
        ),
        ("name = 'a,b'", ":3: name: must have"),
        ("quorum =\u{a0}2", ":3: retype the non-breaking space"),
        (
            "name = “m”",
            ":3: retype the non-breaking space or curly quote",
        ),
        (
            "listen = '::1:6379'",
            ":3: listen: put an IPv6 address in brackets",
        ),
        ("listen = '127.0.0.1:70000'", ":3: listen: the port must be"),
        ("listen = ':7000'", ":3: listen: write 7000 for loopback"),
        ("listen = 9379", ":3: listen: another listener"),
        ("socket_mode = 'rw'", ":3: socket_mode: expected an octal"),
        ("socket_mode = 0o660", ":3: socket_mode: expected an octal"),
        ("socket_mode = 1777", ":3: socket_mode: expected an octal"),
        ("username = 'u'", ":3: username: needs a password"),
        (
            "password_env = 'NO_SUCH_VARIABLE'",
            ":3: password_env: the environment variable",
        ),
        (
            "password_file = 'absent'",
            ":3: password_file: /etc/standfast/absent: No such file",
        ),
        (
            "[master.tls]\ncert_file = 'c'",
            ":4: cert_file: needs key_file",
        ),
        (
            "[sentinel]\nlisten = '0.0.0.0:26379'",
            ":4: listen: whoever reaches",
        ),
        (
            "[[master]]\nnodes = ['b']",
            ":3: name: another master has this name",
        ),
        ("[[master]]\nname = 'b'", ":3: nodes: list at least one"),
    ] {
        assert_refused(&format!("{MINIMAL}{line}"), expected);
    }
    assert_refused("", ": master: add a [[master]] table");
    assert_refused("[master]\nnodes = ['a']", ":1: master: write [[master]]");
    assert_refused(
        "[[master]]\nnodes = ['127.0.0.1']",
        ":1: listen: 127.0.0.1:6379 is also in `nodes`",
    );
}

#[test]
fn a_login_to_the_sentinel_port_that_cannot_work_is_refused() {
    for (keys, expected) in [
        (
            "previous_password = 'a'",
            ":4: previous_password: needs a password beside it",
        ),
        (
            "[[sentinel.user]]\nname = 'u'\npassword = 'b'",
            ":4: user: without a password in [sentinel]",
        ),
        (
            "password = 'a'\n[[sentinel.user]]\nname = 'u'",
            ":5: password: a user needs one",
        ),
        (
            "password = 'a'\n[[sentinel.user]]\nname = 'default'\npassword = 'b'",
            ":6: name: another login has this name",
        ),
    ] {
        assert_refused(&format!("{MINIMAL}[sentinel]\n{keys}"), expected);
    }
}

#[test]
fn no_error_or_debug_output_shows_a_password() {
    for keys in [
        "nodes = ['a']\npassword = 8675309",
        "nodes = ['a']\npassword = x8675309",
        "nodes = ['a']\npassword = \"8675309",
        "nodes = ['a']\npasword = '8675309'",
        "nodes = ['a']\npassword = '8675309'",
        "nodes = ['redis://:8675309@a']",
        "nodes = 'redis://:8675309@a'",
        "nodes = ['redis://:8675309@a:port']",
        "nodes = ['redis://8675309@a']",
        "nodes = ['user:8675309@a:1']",
        "nodes = ['a']\nrename_commands = { CONFIG = '8675309' }",
        "nodes = ['a']\nrename_commands = { CONFIG = 8675309 }",
        "nodes = ['a']\n[sentinel]\npassword = 'a'\nprevious_password = '8675309'",
        "nodes = ['a']\n[sentinel]\npassword = 'a'\n[[sentinel.user]]\nname = 'u'\npassword = '8675309'",
    ] {
        let shown = format!("{:?}", load(&format!("[[master]]\n{keys}")));
        assert!(!shown.contains("8675309"), "{shown}");
    }
}

#[test]
fn a_password_file_loses_only_its_line_ending() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff} two words \r\n").unwrap();
    let keys = format!("nodes = ['a']\npassword_file = '{}'", file.path().display());
    let password = master(&keys).credentials.unwrap().password;
    assert_eq!(password.expose(), " two words ");
}

#[test]
fn urls_give_the_address_the_login_and_tls() {
    let master = master("nodes = ['rediss://ops:p%40ss@[0:0::1]:7000/0', 'Redis-B']");
    let nodes: Vec<String> = master.nodes.iter().map(Address::to_string).collect();
    assert_eq!(nodes, ["[::1]:7000", "redis-b:6379"]);
    assert_eq!(master.tls, Some(ClientTls::default()));
    let credentials = master.credentials.unwrap();
    assert_eq!(credentials.username.as_deref(), Some("ops"));
    assert_eq!(credentials.password.expose(), "p@ss");
}

#[test]
fn urls_that_contradict_each_other_are_refused() {
    for (nodes, expected) in [
        ("'redis://a', 'rediss://b'", "redis:// means no TLS"),
        (
            "'redis://:x@a', 'redis://:y@b'",
            "all nodes of a master take the same",
        ),
        ("'redis://a/3'", "end the URL after the port"),
        ("'http://a'", "a URL must begin with"),
    ] {
        let text = format!("[[master]]\nnodes = [{nodes}]");
        assert_refused(&text, &format!(":2: nodes: {expected}"));
    }
}
