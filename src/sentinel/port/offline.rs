//! The port over plain bytes, with a real engine behind it and no socket or file: for fuzzing.

use std::sync::Arc;

use prometheus::Registry;
use tokio::sync::watch;

use super::client::PortClient;
use super::connection;
use super::shared::Port;
use crate::config::{Address, Config, Credentials, MasterConfig, REDIS_PORT, Secret, Users};
use crate::engine::{Definition, Engine, Membership, SavedState, Time};
use crate::metrics::port::PortMetrics;
use crate::sentinel::control::{Control, Requests, Responder};
use crate::sentinel::process::ProcessHandle;
use crate::sentinel::scripts::ScriptQueue;
use crate::status::StatusBoard;

/// All that a client gets back for `input`. The password is `secret`, and the one master is
/// `mymaster`, at `127.0.0.1:6379`.
pub(crate) fn converse(input: &[u8]) -> Vec<u8> {
    let config = config();
    let engine = engine(&config);
    let board = Arc::<StatusBoard>::default();
    board.publish(engine.status(0));
    let (control, requests) = Control::new();
    let (_, config) = watch::channel(Arc::new(config));
    let port = Port::new(
        Arc::clone(&board),
        control,
        ScriptQueue::default(),
        ProcessHandle::new(Arc::default()).0,
        config,
        PortMetrics::register(&Registry::new()).expect("the registry is empty"),
    );
    let client = PortClient::open(Arc::new(port)).expect("the port is empty");

    let mut output = Vec::new();
    let conversation = connection::converse(client, tokio::io::join(input, &mut output));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let runtime = runtime.expect("timers need nothing from the system");
    runtime.block_on(async { tokio::join!(conversation, answer(engine, requests, &board)) });
    output
}

fn config() -> Config {
    let nodes = vec![Address::new("127.0.0.1", REDIS_PORT)];
    let master = MasterConfig::new(MasterConfig::NAME, nodes, MasterConfig::DOWN_AFTER);
    let mut config = Config {
        masters: vec![master],
        ..Config::default()
    };
    config.sentinel.users = Users::only(Some(&Credentials {
        username: None,
        password: Secret::new("secret"),
    }));
    config
}

fn engine(config: &Config) -> Engine<Responder> {
    let membership = Membership::voter_at(&config.sentinel.listen.into());
    let definitions = config.masters.iter().map(Definition::from).collect();
    Engine::new(
        SavedState::new("0".repeat(40).into()),
        membership,
        definitions,
        Time::ZERO,
        0,
    )
}

/// Time stands still, every write succeeds, and no link ever opens.
async fn answer(mut engine: Engine<Responder>, mut requests: Requests, board: &StatusBoard) {
    while let Some((request, responder)) = requests.recv().await {
        engine.handle_request(Time::ZERO, request, responder);
        engine.advance(Time::ZERO);
        while engine.poll_save().is_some() {
            engine.handle_saved(Time::ZERO, Ok(()));
        }
        while engine.poll_action().is_some() {}
        board.publish(engine.status(0));
        while let Some((responder, answer)) = engine.poll_answer() {
            responder.send(answer).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::{ReplyScanner, codec, view};

    const ARGUMENTS: &[&str] = &[
        "",
        "*",
        "[",
        "0",
        "1",
        "-1",
        "6379",
        "9223372036854775807",
        "mymaster",
        "127.0.0.1",
        "get",
        "set",
        "quorum",
        "type",
        "id",
        "to",
        "a\r\n+OK",
        "__sentinel__:hello",
        "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    ];

    fn replies(mut output: &[u8]) -> Vec<&[u8]> {
        let mut replies = Vec::new();
        while !output.is_empty() {
            let length = ReplyScanner::default().scan(output).unwrap().unwrap();
            replies.extend(output.split_off(..length));
        }
        replies
    }

    #[test]
    fn every_command_gets_exactly_one_reply_whatever_its_arguments() {
        let listing = converse(b"AUTH secret\r\nCOMMAND LIST\r\n");
        let names = view::elements(replies(&listing)[1]).filter_map(view::text);
        let names = names.map(|name| str::from_utf8(name).unwrap());
        // These answer once for each argument, or end the conversation.
        let names = names.filter(|name| !name.ends_with("subscribe") && *name != "quit");

        let mut rng = fastrand::Rng::with_seed(1);
        for name in names {
            let mut input = b"AUTH secret\r\n".to_vec();
            for round in 0..100 {
                let arguments = (0..round % 5).map(|_| *rng.choice(ARGUMENTS).unwrap());
                let words: Vec<&str> = name.split('|').chain(arguments).collect();
                input.extend(codec::command(&words));
            }
            assert_eq!(replies(&converse(&input)).len(), 101, "{name}");
        }
    }
}
