//! The data plane's series.
