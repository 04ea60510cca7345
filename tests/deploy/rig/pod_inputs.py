"""The variables and files that a kubelet gives a pod's containers."""

import base64
import re
import shutil
from pathlib import Path
from typing import Any

from .control_plane import ControlPlane
from .network import Host


class PodInputs:
    def __init__(self, api: ControlPlane, pod: Any, directory: Path, claims: Path) -> None:
        self._api = api
        self._pod = pod
        self._namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self._directory = directory
        self._volumes = {
            it["name"]: self._make_volume(it, claims) for it in pod["spec"].get("volumes", [])
        }

    def environment(self, container: Any) -> dict[str, str]:
        """As in a kubelet, $(NAME) is expanded here and not in hooks."""
        variables: dict[str, str] = {}
        for entry in container.get("env", []):
            name, source = entry["name"], entry.get("valueFrom", {})
            if "fieldRef" in source:
                section, key = source["fieldRef"]["fieldPath"].split(".")
                variables[name] = self._pod[section][key]
            elif reference := source.get("secretKeyRef"):
                secret = self._secret(reference["name"])
                if reference["key"] in secret or not reference.get("optional"):
                    variables[name] = secret[reference["key"]]
            else:
                variables[name] = re.sub(
                    r"\$\((\w+)\)", lambda it: variables.get(it[1], it[0]), entry["value"]
                )
        return variables

    def mounts(self, container: Any) -> dict[str, Path]:
        mounts = {f"/etc/{name}": self._directory / name for name in ["hosts", "resolv.conf"]}
        for mount in container.get("volumeMounts", []):
            source = self._volumes[mount["name"]] / mount.get("subPath", "")
            if not source.exists():
                self._make_writable_directory(source)
            mounts[mount["mountPath"]] = source
        return mounts

    def refresh_config_maps(self) -> None:
        """Each file is replaced by another, so a mount with subPath keeps the old one."""
        for volume in self._pod["spec"].get("volumes", []):
            if "configMap" in volume:
                listed = self._api.get(f"{self._namespace}/configmaps")["items"]
                found = [it for it in listed if it["metadata"]["name"] == volume["configMap"]["name"]]
                for name, text in (found[0]["data"] if found else {}).items():
                    path = self._volumes[volume["name"]] / name
                    if not path.exists() or path.read_text() != text:
                        path.with_name("..new").write_text(text)
                        path.with_name("..new").replace(path)

    def write_name_files(self, host: Host, host_name: str) -> None:
        (self._directory / "hosts").write_text(
            f"127.0.0.1 localhost\n::1 localhost\n{host.address} {host_name}\n"
        )
        search = f"{self._pod['metadata']['namespace']}.svc.cluster.local svc.cluster.local cluster.local"
        (self._directory / "resolv.conf").write_text(
            f"nameserver {host.name_server}\nsearch {search}\noptions ndots:5\n"
        )

    def _make_volume(self, volume: Any, claims: Path) -> Path:
        path: Path = self._directory / "volumes" / volume["name"]
        files = {}
        if claim := volume.get("persistentVolumeClaim"):
            found = self._api.get(f"{self._namespace}/persistentvolumeclaims/{claim['claimName']}")
            path = claims / found["metadata"]["uid"]
        elif "configMap" in volume:
            files = self._api.get(f"{self._namespace}/configmaps/{volume['configMap']['name']}")[
                "data"
            ]
        elif "secret" in volume:
            files = self._secret(volume["secret"]["secretName"])
        self._make_writable_directory(path)
        for name, text in files.items():
            (path / name).write_text(text)
        return path

    def _make_writable_directory(self, path: Path) -> None:
        """Only by way of fsGroup, as on a block device."""
        path.mkdir(parents=True, exist_ok=True)
        shutil.chown(path, group=self._pod["spec"]["securityContext"].get("fsGroup", 0))
        path.chmod(0o2775)

    def _secret(self, name: str) -> dict[str, str]:
        data = self._api.get(f"{self._namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}
