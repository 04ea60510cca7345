//! What the control plane shows of itself.
