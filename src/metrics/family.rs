//! Declares and registers families of series. Every name gets the prefix `standfast_`.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{Opts, Registry, Result};

/// Name, labels after `master`, and help.
pub(super) type Family = (&'static str, &'static [&'static str], &'static str);

/// Declares an enum whose variants are the values of one label, and index an array of handles.
macro_rules! label {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $value:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($variant,)+ }

        impl $name {
            pub const VALUES: [&str; [$($value),+].len()] = [$($value),+];
        }
    };
}
pub(super) use label;

pub(super) fn opts(name: &str, help: &str) -> Opts {
    Opts::new(format!("standfast_{name}"), help)
}

pub(super) fn register<C: Collector + Clone + 'static>(registry: &Registry, new: C) -> Result<C> {
    registry.register(Box::new(new.clone()))?;
    Ok(new)
}

/// Makes each of `families` with `new`, and returns them by name.
pub(super) fn by_name<C>(
    families: &[Family],
    new: impl Fn(Opts, &[&str]) -> Result<C>,
) -> Result<HashMap<&'static str, C>> {
    let entry = |&(name, labels, help): &Family| {
        let labels = [&["master"], labels].concat();
        Ok((name, new(opts(name, help), &labels)?))
    };
    families.iter().map(entry).collect()
}
