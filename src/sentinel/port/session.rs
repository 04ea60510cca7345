//! One client's state, and the step from a request to the code that answers it.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use super::clients::Seat;
use super::limits::Limit;
use super::pubsub::{Kind, Subscriptions};
use super::reply::{Error, Protocol, Reply};
use super::{
    Port, authorization, changes, client, commands, globals, handshake, info, queries, standfast,
};
use crate::resp::Arguments;

pub(super) type Outcome = Result<Reply, Error>;

pub(super) struct Session {
    pub port: Arc<Port>,
    pub seat: Seat,
    pub subscriptions: Subscriptions,
    /// No further request is read.
    pub closing: bool,
}

impl Session {
    /// `None` if the port is full.
    pub fn open(port: Arc<Port>) -> Option<Self> {
        let user = port.config().sentinel.users.anonymous().cloned();
        Some(Self {
            seat: port.clients.admit(user)?,
            subscriptions: Subscriptions::default(),
            closing: false,
            port,
        })
    }

    /// `request` is one whole array of bulk strings.
    pub async fn execute(&mut self, request: &[u8]) -> Reply {
        let outcome = self.dispatch(request).await;
        self.seat.profile.channels = self.subscriptions.count(Kind::Channel);
        self.seat.profile.patterns = self.subscriptions.count(Kind::Pattern);
        self.seat.share();
        outcome.unwrap_or_else(Reply::Error)
    }

    async fn dispatch(&mut self, request: &[u8]) -> Outcome {
        let words = Arguments::new(request).map(String::from_utf8_lossy);
        let words: Vec<Cow<'_, str>> = words.collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        // A web page can make a browser post commands to a port on loopback.
        self.closing = matches!(words[..], [first, ..] if is(first, "post") || is(first, "host:"));
        let (command, arguments) = commands::resolve(&words)?;
        self.seat.profile.last_command = command;
        self.seat.profile.last_active = Instant::now();
        let permission = self.permit(command, arguments);
        if let ("publish", &[channel, message]) = (command, arguments) {
            let user = self.seat.profile.user.as_deref();
            return changes::publish(&self.port, user, [channel, message], permission).await;
        }
        permission?;
        match command.split_once('|') {
            Some(("client", subcommand)) => client::run(self, subcommand, arguments),
            Some(("sentinel", subcommand)) => sentinel(&self.port, subcommand, arguments).await,
            Some(("standfast", "prove")) => handshake::prove(self, arguments),
            Some(("standfast", subcommand)) => {
                standfast::run(&self.port, subcommand, arguments).await
            }
            _ if command == "ping" => self.ping(Arguments::new(request).skip(1).collect()),
            _ => self.run(command, arguments).await,
        }
    }

    fn permit(&self, command: &str, arguments: &[&str]) -> Result<(), Error> {
        let (config, user) = (self.port.config(), self.seat.profile.user.as_deref());
        authorization::check(&config.sentinel.users, user, command, arguments)?;
        let suits_subscribers =
            command.ends_with("subscribe") || matches!(command, "ping" | "quit");
        if self.only_listens() && !suits_subscribers {
            return Err(Error::new(format!(
                "Can't execute '{command}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT \
                 / RESET are allowed in this context"
            )));
        }
        Ok(())
    }

    /// In RESP2 a subscriber could not tell a reply from a message.
    fn only_listens(&self) -> bool {
        self.seat.profile.protocol == Protocol::Resp2 && self.seat.profile.is_subscriber()
    }

