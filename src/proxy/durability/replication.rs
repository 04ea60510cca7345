//! What `INFO replication` proves about where a write is.

use std::collections::BTreeSet;

use crate::config::Address;
use crate::resp::InfoFields;

pub(super) fn is_master(info: &InfoFields) -> bool {
    info.text("role") == Some("master")
}

/// Whether a master's id comes from a promotion, which leaves the earlier one beside it. Redis also
/// takes a new id when it makes or frees its backlog, and then keeps all its data and no other id.
pub(super) fn has_branched(info: &InfoFields) -> bool {
    (info.text("master_replid2")).is_some_and(|id| id.bytes().any(|digit| digit != b'0'))
}

/// Whether a replica can have taken no write between two reports. A promotion would have given it
/// a history of its own, which it keeps until it has a link to a master again.
pub(super) fn took_no_writes(earlier: &InfoFields, info: &InfoFields) -> bool {
    let has_history_as = |key| info.text(key) == earlier.text("master_replid");
    let follows_successor =
        has_history_as("master_replid2") && info.text("master_link_status") == Some("up");
    is_read_only(earlier)
        && is_read_only(info)
        && (has_history_as("master_replid") || follows_successor)
}

pub(super) fn is_read_only(info: &InfoFields) -> bool {
    info.text("slave_read_only") == Some("1")
}

/// How much of `history` a node holds, whether it still follows it or has branched off.
pub(super) fn extent(info: &InfoFields, history: &str) -> Option<u64> {
    if info.text("master_replid") == Some(history) {
        info.number("master_repl_offset")
    } else if info.text("master_replid2") == Some(history) {
        info.number::<u64>("second_repl_offset")?.checked_sub(1)
    } else {
        None
    }
}

/// How many of `replicas` have acknowledged `offset`. A replica that has reconnected is listed
/// twice until its old connection times out, perhaps under two addresses, and still counts once.
pub(super) fn count_holders(info: &InfoFields, offset: u64, replicas: &[Vec<Address>]) -> usize {
    let holders: BTreeSet<usize> = acknowledgements(info)
        .filter(|(_, acknowledged)| *acknowledged >= offset)
        .filter_map(|(address, _)| replicas.iter().position(|known| known.contains(&address)))
        .collect();
    holders.len()
}

/// How many replicas WAIT would count as having `offset`, including those that do not count here.
pub(super) fn count_listed(info: &InfoFields, offset: u64) -> usize {
    acknowledgements(info)
        .filter(|(_, acknowledged)| *acknowledged >= offset)
        .count()
}

/// Each online replica, and the offset that it has acknowledged.
fn acknowledgements(info: &InfoFields) -> impl Iterator<Item = (Address, u64)> {
    info.numbered("slave").filter_map(|replica| {
        replica.text("state").filter(|state| *state == "online")?;
        let address = Address::new(replica.text("ip")?, replica.number("port")?);
        Some((address, replica.number("offset")?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(text: &str) -> InfoFields<'_> {
        InfoFields::new(text)
    }

    #[test]
    fn a_promoted_node_holds_the_old_history_only_up_to_the_branch() {
        let promoted = info(
            "master_replid:new\r\nmaster_replid2:old\r\nmaster_repl_offset:900\r\nsecond_repl_offset:501\r\n",
        );
        assert_eq!(extent(&promoted, "new"), Some(900));
        assert_eq!(extent(&promoted, "old"), Some(500));
        assert_eq!(extent(&promoted, "other"), None);
    }

    #[test]
    fn a_replica_counts_once_however_often_and_wherever_it_is_listed() {
        let line = |host| format!("slave0:ip={host},port=1,state=online,offset=7,lag=0\r\n");
        let at = |host| Address::new(host, 1);
        let replicas = [vec![at("a"), at("alias")], vec![at("b"), at("alias")]];
        for (listed, holders) in [
            (&["a", "a"][..], 1),
            (&["a", "alias"], 1),
            (&["alias"], 1),
            (&["a", "stranger"], 1),
            (&["a", "b"], 2),
        ] {
            let text: String = listed.iter().map(line).collect();
            let master = info(&text);
            assert_eq!(count_holders(&master, 7, &replicas), holders, "{listed:?}");
            assert_eq!(count_holders(&master, 8, &replicas), 0);
        }
    }

    #[test]
    fn only_an_unbroken_read_only_replica_proves_that_nothing_was_written() {
        for (read_only, id, previous_id, link, proven) in [
            (1, "old", "0", "down", true),
            (0, "old", "0", "up", false),
            (1, "sibling", "old", "up", true),
            (1, "own", "old", "down", false),
            (1, "other", "0", "up", false),
        ] {
            let text = format!(
                "slave_read_only:{read_only}\r\nmaster_replid:{id}\r\nmaster_replid2:{previous_id}\r\nmaster_link_status:{link}\r\n"
            );
            let earlier = info("slave_read_only:1\r\nmaster_replid:old\r\n");
            assert_eq!(took_no_writes(&earlier, &info(&text)), proven, "{text}");
        }
    }

    #[test]
    fn a_replica_that_is_still_syncing_acknowledges_nothing() {
        let master = info(
            "slave0:ip=::1,port=2,state=online,offset=7,lag=0\r\nslave1:ip=::1,port=3,state=wait_bgsave,offset=9,lag=0\r\n",
        );
        assert_eq!(
            acknowledgements(&master).collect::<Vec<_>>(),
            [(Address::new("::1", 2), 7)]
        );
    }
}
