//! Name resolution that a hung DNS server cannot turn into a slow failover.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::config::Address;
use crate::threads::lock;

/// How long a look-up may take before the last good answer is used instead.
const PATIENCE: Duration = Duration::from_millis(25);
/// Peers can announce names, so the number remembered, and of threads, needs a bound.
const NAMES_MAX: usize = 1024;

/// Shared by all threads, so that one's last good answer serves the others.
static SYSTEM: LazyLock<Resolver> = LazyLock::new(|| Resolver::new(system_look_up));

/// Looks a name up afresh on each call. The result is never empty.
pub(crate) async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let ips = match address.ip() {
        Some(ip) => vec![ip],
        None => SYSTEM.resolve(address.host()).await?,
    };
    let with_port = |ip| SocketAddr::new(ip, address.port());
    Ok(ips.into_iter().map(with_port).collect())
}

fn system_look_up(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0)
        .to_socket_addrs()?
        .map(|found| found.ip())
        .collect())
}

type LookUp = fn(&str) -> io::Result<Vec<IpAddr>>;

struct Resolver {
    look_up: LookUp,
    names: Mutex<HashMap<String, watch::Sender<Name>>>,
}

#[derive(Default)]
struct Name {
    last_good: Vec<IpAddr>,
    last_error: String,
    /// When the look-up that is under way began. There is at most one for each name.
    pending_since: Option<Instant>,
}

impl Resolver {
    fn new(look_up: LookUp) -> Self {
        let names = Mutex::default();
        Self { look_up, names }
    }

    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        let (mut name, began) = self.refresh(host)?;
        let has_answer = !name.borrow().last_good.is_empty();
        let finished = async {
            let _ = name
                .wait_for(|name| name.pending_since != Some(began))
                .await;
        };
        if has_answer {
            let _ = timeout_at(began + PATIENCE, finished).await;
        } else {
            finished.await;
        }
        let name = name.borrow();
        if name.last_good.is_empty() {
            let cause = format!("cannot resolve {host}: {}", name.last_error);
            return Err(io::Error::new(io::ErrorKind::NotFound, cause));
        }
        Ok(name.last_good.clone())
    }

    /// Starts a look-up or joins the one under way, and says when it began.
    fn refresh(&self, host: &str) -> io::Result<(watch::Receiver<Name>, Instant)> {
        let mut names = lock(&self.names);
        if names.len() >= NAMES_MAX && !names.contains_key(host) {
            names.retain(|_, name| name.borrow().pending_since.is_some());
            if names.len() >= NAMES_MAX {
                return Err(io::Error::other("too many names are being resolved"));
            }
        }
        let name = names.entry(host.to_owned()).or_default();
        if let Some(began) = name.borrow().pending_since {
            return Ok((name.subscribe(), began));
        }
        let began = Instant::now();
        name.send_modify(|name| name.pending_since = Some(began));
        self.spawn_look_up(host.to_owned(), name.clone())
            .inspect_err(|_| name.send_modify(|name| name.pending_since = None))?;
        Ok((name.subscribe(), began))
    }

    /// Not on the runtime's blocking pool, where a hung look-up would hold up shutdown.
    fn spawn_look_up(&self, host: String, name: watch::Sender<Name>) -> io::Result<()> {
        let look_up = self.look_up;
        let thread = std::thread::Builder::new().name("resolver".into());
        thread.spawn(move || {
            let answer = look_up(&host);
            name.send_modify(|name| {
                name.pending_since = None;
                match answer {
                    Ok(ips) if !ips.is_empty() => name.last_good = ips,
                    Ok(_) => name.last_error = "it has no address".into(),
                    Err(error) => name.last_error = error.to_string(),
                }
            });
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

    use super::*;

    fn ip(last: u8) -> Vec<IpAddr> {
        vec![[10, 0, 0, last].into()]
    }

    #[tokio::test]
    async fn a_hung_look_up_yields_the_last_good_answer_and_is_not_repeated() {
        static CALLS: AtomicU8 = AtomicU8::new(0);
        let resolver = Resolver::new(|_| {
            while CALLS.fetch_add(1, SeqCst) > 0 {
                std::thread::park();
            }
            Ok(ip(1))
        });
        for _ in 0..5 {
            assert_eq!(resolver.resolve("a").await.unwrap(), ip(1));
        }
        assert!(CALLS.load(SeqCst) <= 2);
    }

    #[tokio::test]
    async fn a_name_is_followed_when_it_moves_and_kept_when_it_fails() {
        static ANSWER: AtomicU8 = AtomicU8::new(0);
        let resolver = Resolver::new(|_| match ANSWER.load(SeqCst) {
            0 => Err(io::Error::other("no such name")),
            last => Ok(ip(last)),
        });
        let error = resolver.resolve("a").await.unwrap_err();
        assert_eq!(error.to_string(), "cannot resolve a: no such name");
        ANSWER.store(1, SeqCst);
        assert_eq!(resolver.resolve("a").await.unwrap(), ip(1));
        ANSWER.store(2, SeqCst);
        while resolver.resolve("a").await.unwrap() != ip(2) {
            tokio::task::yield_now().await;
        }
        ANSWER.store(0, SeqCst);
        assert_eq!(resolver.resolve("a").await.unwrap(), ip(2));
    }
}
