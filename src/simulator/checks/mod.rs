//! The invariants. They are checked at every step, from what the processes say and do.

mod copies;
mod data;
mod elections;
mod freshness;
mod knowledge;
mod ledger;
mod scene;
mod writes;

pub use data::DataChecks;
pub use elections::ElectionChecks;
pub use freshness::{Asked, MAX_AGE, Reading, expiry};
pub use ledger::{Ledger, Run};
pub use scene::Scene;
