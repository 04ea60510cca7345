"""One container of a pod, run by runc with the pod's own command, user and limits on its rights."""

import json
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from .commands import attempt, eventually
from .images import Image
from .network import Host


class Container:
    def __init__(self, spec: Any, host: Host, bundle: Path) -> None:
        self.spec = spec
        self.is_ready = False
        self._host = host
        self._bundle = bundle
        self._id = f"standfast-{bundle.parent.name}-{bundle.name}"
        self._runc: list[str | Path] = ["runc", "--root", bundle.parent / "runc"]
        self._process: subprocess.Popen[bytes] | None = None
        self._next_probe = 0.0
        self._failed_probes = 0
        bundle.mkdir()

    @property
    def log(self) -> Path:
        return self._bundle / "log"

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(
        self, image: Image, environment: dict[str, str], mounts: dict[str, Path], security: Any
    ) -> None:
        process = {
            "args": self.spec.get("command", image.entrypoint),
            "env": [f"{name}={value}" for name, value in (image.environment | environment).items()],
            "cwd": self.spec.get("workingDir", "/"),
            "user": {"uid": security["runAsUser"], "gid": security.get("runAsGroup", 0)},
            "noNewPrivileges": True,
        }
        binds = [
            {"destination": inside, "source": str(source), "options": ["bind"]}
            for inside, source in (image.borrowed | mounts).items()
        ]
        namespaces = [
            {"type": "pid"},
            {"type": "mount"},
            {"type": "network", "path": str(self._host.namespace)},
        ]
        config = {
            "ociVersion": "1.0.2",
            "root": {
                "path": str(image.root),
                "readonly": security.get("readOnlyRootFilesystem", False),
            },
            "process": process,
            "mounts": [
                {"destination": "/proc", "type": "proc"},
                {"destination": "/dev", "type": "tmpfs"},
                *binds,
            ],
            "linux": {"namespaces": namespaces},
        }
        (self._bundle / "config.json").write_text(json.dumps(config))
        with self.log.open("a") as log:
            command = [*self._runc, "run", "--bundle", self._bundle, self._id]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        eventually("the container exists", lambda: self._is_created() or not self.is_running)
        self.is_ready = "readinessProbe" not in self.spec
        self._next_probe = time.monotonic() + self.spec.get("readinessProbe", {}).get(
            "initialDelaySeconds", 0
        )

    def execute(self, *command: str, timeout: float = 120) -> subprocess.CompletedProcess[str]:
        return attempt(*self._runc, "exec", self._id, *command, timeout=timeout)

    def passes(self, name: str) -> bool:
        """Runs one of the container's probes. A probe that it does not have passes."""
        if not (probe := self.spec.get(name)):
            return True
        try:
            if "exec" in probe:
                return (
                    self.execute(
                        *probe["exec"]["command"], timeout=probe["timeoutSeconds"]
                    ).returncode
                    == 0
                )
            get = probe["httpGet"]
            url = f"http://{self._host.socket_address(get['port'])}{get['path']}"
            urllib.request.urlopen(url, timeout=probe["timeoutSeconds"]).close()
            return True
        except (OSError, subprocess.TimeoutExpired):
            return False

    def probe_readiness_if_due(self) -> None:
        probe = self.spec.get("readinessProbe")
        if probe and time.monotonic() >= self._next_probe:
            self._next_probe = time.monotonic() + probe["periodSeconds"]
            passed = self.passes("readinessProbe")
            self._failed_probes = 0 if passed else self._failed_probes + 1
            self.is_ready = (
                passed or self.is_ready and self._failed_probes < probe["failureThreshold"]
            )

    def run_pre_stop_hook(self) -> str | None:
        """Returns what a failed hook printed."""
        if "lifecycle" not in self.spec or not self.is_running:
            return None
        done = self.execute(*self.spec["lifecycle"]["preStop"]["exec"]["command"])
        with self.log.open("a") as log:
            log.write(f"preStop exited with {done.returncode}: {done.stdout}{done.stderr}\n")
        return done.stdout + done.stderr if done.returncode else None

    def stop(self, grace: float) -> None:
        if not self._process:
            return
        self.signal("TERM")
        try:
            self._process.wait(max(grace, 0))
        except subprocess.TimeoutExpired:
            self.signal("KILL")
            self._process.wait()

    def signal(self, name: str) -> None:
        attempt(*self._runc, "kill", self._id, name)

    def _is_created(self) -> bool:
        return '"running"' in attempt(*self._runc, "state", self._id).stdout
