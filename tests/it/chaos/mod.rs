//! Faults that need a network of their own: partitions, name look-ups that change or hang, and
//! random mixes of everything. Making one takes root, and no packet leaves it.

mod names;
mod network;
mod partitions;
mod random;
