"""A bridge with a DNS server, and a network namespace for each pod."""

import itertools
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .commands import run, stop

GATEWAY = "10.77.0.1"
GATEWAY_V6 = "fd77::1"
# As behind a DNS cache, a name keeps its old answer for this many seconds.
DNS_TTL = 3


@dataclass
class Host:
    name: str
    address: str
    name_server: str

    def socket_address(self, port: int) -> str:
        return f"[{self.address}]:{port}" if ":" in self.address else f"{self.address}:{port}"

    @property
    def namespace(self) -> Path:
        return Path("/run/netns") / self.name

    def remove(self) -> None:
        run("ip", "link", "delete", self.name)
        run("ip", "netns", "delete", self.name)


class Network:
    def __init__(self, directory: Path, cleanup: ExitStack, is_ipv6: bool = False) -> None:
        """Pods have addresses of one family. Those with IPv4 do not even have `::1`."""
        assert not run("ip", "route"), (
            "this needs an empty network namespace: use scripts/test-packages"
        )
        run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        cleanup.callback(run, "ip", "link", "delete", "pods")
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", "pods")
        run("ip", "address", "add", f"{GATEWAY_V6}/64", "dev", "pods", "nodad")
        self._is_ipv6 = is_ipv6
        self._gateway = GATEWAY_V6 if is_ipv6 else GATEWAY
        self._numbers = itertools.count(2)
        self._records: dict[str, str] = {}
        self._records_lock = threading.Lock()
        self._hosts_file = directory / "dns-records"
        self._hosts_file.touch()
        self._dns = subprocess.Popen(
            ["dnsmasq", "--no-daemon", "--conf-file", "--no-resolv", "--no-hosts", "--local=/#/"]
            + [
                f"--listen-address={self._gateway}",
                "--bind-interfaces",
                f"--addn-hosts={self._hosts_file}",
            ],
            stderr=subprocess.DEVNULL,
        )
        cleanup.callback(stop, self._dns)

    def add_host(self) -> Host:
        """No address is given out twice."""
        number = next(self._numbers)
        address = f"fd77::{number}" if self._is_ipv6 else f"10.77.0.{number}"
        host = Host(f"pod{number}", address, self._gateway)
        run("ip", "netns", "add", host.name)
        run(
            "ip",
            "link",
            "add",
            host.name,
            "master",
            "pods",
            "up",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            host.name,
        )
        inside = "link set lo up\nlink set eth0 up\n" + (
            f"address add {address}/64 dev eth0 nodad\n"
            if self._is_ipv6
            else f"address add {address}/24 dev eth0\naddress delete ::1/128 dev lo\n"
        )
        run("ip", "-netns", host.name, "-batch", "-", stdin=inside)
        return host

    def publish(self, name: str, address: str) -> None:
        threading.Timer(DNS_TTL, self._change, [lambda: self._records.update({name: address})]).start()

    def withdraw_names(self) -> None:
        self._change(self._records.clear)

    def _change(self, change: Callable[[], None]) -> None:
        with self._records_lock:
            change()
            self._hosts_file.write_text("".join(f"{at} {it}\n" for it, at in self._records.items()))
            self._dns.send_signal(signal.SIGHUP)
