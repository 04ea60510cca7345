//! Faults that need namespaces of their own: partitions, name look-ups that change or hang, a full
//! disk, and random mixes. Making them takes root, and no packet leaves them.

mod disk;
mod flows;
mod locality;
mod names;
mod network;
mod partitions;
mod random;
mod refusals;
mod walkthrough;
