"""Digests of the user's code that some classes and functions reach, as it is loaded.

Files would not do: one may have changed since its import, a notebook has none, and a script
that defines an environment also lists the seeds.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import numbers
import re
import sys
import sysconfig
import types
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

# Any run uses these, and config.yaml lists their versions apart.
_LIBRARIES = {"benchmarl", "torch", "torchrl", "tensordict", "numpy", "scipy", "typing_extensions"}
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_MUTATORS |= {"pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "fill"}
_STORES = {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF"}
_GYMNASIUM_ID = re.compile(r"([\w.]+):([\w./-]+-v\d+)")
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_SET_BY_TORCHRL = {"_inplace_update", "_batch_locked", "_device", "_cache_in_keys"}
_DEEPEST = 8
_LENGTH = 12


def digests(roots: Iterable[object]) -> dict[str, str]:
    """A digest for each of the user's modules, and a version for each installed package.

    Comments, docstrings, layout and the definitions that `roots` never name do not count.
    """
    roots, names = list(roots), _Names()
    while True:  # which attributes count depends on all the code that is reached
        known = (len(names.read), len(names.written))
        walk = _Walk(roots, names)
        if known == (len(names.read), len(names.written)):
            break
    found = {name: _hashed(sorted(parts)) for name, parts in walk.parts.items()}
    return dict(sorted((found | package_versions(walk.packages)).items()))


def package_versions(modules: Iterable[str]) -> dict[str, str]:
    """Of those top-level modules that are installed."""
    return {module: version for module in modules if (version := _version(module))}


@dataclasses.dataclass
class _Names:
    read: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)  # counters and caches: not code


class _Walk:
    def __init__(self, roots: list[object], names: _Names) -> None:
        self.parts: defaultdict[str, set[str]] = defaultdict(set)
        self.packages: set[str] = set()
        self._names = names
        self._seen: dict[int, object] = {}
        self._waiting: deque[type | types.FunctionType | types.ModuleType] = deque()
        self._value(roots)
        while self._waiting:
            one = self._waiting.popleft()
            if isinstance(one, types.FunctionType):
                content = self._function(one)
            else:
                content = self._class(one) if isinstance(one, type) else self._attributes(one)
            # A worker process knows the launching script under another name.
            module = _module_of(one).replace("__mp_main__", "__main__")
            self.parts[module].add(_hashed(content))

    def _value(self, value: object, depth: int = _DEEPEST) -> object:
        """Plain data that is equal in any process. Code stands by its name, and is queued."""
        inner = functools.partial(self._value, depth=depth - 1)
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            self._reach(value)
            wrapped = vars(value).get("__wrapped__")
            return value.__name__, inner(wrapped) if wrapped and depth > 0 else None
        if isinstance(value, Enum):
            return inner(type(value)), value.name, inner(value.value)
        if isinstance(value, str):
            self._follow(value)
        if value is None or isinstance(value, str | bytes | numbers.Number | range | slice):
            return str(value) if isinstance(value, np.generic) else repr(value)
        if depth <= 0:
            return type(value).__name__
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        if isinstance(value, np.ndarray):
            items = inner(value.tolist()) if value.dtype == object else value.tobytes()
            return value.shape, _hashed(items)
        if isinstance(value, Mapping):
            is_ours = isinstance(value, dict | types.MappingProxyType)  # os.environ is not
            return [(inner(key), inner(one)) for key, one in value.items()] if is_ours else None
        if isinstance(value, set | frozenset):
            return sorted(repr(inner(one)) for one in value)
        if isinstance(value, list | tuple):
            return [] if value is sys.argv else [inner(one) for one in value]
        return inner(type(value)), inner(self._parts_of(value))

    def _parts_of(self, value: object) -> object:
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property | functools.partialmethod):
            return value.func
        if isinstance(value, types.MethodType | staticmethod | classmethod):
            return value.__func__, type(getattr(value, "__self__", None))
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            return attributes["__wrapped__"]
        module = type(value).__module__
        holds_settings = module in ("argparse", "types") or module.startswith("gymnasium.spaces")
        if holds_settings or _is_users(module):
            read = self._names.read - self._names.written
            return {name: one for name, one in attributes.items() if name in read}
        return None

    def _reach(self, one: type | types.FunctionType | types.ModuleType) -> None:
        module = _module_of(one)
        if not _is_users(module):
            if (top := module.partition(".")[0]) not in _LIBRARIES | sys.stdlib_module_names:
                self.packages.add(top)
        elif id(one) not in self._seen:
            self._seen[id(one)] = one
            self._waiting.append(one)

    def _follow(self, text: str) -> None:
        """An id in Gymnasium's registry names code too."""
        if match := _GYMNASIUM_ID.fullmatch(text):
            text = match[2]
            self._import(match[1], None)
        spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(text)
        if spec is not None and isinstance(spec.entry_point, str):
            module, _, name = spec.entry_point.partition(":")
            self._names.read.add(name)
            self._import(module, None)
        elif spec is not None:
            self._value(spec.entry_point)

    def _import(self, name: str, package: str | None) -> None:
        """Installed packages are only noted, as they may be slow to import."""
        with contextlib.suppress(Exception):  # the run says so itself, if it ever gets there
            name = importlib.util.resolve_name(name, package)
            top = name.partition(".")[0]
            if top in sys.modules or importlib.util.find_spec(top):
                is_users = _is_users(top)
                self._reach(importlib.import_module(name) if is_users else types.ModuleType(top))

    def _class(self, cls: type) -> object:
        members = {
            name: self._member(name, one)
            for name, one in sorted(vars(cls).items())
            if isinstance(one, _METHODS) or not self._is_added_by_others(name)
        }
        return cls.__name__, self._value(cls.__bases__), members

    def _is_added_by_others(self, name: str) -> bool:
        """Python, decorators and base classes keep private values on a class."""
        is_unread = name.startswith("_") and name not in self._names.read
        return is_unread or name.startswith("__") or name in _SET_BY_TORCHRL

    def _attributes(self, module: types.ModuleType) -> object:
        used = sorted(name for name in vars(module).keys() & self._names.read if name[:2] != "__")
        return {name: self._member(name, vars(module)[name]) for name in used}

    def _function(self, function: types.FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        loaded: dict[str, object] = {}
        instructions = list(self._instructions(code, scope, loaded))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                loaded[name] = cell.cell_contents
        named = {name: self._member(name, one) for name, one in sorted(loaded.items())}
        defaults = self._value([function.__defaults__, function.__kwdefaults__])
        return function.__qualname__, instructions, named, defaults

    def _instructions(
        self, code: types.CodeType, scope: dict[str, object], loaded: dict[str, object]
    ) -> Iterator[object]:
        """Without line numbers. The globals that they read are added to `loaded`."""
        steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
        self._names.read.update(code.co_names)
        self._names.written.update(_written(steps))
        yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        order = {step.offset: index for index, step in enumerate(_effective(steps))}
        for index, step in enumerate(steps):
            operand = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and operand in scope:
                loaded[operand] = scope[operand]
            elif step.opname == "IMPORT_NAME":
                module = "." * steps[index - 2].argval + operand
                parts = [f"{module.removesuffix('.')}.{n}" for n in steps[index - 1].argval or ()]
                for name in (module, *parts):
                    self._import(name, str(scope.get("__package__")))
            if isinstance(operand, types.CodeType):
                yield from self._instructions(operand, scope, loaded)
            elif step.opcode in dis.hasjrel:
                yield step.opname, sum(offset < operand for offset in order)
            elif step.offset in order:
                constant = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else operand
                yield step.opname, self._value(constant)

    def _member(self, name: str, value: object) -> object:
        is_state = name in self._names.written and not isinstance(value, types.ModuleType)
        if is_state and not callable(value):
            is_plain = value is None or type(value).__module__ in ("builtins", "numpy", "torch")
            return None if is_plain else self._value(value)
        return self._value(value)


def _effective(steps: list[dis.Instruction]) -> Iterator[dis.Instruction]:
    """The compiler adds a NOP to keep a line's number."""
    return (step for step in steps if step.opname != "NOP")


def _written(steps: list[dis.Instruction]) -> Iterator[str]:
    """The names in expressions such as ``CACHE[key] = x``, ``Game.count += 1`` and ``LOG.append``.

    The instructions of such an expression all begin at the same place in the source.
    """
    chains: defaultdict[object, list[dis.Instruction]] = defaultdict(list)
    for step in steps:
        if step.positions:
            chains[step.positions.lineno, step.positions.col_offset].append(step)
    for chain in chains.values():
        names = [one.argval for one in chain if isinstance(one.argval, str)]
        operations = {one.opname for one in chain}
        sets_another = "STORE_ATTR" in operations and names[0] != "self"
        if sets_another or operations & _STORES or _MUTATORS.intersection(names[1:]):
            yield from names


def _module_of(one: type | types.FunctionType | types.ModuleType) -> str:
    if isinstance(one, types.FunctionType):  # a decorator's wrapper claims its function's module
        return str(one.__globals__.get("__name__") or one.__module__)
    return one.__name__ if isinstance(one, types.ModuleType) else str(one.__module__)


def _is_users(module: str) -> bool:
    """Whether the module is neither Python's, nor installed, nor ours."""
    top = module.partition(".")[0]
    if top in _LIBRARIES or top in ("__main__", "__mp_main__"):
        return top not in _LIBRARIES
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else None
    if spec is None and top not in sys.modules and top.isidentifier():
        spec = importlib.util.find_spec(top)
    if spec is None:  # such as a script whose classes were sent to a worker
        return top not in sys.stdlib_module_names
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(not _is_installed(str(place)) for place in places)


@functools.cache
def _is_installed(place: str) -> bool:
    path = Path(place).resolve()
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


@functools.cache
def _version(module: str) -> str:
    """A package from a folder or a repository keeps its version through edits, so add its files."""
    try:
        package = metadata.distribution(module)
    except metadata.PackageNotFoundError:
        names = _distributions().get(module)
        if not names:
            return ""
        package = metadata.distribution(min(names))
    origin = package.read_text("direct_url.json")
    if origin is None or "archive_info" in origin:
        return package.version
    files = [one for one in package.files or () if one.parts[0] == module and one.hash]
    return f"{package.version}+{_hashed([one.hash and one.hash.value for one in files])}"


_distributions = functools.cache(metadata.packages_distributions)


def _hashed(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:_LENGTH]
