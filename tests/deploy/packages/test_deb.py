"""The .deb and its units, on a minimal Debian that boots systemd in a container."""

import shutil
import signal
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

from ..rig.client import Client
from ..rig.commands import REPOSITORY, VERSION, built, eventually, run

CONFIG = "/etc/standfast/proxy.toml"


class OnDebian(unittest.TestCase):
    """The container shares this process's network namespace."""

    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())) / "root"
        self.root.mkdir()
        run(
            "tar",
            "--extract",
            "--file",
            REPOSITORY / "target/tools/debian.tar",
            "--directory",
            self.root,
        )
        shutil.copy(built("*.deb"), self.root / "opt/standfast.deb")
        shutil.copy(built("*.tar.gz"), self.root / "opt/standfast.tar.gz")
        self.boot()

    def boot(self) -> None:
        options = [
            "--boot",
            "--register=no",
            "--keep-unit",
            "--console=passive",
            "--quiet",
            "--resolv-conf=off",
        ]
        command: list[str | Path] = ["systemd-nspawn", "--directory", self.root, *options]
        with (self.root.parent / "console").open("w") as console:
            self.machine = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )
        self.addCleanup(self.shut_down)
        children = Path(f"/proc/{self.machine.pid}/task/{self.machine.pid}/children")

        def booted() -> str | None:
            pids = children.read_text().split()
            return next(
                (it for it in pids if Path(f"/proc/{it}/root/run/systemd/private").exists()), None
            )

        self.init = eventually("systemd runs", booted)
        self.inside("systemctl is-system-running --wait || true")
        self.inside("systemd-run --unit node redis-server --port 6380 --save ''")

    def shut_down(self) -> None:
        self.machine.send_signal(signal.SIGTERM)
        self.machine.wait()

    def inside(self, script: str) -> str:
        return run(
            "nsenter",
            "--all",
            "--target",
            self.init,
            "sh",
            "-ec",
            script,
            env={"PATH": "/usr/sbin:/usr/bin"},
        )

    def show(self, name: str, unit: str = "standfast.service") -> str:
        return self.inside(f"systemctl show --value --property {name} {unit}")

    def enable(self) -> None:
        self.inside("systemctl enable --now standfast")
        self.assert_serves()

    def assert_serves(self) -> None:
        with Client(6379) as client:
            self.assertEqual(client.call("SET", "hello", "world"), "OK")

    def voter_id(self) -> str:
        with Client(26379) as voter:
            return str(voter.call("SENTINEL", "MYID"))


class FromAnotherInstall(OnDebian):
    def test_the_tarball_runs_as_a_service_and_the_deb_takes_over(self) -> None:
        self.inside(
            "tar -xf /opt/standfast.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir;"
            "systemd-sysusers; systemctl daemon-reload;"
            "install -d -m 750 -g standfast /etc/standfast;"
            "cp /usr/local/share/standfast/proxy.toml /etc/standfast/;"
            f"echo '# edited' >>{CONFIG}"
        )
        self.enable()
        before = self.voter_id()
        self.inside(
            "systemctl disable --now standfast.socket standfast.service;"
            "rm /usr/local/lib/systemd/system/standfast.* /usr/local/bin/standfast;"
            "dpkg --force-confold --install /opt/standfast.deb"
        )
        self.enable()
        self.assertEqual((self.voter_id(), self.inside(f"tail -1 {CONFIG}")), (before, "# edited"))


