"""Waits for the program to import a runtime. This is all of the probe that a program without one loads."""

from __future__ import annotations

import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# A runtime's module -> the module of ours that instruments it, and the function that does so.
_WATCHED = {
    "torch": ("torch_calls", "instrument"),
    "torch._dynamo": ("torch_calls", "hide_from_compiler"),
    "onnxruntime": ("ort_sessions", "instrument"),
    "openvino": ("openvino_requests", "instrument"),
}


class _Finder:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _WATCHED:
            return None
        for finder in sys.meta_path:
            find = getattr(finder, "find_spec", None) if finder is not self else None
            spec: ModuleSpec | None = find(name, path, target) if find else None
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self._settings)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, settings: dict[str, Any]) -> None:
        self._loader = loader
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            ours, function = _WATCHED[name]
            recorder = import_module(".recorder", __package__).recorder_for(self._settings)
            getattr(import_module(f".{ours}", __package__), function)(module, recorder)
        except Exception as error:
            print(f"opwatch: {name} is not watched: {error!r}", file=sys.stderr)


def start(settings: dict[str, Any]) -> None:
    sys.meta_path.insert(0, _Finder(settings))
