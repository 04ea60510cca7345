//! Spells the engine's commands as Redis's, and reads the replies.

use bytes::Bytes;

use crate::engine::{Command, Hello, Info, Input, Order, Pulse, Reply, Report, Sections, parse_id};
use crate::findings::rights::HELLO_CHANNEL;
use crate::resp::codec::{self, Frame, bytes, items};
use crate::route::NOTICE_CHANNEL;
use crate::status::Vote;

/// Appends the commands, and returns how many replies they get.
pub(super) fn encode(command: &Command, output: &mut Vec<Bytes>) -> usize {
    let earlier = output.len();
    let mut say = |words: &[&str]| output.push(codec::command(words));
    match command {
        Command::Ping => say(&["PING"]),
        Command::Info(Sections::All) => say(&["INFO"]),
        Command::Info(Sections::Replication) => say(&["INFO", "replication"]),
        // Redis 6.2 takes one section at a time.
        Command::Info(Sections::ReplicationAndContents) => {
            say(&["INFO", "replication"]);
            say(&["INFO", "persistence"]);
            say(&["INFO", "keyspace"]);
        }
        Command::Pulse => {
            say(&["INFO", "server"]);
            say(&["INFO", "replication"]);
        }
        Command::SubscribeToHellos => say(&["SUBSCRIBE", HELLO_CHANNEL]),
        Command::Hello(hello) => say(&["PUBLISH", HELLO_CHANNEL, &hello.to_string()]),
        Command::HelloWhileSubscribed(hello) => {
            say(&["UNSUBSCRIBE", HELLO_CHANNEL]);
            say(&["PUBLISH", HELLO_CHANNEL, &hello.to_string()]);
            say(&["SUBSCRIBE", HELLO_CHANNEL]);
        }
        Command::GiveNotice => {
            say(&["UNSUBSCRIBE", HELLO_CHANNEL]);
            say(&["PUBLISH", NOTICE_CHANNEL, "switchover"]);
            say(&["PUBSUB", "NUMSUB", NOTICE_CHANNEL]);
            say(&["SUBSCRIBE", HELLO_CHANNEL]);
        }
        Command::KillScript => say(&["SCRIPT", "KILL"]),
        Command::RewriteConfig => say(&["CONFIG", "REWRITE"]),
        Command::Pause(length) => spell_order(&Order::Pause(*length), &mut say),
        Command::Unpause => say(&["CLIENT", "UNPAUSE"]),
        Command::Order(order) => {
            say(&["MULTI"]);
            spell_order(order, &mut say);
            say(&["EXEC"]);
        }
        Command::PipelinedOrder(order) => spell_order(order, &mut say),
        Command::SetReadOnly(on) => {
            let value = if *on { "yes" } else { "no" };
            say(&["CONFIG", "SET", "replica-read-only", value]);
        }
        Command::MyId => say(&["SENTINEL", "MYID"]),
        Command::Report { master } => {
            say(&["SENTINEL", "MASTER", master]);
            say(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", master]);
        }
        Command::IsMasterDown {
            address,
            epoch,
            candidate,
        } => say(&[
            "SENTINEL",
            "IS-MASTER-DOWN-BY-ADDR",
            address.host(),
            &address.port().to_string(),
            &epoch.to_string(),
            candidate.as_deref().unwrap_or("*"),
        ]),
        Command::Switchover { master, from, to } => {
            let ports = [Some(from), to.as_ref()].map(|node| node.map(|it| it.port().to_string()));
            let mut words = vec!["SENTINEL", "FAILOVER", master, "FROM", from.host()];
            words.extend(ports[0].as_deref());
            words.push("COORDINATED");
            words.extend(to.iter().flat_map(|to| ["TO", to.host()]));
            words.extend(ports[1].as_deref());
            say(&words);
        }
        Command::SubscribeToSwitches => {
            for event in ["+switch-master", "+promoted-slave", "+config-reaffirmed"] {
                say(&["SUBSCRIBE", event]);
            }
        }
    }
    output.len() - earlier
}

/// `SLAVEOF` and not `REPLICAOF`, because that is what an ACL written for Sentinel allows.
fn spell_order(order: &Order, say: &mut impl FnMut(&[&str])) {
    // Nothing listens on port 0. Unlike `NO ONE`, following that keeps the replication id.
    const DETACH: &[&str] = &["SLAVEOF", "127.0.0.1", "0"];
    const KILL_CLIENTS: &[&str] = &["CLIENT", "KILL", "TYPE", "normal"];
    const KILL_SUBSCRIBERS: &[&str] = &["CLIENT", "KILL", "TYPE", "pubsub"];
    let lines: &[&[&str]] = match order {
        Order::Promote => &[&["SLAVEOF", "NO", "ONE"], KILL_CLIENTS],
        Order::Detach => &[DETACH, KILL_CLIENTS],
        Order::KillClients => &[KILL_CLIENTS],
        Order::Follow { master, evict } => {
            say(&["SLAVEOF", master.host(), &master.port().to_string()]);
            if *evict {
                &[KILL_CLIENTS, KILL_SUBSCRIBERS]
            } else {
                &[]
            }
        }
        Order::Evict => &[KILL_CLIENTS, KILL_SUBSCRIBERS],
        Order::Pause(length) => &[&["CLIENT", "PAUSE", &length.as_millis().to_string(), "WRITE"]],
        Order::HandOver => &[DETACH],
    };
    for line in lines {
        say(line);
    }
}

/// Reads all the replies to one command. Any error among them, or inside `EXEC`, is the reply.
pub(super) fn decode(command: &Command, frames: &[Frame]) -> Reply {
    let mut nested = frames.iter().chain(frames.iter().flat_map(items));
    if let Some(message) = nested.find_map(error) {
        return Reply::Error(message);
    }
    let reply = match (command, frames) {
        (Command::Info(_), sections) => {
            let text: Vec<_> = sections.iter().filter_map(bytes).collect();
            Info::parse(&text.concat()).map(Box::new).map(Reply::Info)
        }
        (Command::Pulse, [server, replication]) => (bytes(server).zip(bytes(replication)))
            .and_then(|(server, replication)| Pulse::parse(server, replication))
            .map(Reply::Pulse),
        (Command::GiveNotice, [_, _, counts, _]) => match items(counts) {
            [_, Frame::Integer(count)] => u64::try_from(*count).ok().map(Reply::Count),
            _ => None,
        },
        (Command::MyId, [id]) => text(id).and_then(parse_id).map(Reply::Id),
        (Command::Report { .. }, [record, named]) => Report::parse(&texts(record), &texts(named))
            .map(Box::new)
            .map(Reply::Report),
        (Command::IsMasterDown { .. }, [opinion]) => decode_opinion(items(opinion)),
        _ => Some(Reply::Done),
    };
    reply.unwrap_or_else(|| Reply::Error("its reply is not what Redis would give".to_owned()))
}

fn decode_opinion(parts: &[Frame]) -> Option<Reply> {
    let [Frame::Integer(down), leader, Frame::Integer(epoch)] = parts else {
        return None;
    };
    let leader = parse_id(text(leader)?).filter(|id| &**id != "*");
    Some(Reply::Opinion {
        down: *down == 1,
        vote: Vote {
            leader: leader.map(|id| id.to_string()),
            epoch: (*epoch).try_into().ok()?,
        },
    })
}

/// What a published message means to the engine, which may be nothing. `None` for a reply.
pub(super) fn decode_message(frame: &Frame) -> Option<Option<Input>> {
    let [kind, channel, payload] = items(frame) else {
        return None;
    };
    let (channel, payload) = (bytes(channel)?, bytes(payload)?);
    (text(kind)? == "message").then(|| match channel == HELLO_CHANNEL.as_bytes() {
        true => Hello::parse(payload).map(Input::Hello),
        false => Some(Input::Switch),
    })
}

pub(super) fn error(frame: &Frame) -> Option<String> {
    match frame {
        Frame::Error(message) => Some(printable(message)),
        _ => None,
    }
}

/// An error's text goes into logs and the status, so it is kept short and free of control characters.
pub(super) fn printable(message: &str) -> String {
    let letters = message.chars().filter(|letter| !letter.is_control());
    letters.take(200).collect()
}

fn text(frame: &Frame) -> Option<&str> {
    str::from_utf8(bytes(frame)?).ok()
}

pub(super) fn texts(frame: &Frame) -> Vec<&str> {
    items(frame)
        .iter()
        .map(|item| text(item).unwrap_or_default())
        .collect()
}
