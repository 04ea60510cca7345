//! A subscription to this worker's closing marks on each replica that may acknowledge a write.

use super::exchanges::{ExchangeId, Exchanges, run_id_in};
use super::permissions::SWEEPS_AFTER_REFUSAL;
use crate::config::Address;
use crate::proxy::command::MarkChannel;
use crate::resp::view;

enum State {
    /// It is opened again after so many more sweeps.
    Closed(u8),
    Greeting(ExchangeId),
    /// With the run id of the process that it has reached.
    Subscribing(ExchangeId, String),
    Listening(ExchangeId, String),
}

impl State {
    fn exchange(&self) -> Option<ExchangeId> {
        match self {
            Self::Closed(_) => None,
            Self::Greeting(id) | Self::Subscribing(id, _) | Self::Listening(id, _) => Some(*id),
        }
    }

    fn run_id(&self) -> Option<&str> {
        match self {
            Self::Closed(_) | Self::Greeting(_) => None,
            Self::Subscribing(_, run_id) | Self::Listening(_, run_id) => Some(run_id),
        }
    }
}

pub(super) enum News {
    Mark(u64),
    Refusal,
}

pub(super) struct Listeners {
    /// The master hears its own marks, whether or not any replica has them.
    master_run_id: String,
    replicas: Vec<(Address, State)>,
}

impl Listeners {
    pub fn open(master_run_id: &str, replicas: &[Vec<Address>], exchanges: &mut Exchanges) -> Self {
        let open = |address: &Address| (address.clone(), State::Greeting(exchanges.open(address)));
        Self {
            master_run_id: master_run_id.to_owned(),
            replicas: main_addresses(replicas).map(open).collect(),
        }
    }

    pub fn are_for(&self, replicas: &[Vec<Address>]) -> bool {
        main_addresses(replicas).eq(self.replicas.iter().map(|(address, _)| address))
    }

    pub fn count_listening(&self) -> usize {
        let states = self.replicas.iter().map(|(_, state)| state);
        (states.filter(|state| matches!(state, State::Listening(..)))).count()
    }

    /// The listener that has this exchange.
    pub fn find(&self, id: ExchangeId) -> Option<usize> {
        (self.replicas.iter()).position(|(_, state)| state.exchange() == Some(id))
    }

    pub fn handle_reply(
        &mut self,
        listener: usize,
        reply: &[u8],
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
    ) -> Option<News> {
        match &self.replicas[listener].1 {
            State::Listening(..) => return channel.mark_in(reply).map(News::Mark),
            _ if reply.starts_with(b"-NOPERM") => {
                self.close(listener, SWEEPS_AFTER_REFUSAL, exchanges);
                return Some(News::Refusal);
            }
            &State::Greeting(id)
                if let Some(run_id) = run_id_in(reply).filter(|it| self.is_new(it)) =>
            {
                exchanges.send(id, [channel.subscribe_command()]);
                self.replicas[listener].1 = State::Subscribing(id, run_id.to_owned());
            }
            State::Subscribing(id, run_id) if !view::is_error(reply) => {
                self.replicas[listener].1 = State::Listening(*id, run_id.clone());
            }
            _ => self.handle_loss(listener, exchanges),
        }
        None
    }

    pub fn handle_loss(&mut self, listener: usize, exchanges: &mut Exchanges) {
        self.close(listener, 0, exchanges);
    }

    /// Opens those again that were lost. Call it about once a second.
    pub fn sweep(&mut self, exchanges: &mut Exchanges) {
        for (address, state) in &mut self.replicas {
            match state {
                State::Closed(0) => *state = State::Greeting(exchanges.open(address)),
                State::Closed(sweeps) => *sweeps -= 1,
                _ => {}
            }
        }
    }

    pub fn close_all(&mut self, exchanges: &mut Exchanges) {
        (0..self.replicas.len()).for_each(|listener| self.handle_loss(listener, exchanges));
    }

    /// Two addresses can lead to one process, which must count once.
    fn is_new(&self, run_id: &str) -> bool {
        let mut reached = self.replicas.iter().filter_map(|(_, state)| state.run_id());
        run_id != self.master_run_id && reached.all(|other| other != run_id)
    }

    fn close(&mut self, listener: usize, sweeps: u8, exchanges: &mut Exchanges) {
        let state = std::mem::replace(&mut self.replicas[listener].1, State::Closed(sweeps));
        if let Some(id) = state.exchange() {
            exchanges.close(id);
        }
    }
}

fn main_addresses(replicas: &[Vec<Address>]) -> impl Iterator<Item = &Address> {
    replicas.iter().filter_map(|addresses| addresses.first())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_master_nor_a_second_address_of_a_replica_is_listened_to() {
        let (mut exchanges, channel) = (Exchanges::default(), MarkChannel::new(0));
        let replicas = ["a", "b", "c", "d"].map(|host| vec![Address::new(host, 1)]);
        let mut listeners = Listeners::open("m", &replicas, &mut exchanges);
        for (listener, run_id) in ["m", "r", "r", "s"].into_iter().enumerate() {
            for reply in [format!("$8\r\nrun_id:{run_id}\r\n"), "*0\r\n".into()] {
                listeners.handle_reply(listener, reply.as_bytes(), &channel, &mut exchanges);
            }
        }
        assert_eq!(listeners.count_listening(), 2);
    }
}
