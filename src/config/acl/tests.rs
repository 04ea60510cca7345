//! What is compared with a real Sentinel is in `tests/it/sentinel/users.rs`.

use super::*;

fn parse(rules: &str) -> Result<User, String> {
    let rules: Vec<String> = rules.split(' ').map(str::to_owned).collect();
    User::parse("app", &rules, &AclChannels::NONE)
}

#[test]
fn denying_a_command_also_denies_valkeys_name_for_it() {
    let user = parse("+@all -sentinel|is-master-down-by-addr").unwrap();
    assert!(!user.may_run("sentinel|is-primary-down-by-addr"));
    assert!(user.may_run("sentinel|primaries"));

    let user = parse("+sentinel|masters +sentinel|primary").unwrap();
    assert!(user.may_run("sentinel|primary"));
    assert!(!user.may_run("sentinel|primaries") && !user.may_run("sentinel|master"));
}

#[test]
fn rules_for_keys_and_databases_change_nothing() {
    let rules = "on ~* %R~a allkeys resetkeys alldbs resetdbs db=1,2 +ping";
    assert_eq!(parse(rules), parse("on +ping"));
}

#[test]
fn a_bad_rule_is_named_by_its_position_alone() {
    for (rules, cause) in [
        ("on hunter2", "rule 2: there is no such rule"),
        ("on #hunter2", "rule 2: a hash is 64"),
        (">other <hunter2", "rule 2: no earlier rule"),
        (
            "+@all -sentinel|hunter2",
            "rule 2: Sentinel has no such command",
        ),
        ("+@hunter2", "rule 1: Sentinel has no such category"),
        ("-ping|hunter2", "rule 1: an argument can only be allowed"),
        ("&* &hunter2", "rule 2: every channel is allowed"),
        ("(+ping +info) (>hunter2)", "rule 3: there is no such rule"),
        ("on (+ping", "rule 2: the parenthesis is not closed"),
        ("éhunter2", "rule 1: there is no such rule"),
        (&"+ping ".repeat(1001), "1000 rules"),
    ] {
        let error = parse(rules).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn neither_a_password_nor_its_hash_is_ever_printed() {
    let hash = "ab".repeat(32);
    let shown = format!("{:?}", parse(&format!(">hunter2 #{hash}")).unwrap());
    assert!(!shown.contains("hunter2") && !shown.contains(&hash));
}
