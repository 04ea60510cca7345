"""The chart against a real API server and StatefulSet controller, with its pods run by runc."""

import json
import os
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

from ..rig.client import Client, Refused
from ..rig.commands import attempt, eventually, run
from ..rig.kubelet import Pod
from ..rig.load import Faults, Load
from ..rig.release import NAME, NAMESPACE, PREVIOUS, Release, kubectl

AWKWARD_PASSWORD = "it's \"a\" $(HOME) `id` \\x41 #%s é\nrename-command GET ''\n"
MONITORING_KINDS = ["ServiceMonitor", "PodMonitor", "PrometheusRule"]


class InCluster(unittest.TestCase):
    """The tests of a class share one release, and each leaves it healthy."""

    release: ClassVar[Release]
    directory: ClassVar[Path]
    is_ipv6: ClassVar[bool] = False

    @classmethod
    def setUpClass(cls) -> None:
        cleanup = cls.enterClassContext(ExitStack())
        if os.environ.get("KEEP"):
            cls.directory = Path(tempfile.mkdtemp())
            print(f"The logs stay in {cls.directory}")
        else:
            cls.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cls.release = Release(cls.directory, cleanup, cls.is_ipv6)

    def setUp(self) -> None:
        self.release.wait_until_ready()
        self.release.kubelet.warnings.clear()
        with self.release.connect() as client:
            client.call("SET", "written-before", self.id())

    @contextmanager
    def unnoticed_by_the_app(self, title: str) -> Iterator[None]:
        load = Load(self.release.connect)
        self.addCleanup(load.stop)
        yield
        self.assertEqual(load.finish(title), Faults())

    @contextmanager
    def only_switchovers(self) -> Iterator[None]:
        failovers, epoch = (
            self.release.logs().count("+odown"),
            self.release.status()["config_epoch"],
        )
        yield
        self.assertEqual(self.release.kubelet.warnings, [])
        self.assertEqual(self.release.logs().count("+odown"), failovers)
        self.assertGreater(self.release.status()["config_epoch"], epoch)

    def on_each_node(self, *command: str) -> list[object]:
        replies = []
        for ordinal in range(3):
            with self.release.administer(ordinal) as client:
                replies.append(client.call(*command))
        return replies

    def assert_every_node_has_the_data(self) -> None:
        self.assertEqual(self.on_each_node("GET", "written-before"), [self.id()] * 3)
        with self.release.connect() as client:
            self.assertEqual(client.call("GET", "written-before"), self.id())
            self.assertEqual(client.call("SET", "written-after", "1"), "OK")

    def assert_the_apps_pod_has_only_an_observers_rights(self) -> None:
        release, app = self.release, self.release.app()
        release.standfast("status", "--wait=30s", pod=app)
        release.standfast("check", pod=app)
        refused = app.containers["standfast"].execute("standfast", "switchover")
        self.assertIn("NOPERM", refused.stderr)
        variables = app.containers["standfast"].execute("env").stdout
        self.assertIn(release.passwords()["observer-password"].strip(), variables)
        self.assertNotIn(release.passwords()["internal-password"].strip(), variables)
        with release.connect() as client:
            self.assertRaisesRegex(Refused, "NOPERM", client.call, "CONFIG", "GET", "masterauth")


