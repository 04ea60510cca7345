"""What the chart renders and refuses, and its start script on a real Redis. Needs no cluster."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import tomllib
import unittest
from pathlib import Path
from typing import Any

from .rig.client import Client, Refused
from .rig.commands import CHART_SOURCE, REPOSITORY, VERSION, attempt, eventually, run, stop

TEMPLATE: list[str | Path] = [
    "helm",
    "template",
    "cache",
    CHART_SOURCE,
    "--kube-version=1.29.0",
    "--values=-",
]
EVERYTHING = {
    "replicas": 5,
    "masterName": 'a"b\\<$(c)>',
    "tls": {"existingSecret": "certificate"},
    "monitoring": dict.fromkeys(["serviceMonitor", "podMonitor", "alerts", "dashboard"], True),
    "standfast": {
        "master": {
            "durability": "replicated",
            "min_acks": 2,
            "list_apps": False,
            "cache": {"keys": ["a&b:*"], "memory": "8MiB"},
            "intended": ["writable_replica"],
        }
    },
}


def parse(yaml: str) -> list[Any]:
    return [
        json.loads(line)
        for line in run("yq", "--output-format=json", "--indent=0", stdin=yaml).splitlines()
    ]


def render(values: object) -> dict[str, Any]:
    """The objects by kind and the suffix of their name, such as "ConfigMap-observer"."""
    objects = filter(None, parse(run(*TEMPLATE, stdin=json.dumps(values))))
    return {
        it["kind"] + it["metadata"]["name"].removeprefix("cache-standfast"): it for it in objects
    }


class Rendering(unittest.TestCase):
    def test_it_passes_lint_and_has_the_crates_version(self) -> None:
        for values in [{}, EVERYTHING]:
            run(
                "helm",
                "lint",
                "--strict",
                "--kube-version=1.29.0",
                "--values=-",
                CHART_SOURCE,
                stdin=json.dumps(values),
            )
        [chart] = parse((CHART_SOURCE / "Chart.yaml").read_text())
        self.assertEqual((chart["version"], chart["appVersion"]), (VERSION, VERSION))

    def test_standfast_accepts_the_files_of_voters_and_observers(self) -> None:
        objects = render({**EVERYTHING, "tls": {}})
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "proxy.toml"
        passwords = {"INTERNAL_PASSWORD": "one", "OBSERVER_PASSWORD": "another"}
        for name, key in [("ConfigMap", "proxy.toml"), ("ConfigMap-observer", "observer.toml")]:
            path.write_text(objects[name]["data"][key])
            members = path.with_name("members")
            members.write_text(objects[name]["data"]["members"])
            binary = REPOSITORY / "target/debug/standfast"
            run(binary, "check", "--offline", "--config", path, "--members", members, env=passwords)
            [master] = tomllib.loads(path.read_text())["master"]
            self.assertEqual(
                (master["name"], master["cache"]["keys"], len(members.read_text().split())),
                (EVERYTHING["masterName"], ["a&b:*"], 5),
            )

    def test_the_alerts_and_the_dashboard_are_the_repositorys(self) -> None:
        objects = render(EVERYTHING)
        self.assertEqual(
            [objects["PrometheusRule"]["spec"]],
            parse((REPOSITORY / "dashboards/alerts.yaml").read_text()),
        )
        dashboard = json.loads((REPOSITORY / "dashboards/standfast.json").read_text())
        self.assertEqual(
            json.loads(objects["ConfigMap-dashboard"]["data"]["standfast.json"]), dashboard
        )

    def test_the_proxies_users_have_the_documented_least_rights(self) -> None:
        documented = (REPOSITORY / "docs/security.md").read_text().splitlines(keepends=True)
        for user in ["standfast", "observer"]:
            rights = (CHART_SOURCE / f"files/redis/{user}.acl").read_text()
            self.assertTrue(
                f"user {user} on >PASSWORD {rights}" in documented,
                f"{user}.acl differs from docs/security.md",
            )

    def test_an_apps_pod_reads_no_secret_that_holds_the_voters(self) -> None:
        objects = render(EVERYTHING)
        [patch] = parse(objects["ConfigMap-observer"]["data"]["patch"])
        pod = patch["spec"]["template"]["spec"]
        variables = [it["valueFrom"] for it in pod["initContainers"][0]["env"] if "valueFrom" in it]
        secrets = {it["secretKeyRef"]["name"] for it in variables}
        secrets |= {it["secret"]["secretName"] for it in pod["volumes"] if "secret" in it}
        self.assertEqual(secrets, {"cache-standfast", "cache-standfast-observer-tls"})
        self.assertEqual(set(objects["Secret"]["data"]), {"redis-password", "observer-password"})
        self.assertEqual(set(objects["Secret-internal"]["data"]), {"internal-password"})

    def test_a_changed_setting_restarts_the_pods_and_nothing_else_does(self) -> None:
        def pod(values: object) -> Any:
            return render(values)["StatefulSet"]["spec"]["template"]

        usual = pod({})
        self.assertEqual(pod({"monitoring": {"alerts": True}}), usual)
        self.assertEqual(pod({"replicas": 5}), usual)
        self.assertNotEqual(pod({"redis": {"config": "maxmemory 1gb"}}), usual)
        self.assertNotEqual(pod({"standfast": {"master": {"down_after": "9s"}}}), usual)

    def test_bad_values_are_refused_by_name(self) -> None:
        cases: dict[str, object] = {
            "replicas": {"replicas": 2},
            "persistance": {"persistance": {}},
            "down_after": {"standfast": {"master": {"down_after": "5000"}}},
            "quorum": {"standfast": {"master": {"quorum": 4}}},
            "min_acks": {"standfast": {"master": {"min_acks": 3}}},
            "masterName": {"masterName": "two words"},
            "needs auth.existingInternalSecret": {"auth": {"existingSecret": "both"}},
            "existingInternalSecret must not": {
                "auth": {"existingSecret": "both", "existingInternalSecret": "both"}
            },
            "observerSecret": {"tls": {"existingSecret": "both", "observerSecret": "both"}},
            "moveFrom": {"moveFrom": "old; reboot"},
            "moveFrom does not": {"moveFrom": "old:6379", "tls": {"existingSecret": "nodes"}},
            "requirepass": {"redis": {"config": "hz 20\nrequirepass hunter2"}},
        }
        for name, values in cases.items():
            with self.subTest(name):
                done = attempt(*TEMPLATE, stdin=json.dumps(values))
                self.assertNotEqual(done.returncode, 0)
                self.assertIn(name, done.stderr)
                self.assertNotIn("hunter2", done.stderr)


class StartScript(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.directory / "data").mkdir()
        (self.directory / "live").mkdir()
        (self.directory / "live/members").write_text("first\n")
        for source in (CHART_SOURCE / "files/redis").iterdir():
            (self.directory / source.name).symlink_to(source)

    def start(self, setting: str, **passwords: str) -> subprocess.Popen[bytes]:
        """A lone first node, which listens only on a Unix socket."""
        (self.directory / "redis.conf").write_text(
            f"port 0\nunixsocket socket\nlogfile log\n{setting}\n"
        )
        variables = {"PATH": os.environ["PATH"], "NODE": "first"}
        variables |= {"OBSERVER_PASSWORD": "observers", **passwords}
        process = subprocess.Popen(
            ["sh", self.directory / "start.sh"], cwd=self.directory / "data", env=variables
        )
        self.addCleanup(stop, process)
        return process

    def connect(self) -> Client:
        return self.enterContext(
            eventually("Redis listens", lambda: Client(self.directory / "data/socket"))
        )

    def test_a_restart_takes_new_settings_and_passwords_and_keeps_the_role(self) -> None:
        first = self.start(
            "maxmemory 10000000", REDIS_PASSWORD="old", INTERNAL_PASSWORD="old internal"
        )
        client = self.connect()
        self.assertTrue(client.accepts("old"))
        self.assertEqual(client.call("ROLE")[0], "master")
        self.assertTrue(client.accepts("standfast-admin", "old internal"))
        client.call("REPLICAOF", "127.0.0.1", "0")
        client.call("CONFIG", "REWRITE")
        stop(first)

        awkward = 'it\'s "a" $(id) `id` \\x41 #%s é\nport 1\n'
        self.start(
            "maxmemory 20000000",
            REDIS_PASSWORD=awkward,
            REDIS_PASSWORD_EXTRA="next",
            INTERNAL_PASSWORD=awkward * 2,
        )
        client = self.connect()
        self.assertFalse(client.accepts("old"))
        self.assertTrue(client.accepts("standfast", awkward * 2))
        for password in [awkward, awkward.removesuffix("\n"), "next"]:
            self.assertTrue(client.accepts(password))
        self.assertTrue(client.accepts("standfast-admin", awkward * 2))
        self.assertEqual(client.call("CONFIG", "GET", "masterauth")[1], awkward * 2)
        self.assertEqual(client.call("CONFIG", "GET", "maxmemory")[1], "20000000")
        self.assertEqual(client.call("ROLE")[:3], ["slave", "127.0.0.1", 0])

    def test_no_password_of_an_apps_pod_changes_a_role_or_shows_the_voters(self) -> None:
        self.start("", REDIS_PASSWORD="apps", INTERNAL_PASSWORD="voters")
        client = self.connect()
        for user in ["standfast", "standfast-admin", "replication"]:
            self.assertFalse(client.accepts(user, "apps") or client.accepts(user, "observers"))
        for login in [("observer", "observers"), ("default", "apps")]:
            self.assertTrue(client.accepts(*login))
            for command in [
                "REPLICAOF NO ONE",
                "SLAVEOF NO ONE",
                "FAILOVER",
                "CLIENT PAUSE 1",
                "CONFIG GET masterauth",
                "ACL SETUSER another",
                "REPLCONF listening-port 1",
            ]:
                with self.subTest(f"{login[0]}: {command}"):
                    self.assertRaisesRegex(Refused, "NOPERM", client.call, *command.split())
        for command in ["SET k v", "FLUSHALL", "CLIENT SETNAME app", "CLIENT LIST", "INFO"]:
            client.call(*command.split())

    def test_an_old_master_without_a_password_is_neither_changed_nor_copied(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        old = subprocess.Popen(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--logfile", "old.log"],
            cwd=self.directory,
        )
        self.addCleanup(stop, old)
        client = self.enterContext(eventually("it listens", lambda: Client(port)))
        (self.directory / "redis.conf").write_text("port 0\n")
        variables = dict.fromkeys(["REDIS_PASSWORD", "OBSERVER_PASSWORD", "INTERNAL_PASSWORD"], "p")
        variables |= {"PATH": os.environ["PATH"], "NODE": "first"}
        with subprocess.Popen(
            ["sh", self.directory / "start.sh"],
            cwd=self.directory / "data",
            env=variables | {"OLD_HOST": "127.0.0.1", "OLD_PORT": str(port)},
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as start:
            complaint = start.stderr.readline() if start.stderr else b""
            os.killpg(start.pid, signal.SIGKILL)
        self.assertIn(b"asks for no password", complaint)
        self.assertEqual(client.call("ACL", "USERS"), ["default"])
        self.assertFalse((self.directory / "data/redis.conf").exists())

    def test_an_empty_password_stops_the_start(self) -> None:
        variables = {
            "PATH": os.environ["PATH"],
            "NODE": "first",
            "REDIS_PASSWORD": "",
            "INTERNAL_PASSWORD": "set",
        }
        (self.directory / "redis.conf").write_text("port 0\n")
        done = attempt(
            "sh",
            self.directory / "start.sh",
            cwd=self.directory / "data",
            env=variables,
        )
        self.assertIn("REDIS_PASSWORD: is empty in the Secret", done.stderr)
        self.assertFalse((self.directory / "data/redis.conf").exists())
