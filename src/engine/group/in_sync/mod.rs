//! This process's record of the in-sync set, and the order in which it changes.
//!
//! | Change | Order |
//! |---|---|
//! | A replica joins | It is saved as a member, and then granted |
//! | A replica leaves | Its grant ends, every lease runs out, others catch up, and then it is dropped |
//! | The last one leaves | "Alone" is saved, and then granted |
//! | The first one returns | "Alone" ends, every lease runs out, it catches up, and then that is forgotten |

mod fitness;
mod review;
pub(super) mod set;

pub(super) use review::review;
