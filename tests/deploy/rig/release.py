"""The chart installed in a cluster of its own, with an app that has an observer."""

import base64
import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import images
from .client import Client
from .commands import CHART_SOURCE, REPOSITORY, built, eventually, run
from .control_plane import ControlPlane
from .kubelet import Kubelet, Pod
from .network import DNS_TTL, Network

NAMESPACE = "shop"
NAME = "cache-standfast"
# Tries this binary and the chart's source in place of the packages.
UNPACKAGED = os.environ.get("STANDFAST_BINARY")
PREVIOUS = REPOSITORY / "target/tools/previous"

APP = """
apiVersion: apps/v1
kind: Deployment
metadata: { name: app }
spec:
  selector: { matchLabels: { app: app } }
  template:
    metadata: { labels: { app: app } }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: { runAsNonRoot: true, runAsUser: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: app
          image: redis
          command: [sleep, infinity]
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
"""


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", "--namespace", NAMESPACE, *arguments, stdin=stdin)


def observer_patch() -> str:
    return kubectl("get", "configmap", f"{NAME}-observer", "--output", "jsonpath={.data.patch}")


class Release:
    def __init__(self, directory: Path, cleanup: ExitStack, is_ipv6: bool) -> None:
        """Starts the cluster, with the restricted Pod Security level and nothing installed."""
        # The one that apps read, and the voters' own.
        self.secrets = (NAME, f"{NAME}-internal")
        self._values: dict[str, Any] = {"readyAfterSeconds": DNS_TTL + 1}
        known = {
            "redis": images.borrowed(directory / "redis", REPOSITORY / "target/tools/redis8"),
            "valkey/valkey": images.borrowed(
                directory / "valkey", REPOSITORY / "target/tools/valkey"
            ),
            "standfast": images.around(Path(UNPACKAGED), directory / "standfast")
            if UNPACKAGED
            else images.unpacked(built("*oci*.tar"), directory / "standfast"),
        }
        if PREVIOUS.exists():
            known["previous"] = images.around(PREVIOUS / "standfast", directory / "previous")
        self._directory = directory
        network = Network(directory, cleanup, is_ipv6)
        self.api = ControlPlane(directory, cleanup)
        self.kubelet = Kubelet(self.api, network, known, directory, cleanup)
        kubectl("create", "namespace", NAMESPACE)
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")

    def apply(self, **values: Any) -> None:
        """Installs or upgrades, with these values on top of the earlier ones."""
        self.begin(**values)
        self.wait_until_ready()

    def begin(self, **values: Any) -> None:
        """Like `apply`, but does not wait for the pods."""
        chart = CHART_SOURCE if UNPACKAGED else built("standfast-*.tgz")
        self._install(chart, "standfast", self._values | values)

    def install_previous(self) -> None:
        """The chart and the binary of the commit that scripts/build-previous names."""
        commit, archive = (PREVIOUS / "release").read_text().strip(), self._directory / "source.tar"
        run("git", "archive", "--output", archive, commit, "deploy", "dashboards", cwd=REPOSITORY)
        run("tar", "--extract", "--file", archive, cwd=self._directory)
        self._install(self._directory / CHART_SOURCE.relative_to(REPOSITORY), "previous", self._values)
        self.wait_until_ready()

    def _install(self, chart: Path, image: str, values: dict[str, Any]) -> None:
        options = ["--namespace", NAMESPACE, "--set", f"image.repository={image}", "--values", "-"]
        run(
            "helm", "upgrade", "--install", "cache", chart, *options, stdin=json.dumps(values)
        )
        self._values = values

    def add_app(self) -> None:
        patch = observer_patch()
        patched = kubectl(
            "patch", "--local", "--filename", "-", "--patch", patch, "--output", "json", stdin=APP
        )
        kubectl("apply", "--filename", "-", stdin=patched)
        kubectl("rollout", "status", "deployment/app", "--timeout=120s")

    def patch_app(self) -> None:
        kubectl("patch", "deployment", "app", "--patch", observer_patch())
        kubectl("rollout", "status", "deployment/app", "--timeout=120s")

    def restart_app(self) -> None:
        kubectl("rollout", "restart", "deployment/app")
        kubectl("rollout", "status", "deployment/app", "--timeout=120s")

    def restart_nodes(self) -> None:
        kubectl("rollout", "restart", f"statefulset/{NAME}")
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        kubectl("rollout", "status", f"statefulset/{NAME}", "--timeout=180s")
        ordinals = range(self._values.get("replicas", 3))
        eventually("every pod is ready", lambda: all(self.node(it).is_ready for it in ordinals))

    def node(self, ordinal: int) -> Pod:
        return self.pod(f"{NAME}-{ordinal}")

    def pod(self, prefix: str) -> Pod:
        return eventually(f"{prefix} runs", lambda: self._newest(prefix))

    def app(self) -> Pod:
        return self.pod("app-")

    def connect(self) -> Client:
        """As the app does: to its observer, with the Secret's password."""
        client = Client(6379, self.app().host.namespace)
        client.call("AUTH", self.passwords()["redis-password"])
        return client

    def administer(self, ordinal: int) -> Client:
        client = Client(6379, self.node(ordinal).host.namespace)
        client.call("AUTH", "standfast-admin", self.passwords()["internal-password"])
        return client

    def standfast(self, *arguments: str, pod: Pod | None = None, exits_with: int = 0) -> str:
        """Runs a command in a pod's proxy, by default the first voter."""
        done = (pod or self.node(0)).containers["standfast"].execute("standfast", *arguments)
        assert done.returncode == exits_with, done.stdout + done.stderr
        return done.stdout

    def status(self) -> Any:
        return json.loads(self.standfast("status", "--json", "--wait=30s"))["masters"][0]

    def move_master_to(self, ordinal: int) -> None:
        self.standfast(
            "switchover", "--to", f"{NAME}-{ordinal}.{NAME}-nodes.{NAMESPACE}.svc.cluster.local"
        )

    def passwords(self) -> dict[str, str]:
        secrets = self.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets")["items"]
        data = {it["metadata"]["name"]: it.get("data", {}) for it in secrets}
        entries = [entry for name in self.secrets for entry in data.get(name, {}).items()]
        return {key: base64.b64decode(value).decode() for key, value in entries}

    def set_passwords(self, passwords: dict[str, str | None]) -> None:
        """Each goes into the Secret that it belongs in. None removes a key."""
        for key, text in passwords.items():
            secret = self.secrets[key.startswith("internal-")]
            data = {key: text and base64.b64encode(text.encode()).decode()}
            path = f"/api/v1/namespaces/{NAMESPACE}/secrets/{secret}"
            self.api.request("PATCH", path, {"data": data})

    def logs(self) -> str:
        """Of every container that has ever run."""
        containers = [it for pod in self.kubelet.pods.values() for it in pod.containers.values()]
        return "".join(it.log.read_text() for it in containers if it.log.exists())

    def _newest(self, prefix: str) -> Pod | None:
        living = [it for it in self.kubelet.pods.values() if not it.deleted.is_set()]
        return next((it for it in reversed(living) if it.name.startswith(prefix)), None)
