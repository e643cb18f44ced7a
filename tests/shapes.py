"""Enforces the source's shape annotations on every call. mypy checks all other annotations."""

import functools
import inspect
import types
import typing

import jax
import jaxtyping
from jaxtyping import AbstractArray, jaxtyped


def enforce_shapes(package):
    # The hook decorates every function with this name. Its own checks of all of them would double
    # the time of the tests.
    jaxtyping.jaxtyped = lambda typechecker: checked
    jaxtyping.install_import_hook(package, "tests.shapes.checked")


def checked(function):
    if not (
        inspect.isfunction(function) and any(map(_has_shape, function.__annotations__.values()))
    ):
        return function
    signature = inspect.signature(function)
    hints = {name: one.annotation for name, one in signature.parameters.items()}

    @functools.partial(jaxtyped, typechecker=None)
    @functools.wraps(function)
    def call(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            kind = signature.parameters[name].kind
            values = value if kind == inspect.Parameter.VAR_POSITIONAL else [value]
            if kind != inspect.Parameter.VAR_KEYWORD and not all(
                fits(x, hints[name]) for x in values
            ):
                raise TypeError(
                    f"{function.__qualname__}: {name} is not {hints[name]}: {_shown(value)}"
                )
        result = function(*arguments, **keywords)
        if not fits(result, signature.return_annotation):
            wanted = signature.return_annotation
            raise TypeError(f"{function.__qualname__} does not give {wanted}: {_shown(result)}")
        return result

    return call


def fits(value, hint):
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        shaped = [part for part in parts if _is_array(part)]
        if shaped and hasattr(value, "shape") and value.shape:
            return any(fits(value, part) for part in shaped)
        return any(
            fits(value, part) for part in parts if not shaped or part in shaped or _is(value, part)
        )
    if origin is tuple and ... not in parts:
        return value is not None and all(fits(*pair) for pair in zip(value, parts, strict=True))
    if _is_array(hint):
        return isinstance(value, hint)
    if hasattr(hint, "_fields") and isinstance(value, hint):
        # A named tuple's axes agree among themselves.
        with jaxtyped("context"):
            return all(fits(getattr(value, key), one) for key, one in hint.__annotations__.items())
    return True


def _has_shape(hint):
    fields = hint.__annotations__.values() if hasattr(hint, "_fields") else ()
    return _is_array(hint) or any(map(_has_shape, (*typing.get_args(hint), *fields)))


def _shown(value):
    return jax.tree.map(
        lambda x: f"{type(x).__name__} {getattr(x, 'dtype', '')}{getattr(x, 'shape', '')}", value
    )


def _is_array(hint):
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def _is(value, hint):
    return isinstance(hint, type) and isinstance(value, (int, float) if hint is float else hint)
