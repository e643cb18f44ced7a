"""The mean of the sources."""

from dataclasses import dataclass

from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State


@dataclass
class Average(Method):
    name: str = "average"

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        shares = call.on.xp.full_like(stack, 1 / len(stack)) if call.parts else None
        return Fused(stack.mean(axis=0), shares)
