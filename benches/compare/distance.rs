//! Puts a server at a distance: a relay that delays every byte alike, however many are under way.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::free_address;

const CHUNKS_MAX: usize = 4096;

/// Returns the address at which `server` is a `round_trip` away. The relay lasts as long as the process.
pub fn away(server: SocketAddr, round_trip: Duration) -> SocketAddr {
    let address = free_address();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            if let Ok(far) = TcpStream::connect(server) {
                carry(
                    near.try_clone().unwrap(),
                    far.try_clone().unwrap(),
                    round_trip / 2,
                );
                carry(far, near, round_trip / 2);
            }
        }
    });
    address
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    to.set_nodelay(true).unwrap();
    let (departures, arrivals) = sync_channel(CHUNKS_MAX);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && departures
                .send((Instant::now() + delay, buffer[..length].to_vec()))
                .is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, chunk) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&chunk).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