class Deb(OnDebian):
    def setUp(self) -> None:
        super().setUp()
        self.inside("dpkg --install /opt/standfast.deb")

    def test_an_install_starts_nothing_and_its_binary_runs_the_demo(self) -> None:
        self.assertEqual(
            (self.show("ActiveState"), self.show("UnitFileState")), ("inactive", "disabled")
        )
        self.assertEqual(
            self.inside("stat --format '%a %U %G' /etc/standfast"), "750 root standfast"
        )
        self.assertEqual(
            self.inside("systemd-analyze verify --man=no standfast.service standfast.socket 2>&1"),
            "",
        )
        for path in [
            "man/man1/standfast-run.1.gz",
            "bash-completion/completions/standfast",
            "zsh/vendor-completions/_standfast",
        ]:
            self.assertTrue((self.root / "usr/share" / path).is_file(), path)
        print(
            "\n"
            + self.inside(
                "cd /tmp; setpriv --reuid nobody --regid nogroup --clear-groups standfast demo"
            )
        )

    def test_it_runs_as_its_own_user_and_comes_back_after_a_reboot(self) -> None:
        self.enable()
        self.assertEqual(self.inside(f"stat --format %U /proc/{self.show('MainPID')}"), "standfast")
        before = self.voter_id()
        self.shut_down()
        self.boot()
        self.assertEqual(self.show("ActiveState"), "active")
        self.assert_serves()
        self.assertEqual(self.voter_id(), before)

    def test_a_reload_takes_a_good_file_and_fails_on_a_bad_one(self) -> None:
        self.enable()
        with Client(6379) as client, Client(26379) as voter:
            self.inside(f"echo 'down_after = \"4321ms\"' >>{CONFIG}; systemctl reload standfast")
            eventually(
                "the setting holds", lambda: "4321" in voter.call("SENTINEL", "MASTER", "mymaster")
            )
            for line in ["workers = 2", "nonsense"]:
                self.inside(f"sed -i '1i {line}' {CONFIG}; ! systemctl reload standfast")
            self.assertEqual(client.call("PING"), "PONG")

    def test_a_reload_can_change_the_sentinel_ports_password(self) -> None:
        self.inside(f"sed -i '/^.sentinel.$/a password = \"old\"' {CONFIG}")
        self.enable()
        self.inside(f'sed -i \'s/"old"/"new"/\' {CONFIG}; systemctl reload standfast')
        with Client(26379) as voter:
            eventually("the new password holds", lambda: voter.accepts("new"))

    def test_it_outlasts_many_failed_starts_while_a_client_waits(self) -> None:
        self.inside(
            "systemd-run --unit squatter --service-type notify redis-server --port 26379 --supervised systemd"
        )
        self.inside("! systemctl start standfast")
        with Client(6379) as client:
            eventually(
                "it has failed far past both default limits",
                lambda: int(self.show("NRestarts")) > 25,
            )
            self.inside("systemctl stop squatter")
            self.assertEqual(client.call("PING"), "PONG")

    def test_a_bad_configuration_is_not_retried(self) -> None:
        self.inside(f"echo nonsense >>{CONFIG}; ! systemctl start standfast")
        self.assertEqual((self.show("ActiveState"), self.show("NRestarts")), ("failed", "0"))

    def test_an_upgrade_keeps_the_apps_the_state_the_configuration_and_the_socket(self) -> None:
        self.inside(f"echo '# edited' >>{CONFIG}")
        self.enable()
        self.inside(
            "dpkg-deb --raw-extract /opt/standfast.deb /opt/next;"
            "sed -i '/^Version:/ s/$/+next/' /opt/next/DEBIAN/control;"
            "dpkg-deb -Znone --build /opt/next /opt/next.deb"
        )
        process, voter, listening = (
            self.show("MainPID"),
            self.voter_id(),
            self.show("InvocationID", "standfast.socket"),
        )
        app = self.enterContext(Client(6379))
        app.call("CLIENT", "SETNAME", "kept")
        upgrade = threading.Thread(target=self.inside, args=["dpkg --install /opt/next.deb"])
        upgrade.start()
        connections = 0
        while upgrade.is_alive():
            with Client(6379):
                connections += 1
            upgrade.join(0.002)
        print(f"\n{connections} connections during the upgrade, none refused")
        self.assert_serves()
        self.assertEqual(
            self.inside("dpkg-query --show --showformat '${Version}' standfast"), f"{VERSION}+next"
        )
        self.assertEqual(app.call("CLIENT", "GETNAME"), "kept")
        self.assertEqual(self.show("MainPID"), process)
        # The first process runs a binary that has been deleted.
        programs = self.inside("readlink /proc/[0-9]*/exe || true").splitlines()
        self.assertIn("/usr/bin/standfast", programs)
        self.assertEqual(
            (self.voter_id(), self.show("InvocationID", "standfast.socket")), (voter, listening)
        )
        self.assertEqual(self.inside(f"tail -1 {CONFIG}"), "# edited")

    def test_a_removal_keeps_the_state_and_a_purge_leaves_nothing(self) -> None:
        self.enable()
        before = self.voter_id()
        self.inside("dpkg --remove standfast")
        for port in [6379, 26379]:
            self.assertRaises(ConnectionRefusedError, Client, port)
        self.inside("dpkg --install /opt/standfast.deb")
        self.assert_serves()
        self.assertEqual(self.voter_id(), before)
        self.inside("dpkg --purge standfast")
        self.assertEqual(
            self.inside("find /etc /usr /var /run -name '*standfast*' -not -path '/run/systemd/*'"),
            "",
        )
        self.inside("dpkg --install /opt/standfast.deb")
        self.enable()
        self.assertNotEqual(self.voter_id(), before)
