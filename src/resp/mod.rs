//! The `resp` module.
