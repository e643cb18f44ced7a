"""What a method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from jaxtyping import ArrayLike, Bool, Float, Int, Real

from jaxfuse.core.executor import WHOLE, Executor
from jaxfuse.errors import require_between
from jaxfuse.methods.paper.settings import Paper

# NumPy's or JAX's.
Stack = Float[Any, "sources height width"]
Plane = Float[Any, "height width"]


class Fused(NamedTuple):
    """A picture and its parts. A part that the method does not have is None."""

    picture: Real[ArrayLike, "height width *colour"]
    # They sum to one at each pixel.
    shares: Stack | None = None
    # The rest are from the paper's method, whose patches lie in rows and columns.
    dictionary: Float[ArrayLike, "pixels atoms"] | None = None
    codes: Float[ArrayLike, "sources rows columns atoms"] | None = None
    fused_codes: Float[ArrayLike, "rows columns atoms"] | None = None
    nonzeros: Int[ArrayLike, "rows columns"] | None = None
    # Over a patch's lassos: whether all converged, the largest gap, and the sum of the steps.
    converged: Bool[ArrayLike, "rows columns"] | None = None
    gap: Float[ArrayLike, "rows columns"] | None = None
    steps: Int[ArrayLike, "rows columns"] | None = None


class State(NamedTuple):
    """What a method works out before it fuses. A caller may give parts of it."""

    dictionary: Any = None
    # If None, they are found a tile at a time, and dropped.
    codes: Any = None
    # From a user's function, in place of the Sobel magnitude.
    saliency: Any = None
    # In place of the stack.
    sources: Any = None
    # If the stack is a tile: a thinned stack of the whole, from which to take statistics.
    overview: Any = None
    # Zero where the heat of the overview, or else of the stack, is only filled in.
    presence: Any = None
    # From 0 to 1: how sure it is that the heat is not noise, however fine its grain.
    texture: float = 0
    # False if the first source is a measurement, whose 0–1 range was chosen from its content.
    has_display_range: Any = True


@dataclass
class Memory:
    """Where a method keeps the stages of its state between jobs. This one forgets them."""

    # The most bytes that are worth holding at once.
    room: float = 0
    # How much longer the recalled stages took to make than to recall.
    seconds_saved: float = 0

    def recall(self, depends_on: Any, make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        """The arrays that `make` gives. `depends_on` holds all that decides them."""
        return make()


class Call(NamedTuple):
    on: Executor = WHOLE
    # Whether to spend time and memory on the shares and codes.
    parts: bool = False
    paper: Paper = Paper()
    memory: Memory = Memory()


@dataclass
class Method:
    """The fields of a subclass are its settings. Floats may be traced, unless they are `fixed`."""

    name: str

    fixed: ClassVar[tuple[str, ...]] = ()
    # Whether it takes the paper's settings, and those of them that it has no use for.
    uses_dictionary: ClassVar[bool] = False
    ignores: ClassVar[tuple[str, ...]] = ()
    # Whether a pixel depends on what lies far off, so that tiles differ in their broad levels.
    sees_far: ClassVar[bool] = False

    def prepare(
        self, stack: Float[Any, "sources height width *colour"], given: State, call: Call
    ) -> State:
        return given

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        """From float32 planes in 0–1, to one."""
        raise NotImplementedError

    @property
    def kind(self) -> str:
        """Its name in the registry. `name` is only a label, which users may change."""
        return vars(type(self))["name"]

    @property
    def optimises(self) -> tuple[str, ...]:
        """The metrics that it maximises, in training or while it fuses. Tables mark them."""
        return ()

    @property
    def reads_heat(self) -> bool:
        """Whether it takes the first source as heat in any units, rather than as a picture."""
        return False

    @property
    def reads_colour(self) -> bool:
        """Whether it takes and gives RGB, rather than luma."""
        return False

    @property
    def stays_on_device(self) -> bool:
        """Whether `fuse`, on two sources, lets an executor leave its results on a device."""
        return False

    @property
    def has_plugin(self) -> bool:
        """Whether a user's function has a part in it, so that no earlier result can be trusted."""
        return False

    def _require_between(self, field: str, low: float, high: float) -> None:
        require_between(f"method.{field}", getattr(self, field), low, high)
