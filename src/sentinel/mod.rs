//! The `sentinel` module.