class WithRedis(InCluster):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        for kind in MONITORING_KINDS:
            define_monitoring_kind(kind)
        cls.release.apply(
            monitoring=dict.fromkeys(["serviceMonitor", "podMonitor", "alerts", "dashboard"], True)
        )
        cls.release.add_app()

    def test_a_first_install_gives_a_master_two_replicas_and_three_voters(self) -> None:
        self.release.standfast("check")
        status = self.release.status()
        self.assertEqual((len(status["replicas"]), status["voters_usable"]), (2, 3))
        self.assertTrue(self.release.node(0).containers["standfast"].passes("livenessProbe"))
        self.assertEqual(
            len(kubectl("get", ",".join(MONITORING_KINDS), "--output=name").split()), 3
        )

    def test_an_apps_pod_has_only_an_observers_rights(self) -> None:
        self.assert_the_apps_pod_has_only_an_observers_rights()

    def test_a_pod_that_is_not_restricted_is_refused_here(self) -> None:
        refused = attempt("kubectl", "--namespace", NAMESPACE, "run", "root", "--image=redis")
        self.assertIn('violates PodSecurity "restricted', refused.stderr)

    def test_a_rolling_update_brings_a_new_setting_and_the_app_notices_nothing(self) -> None:
        passwords = self.release.passwords()
        self.release.move_master_to(2)
        with self.unnoticed_by_the_app("rolling update"), self.only_switchovers():
            self.release.apply(redis={"config": "maxmemory 77000000"})
        self.assertEqual(
            self.on_each_node("CONFIG", "GET", "maxmemory"), [["maxmemory", "77000000"]] * 3
        )
        self.assertEqual(self.release.passwords(), passwords)

    def test_a_drain_takes_one_pod_at_a_time(self) -> None:
        def evict(ordinal: int) -> str:
            name = f"{NAME}-{ordinal}"
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
            return attempt(
                "kubectl", "create", "--raw", path, "--filename=-", stdin=json.dumps(eviction)
            ).stderr

        self.release.move_master_to(1)
        master = self.release.node(1)
        kubectl(
            "wait", f"poddisruptionbudget/{NAME}", "--for=jsonpath={.status.disruptionsAllowed}=1"
        )
        with self.unnoticed_by_the_app("eviction of the master"), self.only_switchovers():
            self.assertEqual(evict(1), "")
            self.assertIn("disruption budget", evict(2))
            master.thread.join()
            self.release.wait_until_ready()

    def test_a_master_that_loses_its_volume_copies_the_others(self) -> None:
        self.release.move_master_to(0)
        eventually(
            "both replicas follow",
            lambda: self.on_each_node("GET", "written-before") == [self.id()] * 3,
        )
        load = Load(self.release.connect)
        self.addCleanup(load.stop)
        kubectl("delete", "persistentvolumeclaim", f"data-{NAME}-0")
        self.release.node(0).cut_power()
        self.release.wait_until_ready()
        faults = load.finish("lost volume of the master")
        self.assertEqual((faults.doubled, faults.disconnects), (0, 0))
        self.assert_every_node_has_the_data()

    def test_the_first_pod_with_a_new_volume_waits_while_the_others_are_away(self) -> None:
        self.release.move_master_to(0)
        eventually(
            "both replicas follow",
            lambda: self.on_each_node("GET", "written-before") == [self.id()] * 3,
        )
        self.addCleanup(self.release.kubelet.withheld.clear)
        self.release.kubelet.withheld.update([f"{NAME}-1", f"{NAME}-2"])
        kubectl("delete", "persistentvolumeclaim", f"data-{NAME}-0")
        for pod in [self.release.node(it) for it in range(3)]:
            pod.cut_power()
        redis = self.release.node(0).containers["redis"]
        eventually(
            "it waits", lambda: "Waiting for nodes that may have the data" in redis.log.read_text()
        )
        self.assertFalse(redis.passes("readinessProbe"))
        self.release.kubelet.withheld.clear()
        self.release.wait_until_ready()
        self.assert_every_node_has_the_data()

    def test_a_master_that_the_voters_do_not_serve_is_not_ready(self) -> None:
        self.release.move_master_to(1)
        pod = self.release.node(0)
        eventually("the replica is ready", lambda: pod.containers["redis"].passes("readinessProbe"))
        with self.release.administer(0) as client:
            # The voters would otherwise demote it before the probe has run.
            client.call("ACL", "SETUSER", "standfast", "-slaveof")
            client.call("REPLICAOF", "NO", "ONE")
            probe = pod.containers["redis"].execute("sh", "/etc/standfast/ready.sh")
            client.call("ACL", "SETUSER", "standfast", "+slaveof")
        self.assertEqual(probe.returncode, 1)
        self.assertIn("the voters serve another", probe.stdout)
        eventually("it is demoted", lambda: pod.containers["redis"].passes("readinessProbe"))

    def test_every_pod_comes_back_with_a_new_address(self) -> None:
        self.release.move_master_to(1)
        before = {self.release.node(it).host.address for it in range(3)}
        kubectl("delete", "pods", "--selector=app.kubernetes.io/name=standfast")
        self.release.wait_until_ready()
        self.assertFalse(before & {self.release.node(it).host.address for it in range(3)})
        self.assert_every_node_has_the_data()
        status = self.release.status()
        self.assertEqual(
            (len(status["replicas"]), status["voters"], status["voters_usable"]), (2, 3, 3)
        )

    def test_a_changed_password_for_apps_reaches_every_node(self) -> None:
        old = self.release.passwords()["redis-password"]
        self.release.set_passwords({"redis-password": AWKWARD_PASSWORD})
        with self.only_switchovers():
            self.release.restart_nodes()
        self.assert_every_node_has_the_data()
        with self.release.connect() as client:
            self.assertFalse(client.accepts(old))

    def test_all_passwords_change_with_an_overlap_and_the_app_notices_nothing(self) -> None:
        release = self.release
        old = release.passwords()
        new = {key: f"new {key} {AWKWARD_PASSWORD}" for key in old}
        with self.unnoticed_by_the_app("new passwords accepted too"), self.only_switchovers():
            release.set_passwords({f"{key}-extra": new[key] for key in old})
            release.restart_nodes()
        with self.unnoticed_by_the_app("new passwords in use"), self.only_switchovers():
            release.set_passwords({**new, **{f"{key}-extra": old[key] for key in old}})
            release.restart_nodes()
        release.restart_app()
        with self.unnoticed_by_the_app("old passwords withdrawn"), self.only_switchovers():
            release.set_passwords({f"{key}-extra": None for key in old})
            release.restart_nodes()
        with Client(6379, release.node(0).host.namespace) as node:
            self.assertFalse(node.accepts(old["redis-password"]))
            self.assertFalse(node.accepts("standfast", old["internal-password"]))
        with Client(26379, release.node(0).host.namespace) as voter:
            self.assertFalse(voter.accepts(old["internal-password"]))
            self.assertFalse(voter.accepts("observer", old["observer-password"]))
            self.assertTrue(voter.accepts(new["internal-password"]))
        logs = release.logs()
        self.assertFalse([key for key in old if old[key] in logs or f"new {key}" in logs])


