"""A user's own `function(stack, **options)`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxfuse.core.tracing import holder, is_traced
from jaxfuse.errors import require
from jaxfuse.methods.shared.base import Call, Fused, Method, State
from jaxfuse.plugins import is_plugin, load_plugin, plugin_name


@dataclass
class Custom(Method):
    name: str = "custom"
    # The function, or its dotted path.
    _target_: Any = ""
    # Whether it takes (sources, height, width, 3) and gives (height, width, 3).
    colour: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(is_plugin(self._target_), "method=custom needs method._target_=module.function")
        load_plugin("method._target_", self._target_, options=self.options)

    @property
    def reads_colour(self) -> bool:
        return self.colour

    @property
    def has_plugin(self) -> bool:
        return True

    def fuse(
        self, stack: Float[Any, "sources height width *colour"], state: State, call: Call
    ) -> Fused:
        function = load_plugin("method._target_", self._target_, options=self.options)
        # A copy, because the function may write into the stack that other methods share.
        result = function(stack.copy(), **self.options)
        picture, name = holder(result).asarray(result, np.float32), plugin_name(self._target_)
        require(
            picture.shape == stack.shape[1:],
            f"{name} returned shape {picture.shape}, not one picture of {stack.shape[1:]}",
        )
        if not is_traced(picture):
            # Pyramids overshoot a little; a picture on the 0–255 scale would be clipped to white.
            require(
                np.abs(picture - 0.5).max() <= 2,
                f"{name} returned values from {picture.min():g} to {picture.max():g}, not 0–1",
            )
        return Fused(picture.clip(0, 1))
