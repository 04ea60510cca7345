//! How a node answers voters and observers.

use super::replication::Servers;
use crate::engine::{Command, Input, Order, Pulse, Reply, Sections, Time};
use crate::simulator::env::Env;
use crate::simulator::layout::Party;
use crate::simulator::node::RedisRole;
use crate::simulator::sockets::Mandate;

pub fn execute(
    env: &mut Env,
    nodes: &mut Servers,
    index: usize,
    socket: usize,
    command: Command,
    mandate: Mandate,
) {
    let (now, node) = (env.now(), &mut nodes[index]);
    let mut reply = Reply::Done;
    match command {
        Command::Ping | Command::Order(_) | Command::PipelinedOrder(_)
            if node.says_loading(now) =>
        {
            reply = Reply::Error("LOADING".into())
        }
        Command::Order(_) | Command::PipelinedOrder(_) if node.disobeys => {
            reply = Reply::Error("NOPERM".into());
        }
        Command::Order(_) | Command::SubscribeToHellos if node.is_full && node.is_master() => {
            reply = Reply::Error("OOM command not allowed".into());
        }
        Command::Order(order) | Command::PipelinedOrder(order) => {
            obey(env, nodes, index, socket, order, mandate);
        }
        Command::SetReadOnly(_) if node.refuses_settings => reply = Reply::Error("NOPERM".into()),
        Command::SetReadOnly(on) => node.is_writable = !on,
        Command::Info(sections) => {
            reply = Reply::Info(Box::new(nodes[index].info(now, nodes, sections)));
        }
        Command::Pulse => {
            let info = nodes[index].info(now, nodes, Sections::Replication);
            reply = Reply::Pulse(Pulse::new(info, nodes[index].is_stopping));
        }
        Command::SubscribeToHellos => env.sockets.subscribe(socket),
        Command::Hello(hello) | Command::HelloWhileSubscribed(hello) => {
            let message = || Input::Hello(hello.clone());
            env.publish(Party::Node(index), message, Some(socket));
        }
        Command::GiveNotice => reply = Reply::Count(nodes.callers.give_notice(env, index)),
        Command::RewriteConfig => node.rewrite_config(),
        Command::Pause(length) if !node.is_stopping => node.paused_until = now + length,
        Command::Unpause if !node.is_stopping => node.paused_until = Time::ZERO,
        _ => {}
    }
    env.reply(socket, reply);
}

/// Runs a stock Sentinel's transaction. Sentinel ignores the reply, even if it is an error.
pub fn reconfigure(
    env: &mut Env,
    nodes: &mut Servers,
    index: usize,
    socket: usize,
    role: RedisRole,
) {
    let node = &nodes[index];
    if !(node.says_loading(env.now()) || node.disobeys || node.is_full && node.is_master()) {
        env.trace(format_args!("node {index} is made {role:?} by a Sentinel"));
        nodes.meddle(env, index, role);
        nodes[index].rewrite_config();
        nodes.kill_clients(env, index, Some(socket), true);
    }
    env.reply(socket, Reply::Done);
}

fn obey(
    env: &mut Env,
    nodes: &mut Servers,
    index: usize,
    socket: usize,
    order: Order,
    mandate: Mandate,
) {
    let epoch = mandate.epoch;
    env.trace(format_args!(
        "node {index} obeys {order:?} of epoch {epoch}"
    ));
    let role = match &order {
        Order::Promote => Some(RedisRole::Master),
        Order::Detach | Order::HandOver => Some(RedisRole::Detached),
        Order::Follow { master, .. } => env.layout.node_at(master).map(RedisRole::ReplicaOf),
        Order::KillClients | Order::Evict | Order::Pause(_) => None,
    };
    if let Some(role) = role {
        (env.elections).check_role_change(&nodes[index], role, epoch);
        nodes.set_role(env, index, role);
        let node = &mut nodes[index];
        node.uplink.ordered_source_life = Some(mandate.source_life);
        node.promoted_in = node.promoted_in.max(epoch) * u64::from(node.is_master());
    }
    match order {
        Order::Pause(length) => nodes[index].paused_until = env.now() + length,
        Order::Promote | Order::Detach | Order::KillClients => {
            nodes.kill_clients(env, index, Some(socket), false)
        }
        Order::Follow { evict: true, .. } | Order::Evict => {
            nodes.kill_clients(env, index, Some(socket), true)
        }
        Order::Follow { .. } | Order::HandOver => {}
    }
}
