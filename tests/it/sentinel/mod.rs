//! standfast as a Sentinel, seen from outside and held against the real one.

mod changes;
mod files;
mod globals;
mod installation;
mod limits;
mod logins;
mod migration;
mod observer_user;
mod proof;
mod replies;
mod scripts;
mod stock;
mod tools;
mod users;
