"""KubernetesPodOperator's older spellings, and the helper classes that go with it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ..manifests import as_manifest
from .builtin import BuiltinOperator

_FORMER_NAMES = {"node_selectors": "node_selector", "xcom_push": "do_xcom_push"}
_FORMER_AMOUNTS = {
    f"{kind}_{name}": (f"{kind}s", resource)
    for kind in ("request", "limit")
    for name, resource in (("cpu", "cpu"), ("memory", "memory"), ("ephemeral_storage", "ephemeral-storage"))
} | {"limit_gpu": ("limits", "nvidia.com/gpu")}


class OnFinishAction(str, Enum):
    KEEP_POD = "keep_pod"
    DELETE_POD = "delete_pod"
    DELETE_ACTIVE_POD = "delete_active_pod"
    DELETE_SUCCEEDED_POD = "delete_succeeded_pod"


class Secret(dict[str, Any]):
    """A Kubernetes Secret, as variables or files of a pod."""

    def __init__(
        self, deploy_type: str, deploy_target: str | None, secret: str, key: str | None = None, items: Any = None
    ) -> None:
        super().__init__(deploy_type=deploy_type, deploy_target=deploy_target, secret=secret, key=key, items=items)

    def attach_to_pod(self, pod: Any) -> Any:
        """The provider's own operators call this, such as the one behind `@task.kubernetes`."""
        from ..providers.counterparts import counterpart

        return counterpart("Secret")(**self).attach_to_pod(pod)


# Airflow 1.10 had classes of its own for these parts of a pod.


class Volume(dict[str, Any]):
    def __init__(self, name: str, configs: Mapping[str, Any]) -> None:
        super().__init__(configs, name=name)


class VolumeMount(dict[str, Any]):
    def __init__(self, name: str, mount_path: str, sub_path: str | None = None, read_only: bool = False) -> None:
        super().__init__(name=name, mountPath=mount_path, subPath=sub_path, readOnly=read_only)


class Port(dict[str, Any]):
    def __init__(self, name: str | None = None, container_port: int | None = None) -> None:
        super().__init__(name=name, containerPort=container_port)


class PodRuntimeInfoEnv(dict[str, Any]):
    def __init__(self, name: str, field_path: str) -> None:
        super().__init__(name=name, valueFrom={"fieldRef": {"fieldPath": field_path}})


class Resources(dict[str, Any]):
    def __init__(self, request_memory: Any = None, request_cpu: Any = None, **others: Any) -> None:
        super().__init__(others, request_memory=request_memory, request_cpu=request_cpu)


def _requirements(resources: Any) -> Any:
    """A container's `resources`, also from names such as `request_memory`."""
    given = as_manifest(resources)
    if not isinstance(given, dict):
        return given
    requirements = {name: value for name, value in given.items() if name not in _FORMER_AMOUNTS}
    for name, (kind, resource) in _FORMER_AMOUNTS.items():
        if given.get(name) is not None:
            requirements[kind] = {**requirements.get(kind, {}), resource: given[name]}
    return requirements


class PodOperator(BuiltinOperator):
    do_xcom_push = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**self.modernised(arguments))
        for name in self.template_fields:
            setattr(self, name, as_manifest(getattr(self, name)))
        self._carry_template()

    @classmethod
    def modernised(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        current = {_FORMER_NAMES.get(name, name): value for name, value in arguments.items()}
        if resources := current.pop("resources", None):
            current.setdefault("container_resources", _requirements(resources))
        return current

    def _carry_template(self) -> None:
        """A bundle lies elsewhere on each worker, so a template in it travels as text."""
        from ..runtime.loader import is_in_bundle

        path = getattr(self, "pod_template_file")  # noqa: B009
        if isinstance(path, str | os.PathLike) and os.path.isfile(path) and is_in_bundle(os.path.abspath(path)):
            with open(path, encoding="utf-8-sig") as file:
                vars(self).update(pod_template_file=None, pod_template_text=file.read())
