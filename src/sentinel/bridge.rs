//! Keeps what the last engine had routed in force, until a new engine has looked for itself.
//!
//! An engine starts without having heard from any node. Its first routes would move clients off
//! healthy replicas, and cut off a master that is just handing over, with the messages on their way.

use std::collections::HashMap;

use tokio::time::Instant;

use crate::config::Config;
use crate::route::{HoldReason, Node, Route, Served, Target};

#[derive(Default)]
pub(super) struct Bridge(HashMap<String, Span>);

struct Span {
    /// Until the engine has a verdict on it.
    master: Option<Node>,
    /// Those that the engine has not yet listed.
    readers: Vec<Node>,
    /// The engine's latest route.
    route: Route,
    ends_at: Instant,
}

impl Bridge {
    /// A node that has not answered within `down_after` would be given up by any engine.
    pub fn new(mut served: Served, config: &Config, now: Instant) -> Self {
        let spans = config.masters.iter().filter_map(|master| {
            let (name, destinations) = served.remove_entry(&master.name)?;
            let span = Span {
                master: Some(destinations.master),
                readers: destinations.readers,
                route: Route::new(Target::Hold(HoldReason::Unconfirmed)),
                ends_at: now + master.down_after,
            };
            Some((name, span))
        });
        Self(spans.collect())
    }

    /// The route to publish for the engine's `route`.
    pub fn amend(&mut self, master: &str, mut route: Route) -> Route {
        let Some(span) = self.0.get_mut(master) else {
            return route;
        };
        span.route = route.clone();
        span.readers.retain(|it| !route.readers.contains(it));
        match &route.target {
            Target::Hold(HoldReason::Unconfirmed) => {}
            Target::Hold(_) => (span.master, span.readers) = (None, Vec::new()),
            Target::Serve(node) => {
                span.master.take_if(|it| it == node);
                span.readers.retain(|it| it != node);
                route.previous_answers |= span.master.is_some();
            }
        }
        route.readers.extend_from_slice(&span.readers);
        route
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.0.values().map(|span| span.ends_at).min()
    }

    /// Returns the engine's own routes, for the masters whose time is up.
    pub fn handle_timeout(&mut self, now: Instant) -> impl Iterator<Item = (String, Route)> {
        let ended = self.0.extract_if(move |_, span| span.ends_at <= now);
        ended.map(|(name, span)| (name, span.route))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn node(port: u16) -> Node {
        Node {
            address: format!("127.0.0.1:{port}").parse().unwrap(),
            run_id: port.to_string(),
        }
    }

    /// Node 1 was the master, and nodes 2 and 3 were read from.
    fn bridge(ends_at: Instant) -> Bridge {
        let span = Span {
            master: Some(node(1)),
            readers: vec![node(2), node(3)],
            route: Route::new(Target::Hold(HoldReason::Unconfirmed)),
            ends_at,
        };
        Bridge([("cache".to_owned(), span)].into())
    }

    fn serving(port: u16) -> Route {
        Route::new(Target::Serve(node(port)))
    }

    #[test]
    fn a_master_that_is_replaced_before_the_engine_has_met_it_is_drained() {
        let route = bridge(Instant::now()).amend("cache", serving(2));
        assert!(route.previous_answers);
        assert_eq!(route.readers, [node(3)]);
    }

    #[test]
    fn once_the_engine_has_a_verdict_on_the_master_it_decides_alone() {
        for verdict in [serving(1), Route::new(Target::Hold(HoldReason::Fenced))] {
            let mut bridge = bridge(Instant::now());
            bridge.amend("cache", verdict);
            assert!(!bridge.amend("cache", serving(2)).previous_answers);
        }
    }

    #[test]
    fn a_reader_stays_until_the_engine_has_listed_it_or_its_time_is_up() {
        let now = Instant::now();
        let mut bridge = bridge(now + Duration::from_secs(1));
        let mut listing = serving(1);
        listing.readers.push(node(3));
        assert_eq!(bridge.amend("cache", listing).readers, [node(3), node(2)]);
        assert_eq!(bridge.amend("cache", serving(1)).readers, [node(2)]);
        assert_eq!(bridge.handle_timeout(now).count(), 0);
        let ended = Vec::from_iter(bridge.handle_timeout(now + Duration::from_secs(1)));
        assert_eq!(ended, [("cache".to_owned(), serving(1))]);
    }
}