class OnIpv6(InCluster):
    is_ipv6 = True

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.release.apply()
        cls.release.add_app()

    def test_a_rolling_update_goes_unnoticed(self) -> None:
        self.release.standfast("check")
        with self.unnoticed_by_the_app("rolling update, IPv6"), self.only_switchovers():
            self.release.restart_nodes()
        self.assert_every_node_has_the_data()


class MovingIn(InCluster):
    """From what other charts run: a master, a replica and a Sentinel, with one password."""

    OLD_MASTER = f"old-0.old.{NAMESPACE}.svc.cluster.local"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        server = "exec redis-server --save '' --requirepass old --masterauth old"
        follow = f"until getent hosts {cls.OLD_MASTER}; do sleep 0.2; done"
        sentinel = (
            "printf 'sentinel resolve-hostnames yes\\nsentinel monitor mymaster %s 6379 1\\n"
            f"sentinel auth-pass mymaster old\\n' {cls.OLD_MASTER} >sentinel.conf;"
            "exec redis-server sentinel.conf --sentinel"
        )
        start_pod("old-0", server)
        start_pod("old-1", f"{follow}; {server} --replicaof {cls.OLD_MASTER} 6379")
        start_pod("old-2", f"{follow}; {sentinel}")

    def setUp(self) -> None:
        """Nothing is installed yet."""

    def old(self, ordinal: int, port: int) -> Client:
        namespace = self.release.pod(f"old-{ordinal}").host.namespace
        return self.enterContext(eventually("it listens", lambda: Client(port, namespace)))

    def test_the_documented_steps_lose_no_write(self) -> None:
        release, old_master, old_sentinel = self.release, self.old(0, 6379), self.old(2, 26379)
        old_master.call("AUTH", "old")
        old_master.call("SET", "written-before", self.id())
        old_sentinel.call("SENTINEL", "SET", "mymaster", "quorum", "99")
        release.secrets = ("for-apps", "for-voters")
        for name in release.secrets:
            kubectl("create", "secret", "generic", name)
        release.set_passwords(
            {"redis-password": "old", "observer-password": "new", "internal-password": "newer"}
        )
        release.apply(
            auth={"existingSecret": "for-apps", "existingInternalSecret": "for-voters"},
            moveFrom=f"{self.OLD_MASTER}:6379",
        )
        release.add_app()
        old_master.call("SET", "by-an-app-that-has-not-moved", "1")

        with self.unnoticed_by_the_app("moving in"):
            release.standfast("switchover", "--from", f"{self.OLD_MASTER}:6379")
            self.assertRaisesRegex(Refused, "READONLY", old_master.call, "SET", "late", "1")
            kubectl("delete", "pods", "old-0", "old-1", "old-2")
            release.apply(moveFrom="")
        self.assert_every_node_has_the_data()
        self.assertEqual(self.on_each_node("GET", "by-an-app-that-has-not-moved"), ["1"] * 3)
        self.assertEqual(len(release.status()["replicas"]), 2)


