//! Random interleaved conversations get the same bytes through the proxy as directly.
//!
//! `STANDFAST_DIFFERENTIAL_SEEDS` raises the number of seeds. A failure's is the last one printed.

use fastrand::Rng;

use super::*;
use crate::rig::encode;

const CLIENTS: usize = 4;
const TURNS: usize = 60;
const SEEDS: u64 = 12;

/// `K` stands for a key and `V` for a value. No reply here depends on time or chance.
const COMMANDS: &[&str] = &[
    "SET K V",
    "SET K V",
    "GET K",
    "GET K",
    "APPEND K V",
    "INCR K",
    "DEL K",
    "MGET K K K",
    "TYPE K",
    "RPUSH K V V",
    "LRANGE K 0 -1",
    "ZADD K 1.5 V",
    "ZRANGE K 0 -1 WITHSCORES",
    "HSET K f V",
    "HGET K f",
    "DBSIZE",
    "ECHO V",
    "PING",
    "GET",
    "NONESUCH K",
    "ACL WHOAMI",
    "MULTI",
    "MULTI",
    "EXEC",
    "EXEC",
    "EXEC",
    "DISCARD",
    "WATCH K",
    "UNWATCH",
    "MULTI extra",
    "EXEC extra",
    "BLPOP K 0.002",
    "BRPOPLPUSH K K 0.002",
    "BLPOP K never",
    "XREAD BLOCK 2 STREAMS K $",
    "SELECT 0",
    "SELECT 1",
    "SELECT 99",
    "RESET",
    "CLIENT SETNAME K",
    "CLIENT GETNAME",
    "CLIENT NONESUCH",
    "EVAL return(redis.call('incr',KEYS[1])) 1 K",
    "PUBLISH nobody V",
];

/// Commands that answer in several frames or none, or that pin. WAIT is here because between WATCH
/// and EXEC it differs, as documented.
const EXCURSIONS: &[&[&str]] = &[
    &[
        "SUBSCRIBE a b",
        "PING",
        "GET K",
        "UNSUBSCRIBE a",
        "PSUBSCRIBE p*",
        "UNSUBSCRIBE",
        "PUNSUBSCRIBE",
    ],
    &[
        "SET K V", "WATCH K", "WAIT 0 0", "MULTI", "GET K", "WAIT 0 0", "EXEC",
    ],
    &[
        "SUBSCRIBE",
        "PSUBSCRIBE a",
        "SUBSCRIBE a a",
        "PING V",
        "UNSUBSCRIBE b",
        "SELECT 1",
        "UNSUBSCRIBE",
        "UNSUBSCRIBE",
        "RESET",
    ],
    &[
        "MULTI", "SET K V", "INCR K", "GET K", "EXEC", "MULTI", "GET", "EXEC", "MULTI", "EXEC",
    ],
    &["GET K", "AUTH reader secret", "SET K V", "GET K"],
    &["AUTH reader wrong", "ACL WHOAMI"],
    &["CLIENT REPLY OFF", "INCR K", "CLIENT REPLY ON"],
    &["CLIENT REPLY SKIP", "SET K V", "GET K"],
];

fn command(template: &str, rng: &mut Rng) -> Vec<u8> {
    let word = |word: &str| match word {
        "K" => format!("k{}", rng.u8(0..5)).into_bytes(),
        "V" => {
            let length = if rng.u8(0..40) == 0 {
                600_000
            } else {
                rng.usize(0..30)
            };
            let pattern = [b"\r\n", b"*1", b"$2", b"ab"][rng.usize(0..4)];
            pattern.iter().copied().cycle().take(length).collect()
        }
        other => other.into(),
    };
    let words: Vec<_> = template.split(' ').map(word).collect();
    if !template.contains(['V', '\'']) && rng.u8(0..8) == 0 {
        return [words.join(&b' '), b"\r\n".into()].concat();
    }
    encode(&words)
}

