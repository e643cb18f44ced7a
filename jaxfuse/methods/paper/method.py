"""The paper's method on whole images. Its state is a dictionary and the sources' codes on it."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jax.tree_util import Partial

from jaxfuse.core.basis import factorise
from jaxfuse.core.executor import Tiles, Windows
from jaxfuse.core.lasso import Solution
from jaxfuse.core.tracing import holder, is_traced
from jaxfuse.errors import require, require_one_of, require_positive
from jaxfuse.methods.paper.learning import learn_dictionary
from jaxfuse.methods.paper.model import Coder, Form, code_tile, fuse_tile
from jaxfuse.methods.paper.settings import FUSION_LAM, Paper
from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State
from jaxfuse.plugins import is_plugin, load_plugin, plugin_name


@dataclass
class Sparse(Method):
    uses_dictionary: ClassVar = True

    def penalty(self) -> Partial:
        """`function(coder, target) -> Solution`, which finds the fused codes."""
        raise NotImplementedError

    @property
    def most_atoms(self) -> int:
        return 0

    @property
    def per_pixel(self) -> bool:
        return False

    @property
    def stays_on_device(self) -> bool:
        return True

    def coding_settings(self, paper: Paper) -> dict[str, Any]:
        """All that decides the codes, beside the sources and the dictionary."""
        patch = {f"patch.{key}": value for key, value in vars(paper.patch).items()}
        if self.most_atoms:
            return patch | {"method.nonzeros": self.most_atoms}
        return patch | {f"coding.{k}": v for k, v in vars(paper.coding).items() if k != "chunk"}

    def prepare(self, stack: Stack, given: State, call: Call) -> State:
        paper, memory, (dictionary, codes, *_) = call.paper, call.memory, given
        size, (height, width) = paper.patch.size, stack.shape[1:]
        require(
            min(height, width) >= size,
            f"the image ({width}×{height}) is smaller than a patch ({size}×{size}): "
            "lower patch.size",
        )
        if dictionary is None:
            (dictionary,) = memory.recall(
                ["dictionary", stack, paper.patch, paper.dictionary, paper.seed],
                lambda: (learn_dictionary(stack, paper, call.on),),
            )
        count = len(stack) * math.prod(self._tiles(stack, dictionary, call).grid)
        if codes is None and 4 * count * dictionary.shape[1] <= memory.room:
            depends_on = ["codes", stack, dictionary, self.coding_settings(paper)]
            codes = Solution(
                *memory.recall(depends_on, lambda: self.encode(stack, dictionary, call))
            )
        return State(dictionary, codes)

    def encode(self, stack: Stack, dictionary: Any, call: Call) -> Solution:
        tiles = self._tiles(stack, dictionary, call)
        with call.on.small_matrices():
            coder = self._coder(dictionary, call.paper)
            return tiles.solve(code_tile, coder, tiles.cut(stack), tiles.extents())[1]

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        tiles = self._tiles(stack, state.dictionary, call)
        saliency = tiles.split(None) if state.saliency is None else tiles.cut(state.saliency)
        parts = tiles.cut(stack), tiles.extents(), tiles.split(state.codes), saliency
        with call.on.small_matrices():
            coder = self._coder(state.dictionary, call.paper)
            form = replace(coder.form, per_pixel=self.per_pixel, parts=call.parts)
            model = coder._replace(form=form), self.penalty()
            maps, values = tiles.solve(fuse_tile, model, *parts)
        if call.parts:
            values["codes"] = call.on.xp.moveaxis(values["codes"], 2, 0)
        picture = maps.pop("picture").clip(0, 1)
        return Fused(picture, dictionary=state.dictionary, **maps, **values)

    def _coder(self, dictionary: Any, paper: Paper) -> Coder:
        form, coding = Form(paper.patch.size, paper.patch.stride, self.most_atoms), paper.coding
        return Coder(form, factorise(dictionary), coding.lam, coding.tolerance, coding.max_steps)

    def _tiles(self, stack: Stack, dictionary: Any, call: Call) -> Tiles:
        patch, (pixels, atoms) = call.paper.patch, dictionary.shape
        working_set = 2 * len(stack) * max(pixels, atoms) + self.per_pixel * pixels**2 // 4
        windows = Windows(patch.size, patch.stride, border=1, mode="symmetric")
        chunk = call.paper.coding.chunk or call.on.chunk(working_set)
        return call.on.tiles(stack.shape[1:], windows, chunk)


@dataclass
class Penalised(Sparse):
    lam: float = FUSION_LAM
    # "patch", "pixel", or a user's `function(stack)` that gives a weight for each of its pixels.
    weighting: Any = "patch"

    def __post_init__(self) -> None:
        require_positive("method.lam", self.lam)
        if self.has_plugin:
            load_plugin("method.weighting", self.weighting)
        else:
            require_one_of(
                "method.weighting", self.weighting, ("patch", "pixel", "module.function")
            )

    @property
    def per_pixel(self) -> bool:
        return self.weighting == "pixel"

    @property
    def has_plugin(self) -> bool:
        return is_plugin(self.weighting)

    def prepare(self, stack: Stack, given: State, call: Call) -> State:
        saliency = self._saliency(stack) if self.has_plugin else None
        return super().prepare(stack, given, call)._replace(saliency=saliency)

    def _saliency(self, stack: Stack) -> Any:
        weights = load_plugin("method.weighting", self.weighting)(stack.copy())
        xp, name = holder(weights), plugin_name(self.weighting)
        weights = xp.asarray(weights, np.float32)
        require(
            weights.shape == stack.shape, f"{name} gave shape {weights.shape}, not {stack.shape}"
        )
        require(
            is_traced(weights) or (np.isfinite(weights).all() and weights.min() >= 0),
            f"{name} must give finite weights of 0 or more",
        )
        # Only their ratios count, and their squares must stay within float32.
        return weights / weights.max().clip(1e-15)
