//! Questions to Linux that no safe call answers. The layouts are those of `netlink(7)`,
//! `rtnetlink(7)` and `sock_diag(7)`.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Protocol, Socket, Type};

const AF_NETLINK: i32 = 16;
const HEADER_BYTES: usize = 16;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_DUMP: u16 = 0x300;
const REPLY_BYTES_MAX: usize = 8192;

const NETLINK_ROUTE: i32 = 0;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;
/// The size of `ifaddrmsg`, and where it has the flags.
const ADDRESS_BYTES: usize = 8;
const ADDRESS_FLAGS: usize = 2;
const IFA_F_TENTATIVE: u8 = 0x40;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;

const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const IPPROTO_TCP: u8 = 6;
const INET_DIAG_INFO: u16 = 2;
/// The size of `inet_diag_msg`, and where it has the timer, its unanswered tries and the send queue.
const DIAG_BYTES: usize = 72;
const DIAG_TIMER: usize = 2;
const DIAG_TRIES: usize = 3;
const DIAG_QUEUED: usize = 60;
const TIMER_PROBES_WINDOW: u8 = 4;
/// Where `tcp_info` has the far end's window, from Linux 5.4 on.
const INFO_WINDOW: usize = 228;

/// What has become of the bytes that were written to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendState {
    /// All are acknowledged, and the far end has room for this many more.
    Complete {
        window: u32,
    },
    /// The far end answers, but has no room because its process does not read.
    WindowClosed,
    UnderWay,
}

pub(super) fn delivery(local: SocketAddr, peer: SocketAddr) -> io::Result<SendState> {
    let wanted = 1 << (INET_DIAG_INFO - 1);
    let mut request = vec![family(local.ip()), IPPROTO_TCP, wanted, 0];
    // In any state.
    request.extend([u8::MAX; 4]);
    request.extend([local, peer].iter().flat_map(|it| it.port().to_be_bytes()));
    request.extend([local, peer].iter().flat_map(|it| padded(it.ip())));
    // On any interface, and with any cookie.
    request.extend([0; 4].into_iter().chain([u8::MAX; 8]));
    let socket = ask(NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, 0, &request)?;
    let reply = receive(&socket)?;
    let found = messages(&reply).find(|(kind, _)| *kind == SOCK_DIAG_BY_FAMILY);
    let found = found.and_then(|(_, body)| body.split_at_checked(DIAG_BYTES));
    let (diag, rest) = found.ok_or(io::ErrorKind::NotFound)?;
    let window = attribute(rest, INET_DIAG_INFO).and_then(|info| word(info, INFO_WINDOW));
    Ok(if word(diag, DIAG_QUEUED) == Some(0) {
        let window = window.unwrap_or(0);
        SendState::Complete { window }
    } else if diag[DIAG_TIMER] == TIMER_PROBES_WINDOW {
        // The latest probe's answer may be on its way.
        match diag[DIAG_TRIES] {
            0 | 1 => SendState::WindowClosed,
            _ => SendState::UnderWay,
        }
    } else if window == Some(0) {
        // A far end that is out of memory takes its window back, and the data is sent again.
        SendState::WindowClosed
    } else {
        SendState::UnderWay
    })
}

/// The first of this host's addresses that is of the same family as `like`, and is `wanted`.
pub(super) fn own_address(like: IpAddr, wanted: impl Fn(&IpAddr) -> bool) -> io::Result<IpAddr> {
    let mut request = [0; ADDRESS_BYTES];
    request[0] = family(like);
    let socket = ask(NETLINK_ROUTE, RTM_GETADDR, NLM_F_DUMP, &request)?;
    let is_wanted = |ip: &IpAddr| ip.is_ipv4() == like.is_ipv4() && wanted(ip);
    loop {
        for (kind, body) in messages(&receive(&socket)?) {
            if kind != RTM_NEWADDR {
                return Err(io::ErrorKind::AddrNotAvailable.into());
            } else if let Some(ip) = usable_address(body).filter(is_wanted) {
                return Ok(ip);
            }
        }
    }
}

fn usable_address(body: &[u8]) -> Option<IpAddr> {
    let (head, rest) = body.split_at_checked(ADDRESS_BYTES)?;
    // Only a point-to-point link has both, and there the second is the far end's.
    let bytes = attribute(rest, IFA_LOCAL).or_else(|| attribute(rest, IFA_ADDRESS))?;
    let ip = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let ip = ip.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    ip.ok()
        .filter(|_| head[ADDRESS_FLAGS] & IFA_F_TENTATIVE == 0)
}

fn family(ip: IpAddr) -> u8 {
    i32::from(Domain::for_address((ip, 0).into())) as u8
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// The kernel has its answer ready when this returns, so reading it never waits.
fn ask(protocol: i32, kind: u16, flags: u16, body: &[u8]) -> io::Result<Socket> {
    let protocol = Some(Protocol::from(protocol));
    let socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, protocol)?;
    socket.set_nonblocking(true)?;
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let (kind, flags) = (kind.to_ne_bytes(), (NLM_F_REQUEST | flags).to_ne_bytes());
    socket.send(&[&length[..], &kind, &flags, &[0; 8], body].concat())?;
    Ok(socket)
}

fn receive(mut socket: &Socket) -> io::Result<Vec<u8>> {
    let mut reply = vec![0; REPLY_BYTES_MAX];
    let length = socket.read(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

/// The kind and the body of each.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (length, kind) = (word(rest, 0)? as usize, half_word(rest, 4)?);
        let body = rest.get(HEADER_BYTES..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

fn attribute(mut rest: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(half_word(rest, 0)?);
        let value = rest.get(4..length)?;
        if half_word(rest, 2)? == kind {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
