//! The control plane's series.