    async fn run(&mut self, command: &str, arguments: &[&str]) -> Outcome {
        let port = &self.port;
        match (command, arguments) {
            ("acl|users", _) => Ok(Reply::bulks(port.config().sentinel.users.names())),
            ("acl|whoami", _) => Ok(Reply::bulk(self.seat.profile.user_name())),
            ("auth", _) => handshake::auth(self, arguments),
            ("command" | "command|info", _) => Ok(commands::info(arguments)),
            ("command|count", _) => Ok(commands::count()),
            ("command|docs", _) => Ok(Reply::Map(Vec::new())),
            ("command|list", _) => Ok(commands::list()),
            ("hello", _) => handshake::hello(self, arguments),
            ("info", _) => Ok(info::report(port, arguments)),
            ("psubscribe", _) => self.subscribe(Kind::Pattern, arguments),
            ("punsubscribe", _) => Ok(self.subscriptions.remove(Kind::Pattern, arguments)),
            ("quit", _) => Ok(self.quit()),
            ("role", _) => Ok(queries::role(port)),
            ("shutdown", _) => Err(Error::new(
                "SHUTDOWN would also stop the proxy that apps use: send it SIGTERM",
            )),
            ("subscribe", _) => self.subscribe(Kind::Channel, arguments),
            ("unsubscribe", _) => Ok(self.subscriptions.remove(Kind::Channel, arguments)),
            _ => Err(Error::arity(command)),
        }
    }

    fn ping(&self, arguments: Vec<&[u8]>) -> Outcome {
        let echo = Reply::Bulk(arguments.concat());
        match arguments.len() {
            2.. => Err(Error::arity("ping")),
            _ if self.only_listens() => Ok(Reply::Array(vec![Reply::bulk("pong"), echo])),
            0 => Ok(Reply::Status("PONG".to_owned())),
            1 => Ok(echo),
        }
    }

    fn quit(&mut self) -> Reply {
        self.closing = true;
        Reply::ok()
    }

    fn subscribe(&mut self, kind: Kind, names: &[&str]) -> Outcome {
        let added = self.subscriptions.add(kind, names, &self.port.board);
        added.inspect_err(|_| self.port.refusals.count(Limit::Subscriptions))
    }
}

async fn sentinel(port: &Port, subcommand: &str, arguments: &[&str]) -> Outcome {
    match (subcommand, arguments) {
        ("ckquorum", [name]) => queries::check_quorum(port, name),
        ("config", [verb, rest @ ..]) => globals::run(port, verb, rest).await,
        ("debug", _) => changes::debug(port, arguments),
        ("failover", [name, options @ ..]) => changes::failover(port, name, options).await,
        ("flushconfig", _) => changes::flush(port).await,
        ("get-master-addr-by-name" | "get-primary-addr-by-name", [name]) => {
            Ok(queries::master_address(port, name))
        }
        ("help", _) => Ok(commands::sentinel_help()),
        ("info-cache", _) => Ok(queries::info_cache(port, arguments)),
        ("is-master-down-by-addr" | "is-primary-down-by-addr", [host, at, epoch, candidate]) => {
            changes::is_master_down(port, [host, at], epoch, candidate).await
        }
        ("master" | "primary", [name]) => queries::master(port, name),
        ("masters" | "primaries", _) => Ok(queries::masters(port)),
        ("monitor", [name, host, at, quorum]) => {
            changes::monitor(port, name, [host, at], quorum).await
        }
        ("myid", _) => Ok(Reply::bulk(&port.board.status().id)),
        ("pending-scripts", _) => Ok(queries::pending_scripts(port)),
        ("remove", [name]) => changes::remove(port, name).await,
        ("replicas" | "slaves", [name]) => queries::replicas(port, name),
        ("reset", [pattern]) => changes::reset(port, pattern).await,
        ("sentinels", [name]) => queries::sentinels(port, name),
        ("set", [name, options @ ..]) => changes::set(port, name, options).await,
        ("simulate-failure", _) => port.crash_points.arm(arguments),
        _ => Err(Error::arity(subcommand)),
    }
}

/// Redis's keywords are blind to case.
pub(super) fn is(word: &str, keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword)
}

pub(super) fn integer<T: FromStr>(word: &str) -> Result<T, Error> {
    word.parse()
        .map_err(|_| Error::new("value is not an integer or out of range"))
}
