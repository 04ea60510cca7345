//! A TCP relay that misbehaves on request.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use super::free_address;

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    paused: bool,
    dropping_replies: bool,
    delay: Duration,
    stopped: bool,
    sockets: Vec<TcpStream>,
    stranded: Vec<TcpStream>,
    /// The connections whose replies are discarded, by the address that the server sees.
    muted: Vec<String>,
}

impl Relay {
    pub fn start(target: SocketAddr) -> Self {
        Self::start_at(free_address(), target)
    }

    pub fn start_at(address: SocketAddr, target: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let shared = Arc::<Shared>::default();
        let accepting = Arc::clone(&shared);
        thread::spawn(move || accept(&listener, target, &accepting));
        Self { address, shared }
    }

    /// Holds all bytes in both directions, as a partition does, until `heal`.
    pub fn pause(&self) {
        self.shared.state().paused = true;
    }

    /// Lets requests through and discards what comes back, until `heal`.
    pub fn drop_replies(&self) {
        self.shared.state().dropping_replies = true;
    }

    /// Like `drop_replies`, for good, on the one connection that the server sees come from `address`.
    pub fn mute(&self, address: &str) {
        self.shared.state().muted.push(address.into());
    }

    /// Makes each way take this long, as to another zone.
    pub fn delay(&self, delay: Duration) {
        self.shared.state().delay = delay;
    }

    /// Closes every open connection. New ones are still accepted.
    pub fn cut(&self) {
        let State {
            sockets, stranded, ..
        } = &mut *self.shared.state();
        for socket in sockets.drain(..) {
            if !stranded
                .iter()
                .any(|it| it.local_addr().ok() == socket.local_addr().ok())
            {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }

    /// Closes the connection that the server sees come from `address` towards its client, and leaves
    /// the server's end open.
    pub fn strand(&self, address: &str) {
        let State {
            sockets, stranded, ..
        } = &mut *self.shared.state();
        for [client, server] in sockets.as_chunks().0 {
            if is_from(server, address) {
                stranded.push(server.try_clone().unwrap());
                let _ = client.shutdown(Shutdown::Both);
            }
        }
    }

    pub fn heal(&self) {
        let mut state = self.shared.state();
        (state.paused, state.dropping_replies) = Default::default();
        self.shared.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.cut();
        self.heal();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn is_from(socket: &TcpStream, address: &str) -> bool {
    socket
        .local_addr()
        .is_ok_and(|it| it.to_string() == address)
}

fn accept(listener: &TcpListener, target: SocketAddr, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.state();
        if state.stopped {
            return;
        }
        let Ok(server) = TcpStream::connect(target) else {
            continue;
        };
        for (from, to, replies) in [(&client, &server, false), (&server, &client, true)] {
            let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            let shared = Arc::clone(shared);
            thread::spawn(move || pump(from, to, replies, &shared));
        }
        state.sockets.extend([client, server]);
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, replies: bool, shared: &Shared) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        let state = shared
            .changed
            .wait_while(shared.state(), |state| state.paused);
        let state = state.unwrap();
        let is_to = |other: &TcpStream| other.local_addr().ok() == to.local_addr().ok();
        if state.stranded.iter().any(is_to) {
            return;
        }
        let is_muted = state.dropping_replies || state.muted.iter().any(|it| is_from(&from, it));
        let (discard, delay) = (is_muted && replies, state.delay);
        drop(state);
        thread::sleep(delay);
        if length == 0 || (!discard && to.write_all(&buffer[..length]).is_err()) {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
