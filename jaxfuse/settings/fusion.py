"""All the settings of one fusion, and their spelling as Python keywords."""

import warnings
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from jaxfuse.errors import FusionWarning, InputError, require, suggest
from jaxfuse.images.settings import Input, Output
from jaxfuse.methods import DEFAULT, method_kind
from jaxfuse.methods.paper.settings import Coding, Dictionary, Paper, Patch
from jaxfuse.methods.shared.base import Method
from jaxfuse.plugins import plugin_name
from jaxfuse.settings.parsing import flatten, parse

_PAPER_GROUPS = {"patch": Patch, "coding": Coding, "dictionary": Dictionary}
GROUPS = _PAPER_GROUPS | {"input": Input, "output": Output}


@dataclass
class Fusion(Paper):
    method: Method = field(default_factory=lambda: method_kind(DEFAULT)())
    input: Input = field(default_factory=Input)
    output: Output = field(default_factory=Output)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.method.uses_dictionary or not (self.dictionary.path or self.dictionary.save),
            f"method {self.method.name} uses no dictionary: choose method=l1, l2 or l0",
        )

    def warn_of_unused(self) -> None:
        """Sweeps do not call this: there, one setting meets many methods."""
        if not self.method.uses_dictionary:
            changed = [g for g, kind in _PAPER_GROUPS.items() if getattr(self, g) != kind()]
            for group in changed[:1]:
                message = f"{group} settings apply to l1, l2 and l0, not to {self.method.name}"
                warnings.warn(message, FusionWarning, stacklevel=4)

    def effective(self) -> dict[str, Any]:
        """The settings that shape this method's picture, by their command-line keys."""
        groups = ["method", "input", "output"]
        if self.method.uses_dictionary:
            groups = ["seed", *groups, *_PAPER_GROUPS]
        flat = flatten({group: getattr(self, group) for group in groups})
        ignored = {"output.overwrite", "dictionary.save", *self.method.ignores}
        return {
            key.replace("method.options.", "method."): value
            for key, value in flat.items()
            if key not in ignored
        }

    def get_model_paths(self) -> list[str | None]:
        """Return the files whose contents determine the result, apart from the sources.

        Returns:
            `dictionary.path`, which may be None, then `method.checkpoint` only if it is set, so
            that stored keys without a checkpoint stay valid.
        """
        checkpoint = getattr(self.method, "checkpoint", None)
        return [self.dictionary.path, *([checkpoint] if checkpoint else [])]

    def chosen(self) -> dict[str, Any]:
        """Those that are off their defaults, which stay the same when jaxfuse gains a setting."""
        kinds = {"method": type(self.method), **GROUPS}
        defaults = {f"{g}.{f.name}": f.default for g, kind in kinds.items() for f in fields(kind)}
        defaults["seed"] = Paper.seed
        changed = {k: v for k, v in self.effective().items() if v != defaults.get(k, MISSING)}
        return changed | {"method": self.method.kind}


def from_keywords(method: str | Callable[..., Any], keywords: dict[str, Any]) -> Fusion:
    """`patch_size` is `patch.size`, and `lam` is `method.lam`. A function takes any others.

    >>> settings = from_keywords("l1", {"lam": 0.01, "patch_size": 12})
    >>> settings.method.lam, settings.patch.size
    (0.01, 12)
    """
    kinds = {"method": method_kind("custom" if callable(method) else method), **GROUPS}
    known = {f"{group}_{f.name}": (group, f.name) for group in kinds for f in fields(kinds[group])}
    known |= {f.name: ("method", f.name) for f in fields(kinds["method"])}
    values: dict[str, Any] = {group: {} for group in kinds}
    if callable(method):
        values["method"] = {"name": plugin_name(method), "_target_": method, "options": {}}
    for keyword, value in keywords.items():
        if (name := keyword.replace(".", "_")) in known:
            group, key = known[name]
            values[group][key] = value
        elif callable(method):
            values["method"]["options"][keyword] = value
        elif keyword == "seed":
            values[keyword] = value
        else:
            raise InputError(f"method {method} has no option {keyword!r}{suggest(name, known)}")
    return parse(Fusion, values, kinds["method"])