class Scaling(InCluster):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.release.apply()
        cls.release.add_app()

    def wait_for_members(self, count: int) -> None:
        def knows_them(pod: Pod) -> bool:
            shown = pod.containers["standfast"].execute("standfast", "status", "--json").stdout
            status = json.loads(shown)["masters"][0]
            counts = (len(status["replicas"]) + 1, status["voters"], status["voters_usable"])
            return counts == (count,) * 3 and not status["findings"]

        for pod in [*map(self.release.node, range(count)), self.release.app()]:
            eventually(f"{pod.name} knows {count} members", partial(knows_them, pod))

    def test_one_upgrade_grows_it_and_one_shrinks_it_and_nothing_restarts(self) -> None:
        release = self.release
        staying = [*map(release.node, range(3)), release.app()]
        with self.unnoticed_by_the_app("growing to five"):
            release.apply(replicas=5)
            self.wait_for_members(5)
        release.move_master_to(4)
        with self.unnoticed_by_the_app("shrinking to three, with the master on the last pod"):
            release.apply(replicas=3)
            self.wait_for_members(3)
        self.assertEqual([*map(release.node, range(3)), release.app()], staying)
        with self.unnoticed_by_the_app("update after shrinking"), self.only_switchovers():
            release.restart_nodes()
        with self.unnoticed_by_the_app("growing again, onto the old volumes"):
            release.apply(replicas=5)
            self.wait_for_members(5)
        self.assert_every_node_has_the_data()

    def test_a_step_that_would_cost_the_majority_is_refused(self) -> None:
        with self.assertRaisesRegex(AssertionError, "two at a time"):
            self.release.begin(replicas=9)
        with self.assertRaisesRegex(AssertionError, "an upgrade of its own"):
            self.release.begin(replicas=4, podAnnotations={"round": "2"})


class GuardedUpdate(InCluster):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.release.apply()
        cls.release.add_app()

    def test_an_update_takes_no_pod_down_while_another_is_unready(self) -> None:
        release = self.release
        release.move_master_to(2)
        first, last = release.node(0), release.node(2)
        with self.unnoticed_by_the_app("update with a pod missing"), self.only_switchovers():
            release.kubelet.withheld.add(first.name)
            first.cut_power()
            release.begin(podAnnotations={"round": "2"})
            self.wait_until_it_waits(last)
            # The master may come back to a pod that waits, and must leave it again.
            release.standfast("switchover", "--from", "localhost:6379", pod=release.node(1))
            # Two nodes and two voters still serve, for longer than the fence would allow one.
            with release.connect() as client:
                client.call("SET", "guard", "1", "PX", "10000")
                eventually("the key expires", lambda: client.call("EXISTS", "guard") == 0)
            self.assertTrue(all(it.is_running for it in last.containers.values()))
            release.kubelet.withheld.clear()
            release.wait_until_ready()
        self.assertFalse(last.thread.is_alive())
        self.assert_every_node_has_the_data()

    def test_uninstalling_ends_the_wait(self) -> None:
        release = self.release
        first, last = release.node(0), release.node(2)
        release.kubelet.withheld.add(first.name)
        first.cut_power()
        kubectl("rollout", "restart", f"statefulset/{NAME}")
        self.wait_until_it_waits(last)
        run("helm", "uninstall", "cache", "--namespace", NAMESPACE)
        # The rig's name server does not follow Services.
        release.kubelet.network.withdraw_names()
        eventually("the pod stops", lambda: not any(it.is_running for it in last.containers.values()))

    def wait_until_it_waits(self, pod: Pod) -> None:
        log = pod.containers["redis"].log
        eventually("the pod waits", lambda: f"stops once {NAME}-0." in log.read_text())