/// Sends one pipeline to both sides, and compares the replies.
fn take_turn([direct, proxied]: &mut [Client; 2], has_replicas: bool, rng: &mut Rng) {
    let is_excursion = rng.u8(0..6) == 0;
    let mut templates: Vec<&str> = if is_excursion {
        let excursion = EXCURSIONS[rng.usize(0..EXCURSIONS.len())];
        [&["DISCARD", "AUTH default any"], excursion, &["ECHO end"]].concat()
    } else {
        (0..rng.usize(1..12))
            .map(|_| COMMANDS[rng.usize(0..COMMANDS.len())])
            .collect()
    };
    // How many replicas have acknowledged by then is a matter of chance on both sides.
    templates.retain(|it| !(has_replicas && it.starts_with("WAIT")));
    let commands: Vec<_> = templates
        .iter()
        .map(|template| command(template, rng))
        .collect();
    let pipeline = commands.concat();
    send_in_pieces(proxied, &pipeline, rng);

    // The reference gets one command at a time where it can, since servers have pipelining faults
    // of their own: a failed AUTH goes unanswered, and Valkey 9 can stall behind a blocked pop.
    let mut expected = Vec::new();
    for (command, template) in commands.iter().zip(&templates) {
        direct.send_raw(command);
        if !is_excursion || template.ends_with("wrong") || expected.len() < 2 {
            expected.push(direct.read_raw());
        }
    }
    while is_excursion && !expected[expected.len() - 1].ends_with(b"\r\nend\r\n") {
        expected.push(direct.read_raw());
    }
    for expected in expected {
        let found = proxied.read_raw();
        assert!(
            found == expected,
            "got {}, not {}, in {}",
            abridge(&found),
            abridge(&expected),
            abridge(&pipeline)
        );
    }
}

fn send_in_pieces(client: &mut Client, bytes: &[u8], rng: &mut Rng) {
    let mut cuts: Vec<_> = (0..rng.usize(0..5))
        .map(|_| rng.usize(0..bytes.len()))
        .collect();
    cuts.extend([0, bytes.len()]);
    cuts.sort_unstable();
    cuts.windows(2)
        .for_each(|piece| client.send_raw(&bytes[piece[0]..piece[1]]));
}

fn abridge(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(600)].escape_ascii().to_string()
}

fn compare(nodes: usize, settings: &[(&'static str, &'static str)]) {
    let user = "user reader on >secret ~* +@read +@connection +@transaction +acl +select";
    let direct = Redis::start(&[user]);
    let builder = Cluster::of(nodes, 1).redis(user);
    let cluster = (settings
        .iter()
        .fold(builder, |builder, (key, value)| builder.set(key, *value)))
    .start();
    let seeds =
        std::env::var("STANDFAST_DIFFERENTIAL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        for node in [&direct, &cluster.nodes[0]] {
            node.call("FLUSHALL");
        }
        let mut pairs = [(); CLIENTS].map(|()| [direct.client(), cluster.client()]);
        pairs[..CLIENTS / 2]
            .iter_mut()
            .flatten()
            .for_each(|client| drop(client.call("HELLO 3")));
        for _ in 0..TURNS {
            take_turn(&mut pairs[rng.usize(0..CLIENTS)], nodes > 1, &mut rng);
        }
    }
}

#[test]
fn shared_connections_answer_as_redis_does() {
    compare(1, &[]);
    compare(2, &[]);
}

#[test]
fn shared_subscriptions_answer_as_redis_does() {
    // The proxy words its refusals to a subscriber as Redis 7 does.
    let is_older = Redis::start(&[]).version() < (7, 0);
    let subscriptions = if is_older { "dedicated" } else { "shared" };
    compare(2, &[("master.subscriptions", subscriptions)]);
}

#[test]
fn dedicated_connections_answer_as_redis_does() {
    compare(2, &[("master.connections", "dedicated")]);
}

/// Everything that comes back for `bytes` before the other side closes.
fn all_replies(mut client: Client, bytes: &[u8]) -> Vec<Reply> {
    client.send_raw(bytes);
    client.half_close();
    std::iter::from_fn(|| client.try_read().ok()).collect()
}

/// The proxy may refuse what Redis tolerates, but must never read a different command into it.
#[test]
fn mangled_requests_are_never_framed_differently() {
    let cluster = lone_node();
    let inline = br#"ECHO "a\x41\"" '\'' x"#;
    let intact = [
        &encode(&["ECHO", "*1\r\n$4\r\nPING"]),
        &inline[..],
        b"\r\nECHO 'b c'\n",
        &encode(&["ECHO", "end"]),
    ]
    .concat();
    let alphabet = b"\r\n*$-+019 \t\x0b\"'\\x\0";
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let mut bytes = intact.clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes.splice(
                at..at + rng.usize(0..2),
                rng.bool().then(|| alphabet[rng.usize(..alphabet.len())]),
            );
        }
        let expected = all_replies(cluster.nodes[0].client(), &bytes);
        let mut found = all_replies(cluster.client(), &bytes);
        let refused = found
            .pop_if(|last| last.is_error("ERR Protocol error"))
            .is_some();
        assert!(
            found == expected || refused && expected.starts_with(&found),
            "{}: {found:?}, not {expected:?}",
            abridge(&bytes)
        );
    }
}
