//! A module's read is sent again only if that is known to be harmless.

use std::process::Command;

use super::*;
use crate::rig::programs::in_repository;

fn with_pager(in_doubt: &str) -> Relayed {
    let directory = tempfile::TempDir::new().unwrap();
    let module = directory.path().join("pager.so");
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(&module)
        .arg(in_repository("tests/it/clients/pager.c"))
        .status();
    assert!(built.unwrap().success());
    let node = Redis::start(&[&format!("loadmodule {}", module.display())]);
    Relayed::over(node, |config| config.set("master.in_doubt", in_doubt))
}

#[test]
fn a_cursor_whose_reply_is_lost_skips_no_page_unnoticed() {
    for in_doubt in ["error", "resolve", "resend"] {
        let setup = with_pager(in_doubt);
        let mut client = setup.client();
        let read = "FT.CURSOR READ index 1";
        assert_eq!(client.call(read), 1);
        setup.lose_replies(&mut client, &[read, "STRLEN k"], "strlen");
        assert_error(&client.read(), "INDOUBT");
        assert_error(&client.read(), "INDOUBT");

        client.pipeline(&["MULTI", read]);
        setup.lose_replies(&mut client, &["EXEC"], "exec");
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call(read), 4);
    }
}

#[test]
fn a_read_that_is_known_to_be_harmless_is_sent_again() {
    let setup = with_pager("error");
    let mut client = setup.client();
    setup.lose_replies(&mut client, &["JSON.GET k", "STRLEN k"], "strlen");
    assert_eq!([client.read(), client.read()], [2, 0]);
}