@unittest.skipUnless(PREVIOUS.exists(), "run scripts/build-previous first")
class FromThePreviousRelease(InCluster):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.release.install_previous()
        cls.release.add_app()

    def test_an_upgrade_goes_unnoticed_and_takes_the_voters_password_from_the_app(self) -> None:
        release = self.release
        before = release.passwords()
        with self.unnoticed_by_the_app("upgrade"), self.only_switchovers():
            release.apply()
        self.assertLessEqual(before.items(), release.passwords().items())
        # An app that has not been patched yet can still start.
        release.restart_app()
        self.assert_every_node_has_the_data()

        release.patch_app()
        removal = json.dumps({"data": {"internal-password": None}})
        kubectl("patch", "secret", NAME, "--patch", removal)
        release.apply()
        self.assertNotIn("internal-password", kubectl("get", "secret", NAME, "--output=yaml"))
        self.assertLessEqual(before.items(), release.passwords().items())
        self.assert_the_apps_pod_has_only_an_observers_rights()
        self.assert_every_node_has_the_data()


class WithValkeyAndTls(InCluster):
    """Also with existing Secrets, replicated durability, and no persistence."""

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        create_certificate_secrets(cls.directory)
        cls.release.secrets = ("for-apps", "for-voters")
        for name in cls.release.secrets:
            kubectl("create", "secret", "generic", name)
        keys = ["redis-password", "observer-password", "internal-password"]
        cls.release.set_passwords({key: key + AWKWARD_PASSWORD for key in keys})
        cls.release.apply(
            auth={"existingSecret": "for-apps", "existingInternalSecret": "for-voters"},
            tls={"existingSecret": "nodes", "observerSecret": "observers"},
            redis={"image": {"repository": "valkey/valkey", "tag": "9"}},
            standfast={"master": {"durability": "replicated"}},
            persistence={"enabled": False},
        )
        cls.release.add_app()

    def test_a_rolling_update_refills_each_pod_before_it_takes_the_next(self) -> None:
        self.release.standfast("check")
        with self.unnoticed_by_the_app("rolling update, Valkey and TLS"), self.only_switchovers():
            self.release.apply(podAnnotations={"round": "2"})
        with self.release.connect() as client:
            self.assertEqual(client.call("GET", "written-before"), self.id())
            self.assertIn("server_name:valkey", client.call("INFO", "server"))
        ask = (
            "REDISCLI_AUTH=$INTERNAL_PASSWORD valkey-cli --user standfast-admin --tls --cacert"
            " $TLS_DIR/ca.crt --cert $TLS_DIR/tls.crt --key $TLS_DIR/tls.key CONFIG GET port"
        )
        answer = self.release.node(0).containers["redis"].execute("sh", "-c", ask)
        self.assertEqual(answer.stdout.split(), ["port", "0"])

    def test_an_apps_pod_has_only_an_observers_rights(self) -> None:
        self.assert_the_apps_pod_has_only_an_observers_rights()


def start_pod(name: str, script: str) -> None:
    """A pod of the Redis image, known as NAME.old."""
    container = {
        "name": "redis",
        "image": "redis",
        "command": ["sh", "-c", script],
        "workingDir": "/data",
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {
        "subdomain": "old",
        "automountServiceAccountToken": False,
        "securityContext": user,
        "containers": [container],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    eventually(
        "the namespace has its service account",
        lambda: kubectl("get", "serviceaccounts", "--output=name"),
    )
    kubectl("create", "--filename=-", stdin=json.dumps(pod))


def define_monitoring_kind(kind: str) -> None:
    """Stands in for one of the Prometheus Operator's resource types, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        },
    }
    kubectl("create", "--filename=-", stdin=json.dumps(definition))
    kubectl("wait", f"crd/{plural}.{group}", "--for=condition=Established")


def create_certificate_secrets(directory: Path) -> None:
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    run(*request, *"-subj /CN=authority -keyout ca.key -out ca.crt".split(), cwd=directory)
    names = {
        "nodes": f"DNS:{NAME}.{NAMESPACE}.svc,DNS:*.{NAME}-nodes.{NAMESPACE}.svc.cluster.local",
        "observers": "IP:127.0.0.1",
    }
    for secret, alternatives in names.items():
        run(
            *request,
            *f"-subj /CN={secret} -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key".split(),
            *f"-addext basicConstraints=CA:FALSE -addext subjectAltName={alternatives}".split(),
            cwd=directory,
        )
        files = [f"--from-file={directory / name}" for name in ["ca.crt", "tls.crt", "tls.key"]]
        kubectl("create", "secret", "generic", secret, *files)
