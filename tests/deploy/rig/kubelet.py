"""Stands in for a scheduler and a kubelet: runs each pod that the API server has, and reports on it."""

import random
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .container import Container
from .control_plane import ControlPlane
from .images import Image
from .network import Network
from .pod_inputs import PodInputs

TICK = 0.2
# A real kubelet takes up to a minute and a half, and each at its own moment.
SYNC_PERIOD = 6


class Kubelet:
    def __init__(
        self,
        api: ControlPlane,
        network: Network,
        images: dict[str, Image],
        directory: Path,
        cleanup: ExitStack,
    ) -> None:
        self.api = api
        self.network = network
        self.images = images
        self.directory = directory
        # Every pod that has run, oldest first.
        self.pods: dict[str, Pod] = {}
        # The names of pods that stay pending, as if their hosts were down.
        self.withheld: set[str] = set()
        # What a cluster would show as warning events.
        self.warnings: list[str] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        cleanup.callback(self._stop)

    def _watch(self) -> None:
        while not self._stopping.wait(TICK):
            for found in self.api.get("/api/v1/pods")["items"]:
                metadata = found["metadata"]
                if pod := self.pods.get(metadata["uid"]):
                    if "deletionTimestamp" in metadata:
                        pod.deleted.set()
                    pod.sync_if_due()
                elif metadata["name"] not in self.withheld:
                    self.pods = self.pods | {metadata["uid"]: Pod(self, found)}

    def _stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.cut_power()
        for pod in self.pods.values():
            pod.thread.join()


class Pod:
    def __init__(self, kubelet: Kubelet, manifest: Any) -> None:
        metadata = manifest["metadata"]
        self.name: str = metadata["name"]
        self.namespace: str = metadata["namespace"]
        self.host = kubelet.network.add_host()
        self.deleted = threading.Event()
        self.is_ready = False
        self._kubelet = kubelet
        self._spec = manifest["spec"]
        self._path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self._has_power = True
        self._synced_at = time.monotonic() - random.uniform(0, SYNC_PERIOD)
        directory = kubelet.directory / metadata["uid"]
        directory.mkdir()
        self._inputs = PodInputs(kubelet.api, manifest, directory, kubelet.directory / "claims")
        self._sidecars, self._main = (
            [Container(it, self.host, directory / it["name"]) for it in self._spec.get(kind, [])]
            for kind in ["initContainers", "containers"]
        )
        assert all(it.spec["restartPolicy"] == "Always" for it in self._sidecars)
        self.containers = {it.spec["name"]: it for it in self._sidecars + self._main}
        self.thread = threading.Thread(target=self._live)
        self.thread.start()

    def sync_if_due(self) -> None:
        """A real kubelet leaves the volumes of a pod that is stopping as they are."""
        if not self.deleted.is_set() and time.monotonic() >= self._synced_at + SYNC_PERIOD:
            self._synced_at += SYNC_PERIOD
            self._inputs.refresh_config_maps()

    def cut_power(self) -> None:
        """No hook runs and nothing is saved. The pod is then deleted."""
        self._has_power = False
        self.deleted.set()
        for container in self.containers.values():
            if container.is_running:
                container.signal("KILL")

    def _live(self) -> None:
        try:
            self._start()
            while not self.deleted.wait(TICK):
                self._supervise()
        except Exception:
            self._warn(traceback.format_exc())
        self._terminate()
        self.host.remove()
        self._kubelet.api.request("DELETE", f"{self._path}?gracePeriodSeconds=0")

    def _start(self) -> None:
        binding = {"metadata": {"name": self.name}, "target": {"name": "host"}}
        self._kubelet.api.request("POST", f"{self._path}/binding", binding)
        name = self.name
        if subdomain := self._spec.get("subdomain"):
            name += f".{subdomain}.{self.namespace}.svc.cluster.local"
            self._kubelet.network.publish(name, self.host.address)
        self._inputs.write_name_files(self.host, name)
        for container in self.containers.values():
            self._start_container(container)
            while not container.passes("startupProbe") and not self.deleted.wait(TICK):
                pass
        self._report()

    def _start_container(self, container: Container) -> None:
        spec = container.spec
        image = self._kubelet.images[spec["image"].partition(":")[0]]
        security = self._spec["securityContext"] | spec["securityContext"]
        container.start(image, self._inputs.environment(spec), self._inputs.mounts(spec), security)

    def _supervise(self) -> None:
        for name, container in self.containers.items():
            if not container.is_running and not self.deleted.wait(1):
                self._warn(f"{name} has exited")
                self._start_container(container)
            container.probe_readiness_if_due()
        if self.is_ready != all(it.is_ready for it in self.containers.values()):
            self.is_ready = not self.is_ready
            self._report()

    def _terminate(self) -> None:
        """All hooks start together. A sidecar then gets SIGTERM once the other containers have exited."""
        deadline = time.monotonic() + self._spec["terminationGracePeriodSeconds"]

        def stop(container: Container) -> None:
            if self._has_power and (failure := container.run_pre_stop_hook()) is not None:
                self._warn(f"the preStop hook of {container.spec['name']} failed: {failure}")
            if container in self._sidecars:
                for stopping in main:
                    stopping.result()
            container.stop(deadline - time.monotonic() if self._has_power else 0)

        with ThreadPoolExecutor(len(self.containers)) as threads:
            main = [threads.submit(stop, it) for it in self._main]
            list(threads.map(stop, self._sidecars))

    def _report(self) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": str(self.is_ready), "lastTransitionTime": now}
        status = {"phase": "Running", "podIP": self.host.address, "conditions": [ready]}
        self._kubelet.api.request("PATCH", f"{self._path}/status", {"status": status})

    def _warn(self, text: str) -> None:
        self._kubelet.warnings.append(f"{self.name}: {text}")
