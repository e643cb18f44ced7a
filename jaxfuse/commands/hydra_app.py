"""`jaxfuse run` as a Hydra application: Hydra's own flags, and starting it."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import hydra

from jaxfuse.commands.config import CONF, one_line_errors
from jaxfuse.errors import InputError, require


class _Flags(argparse.ArgumentParser):
    """Hydra's parser is private, and answers a mistake with a page."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
        self.add_argument("--info", "-i", nargs="?", const="all")
        for names in ("--package -p", "--config-dir -cd", "--config-path -cp", "--config-name -cn"):
            self.add_argument(*names.split())
        for names in ("--hydra-help", "--resolve", "--run -r", "--shell-completion -sc"):
            self.add_argument(*names.split(), action="store_true")

    def error(self, message: str) -> NoReturn:
        raise InputError(message.replace("unrecognized", "unrecognised"))


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _override_environment(name: str, value: str) -> Iterator[None]:
    original = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if original is None:
            del os.environ[name]
        else:
            os.environ[name] = original


def only_shows(flags: list[str]) -> bool:
    asked = _Flags().parse_args(flags)
    require(asked.cfg or not asked.resolve, "--resolve goes with --cfg")
    return bool(asked.cfg or asked.info or asked.hydra_help or asked.shell_completion)


def start_hydra(task: Callable[[Any], Any], settings: list[str], flags: list[str]) -> int:
    # Hydra would look for a relative one beside jaxfuse's source. Of two, it takes the last.
    if given := _Flags().parse_args(flags).config_path:
        require(Path(given).is_dir(), f"--config-path: {given} is not a folder")
        flags = ["--config-dir", str(CONF), *flags, "--config-path", str(Path(given).absolute())]
    with (
        _override_attribute(sys, "argv", ["jaxfuse", *settings, *flags]),
        # Hydra lets errors through only if this variable says so.
        _override_environment("HYDRA_FULL_ERROR", "1"),
        # Python 3.14 checks that help is text, and Hydra 1.3 gives an object.
        _override_attribute(argparse.ArgumentParser, "_check_help", lambda *_: None),
        one_line_errors(),
    ):
        hydra.main(str(CONF), "run", version_base="1.3")(task)()
    return 0


def complete(request: str) -> int:
    """The shell asks `jaxfuse -sc query=bash`, with the line so far in COMP_LINE."""
    line, count = re.subn(r"^(\s*\S+)\s+run(?=\s)", r"\1", os.environ.get("COMP_LINE", ""))
    if request.startswith("query") and not count:
        return 0
    # Hydra knows neither our flags nor their values, which the shell completes as files.
    program, *typed = line.split(" ")
    line = " ".join([program, *(word for word in typed[:-1] if "=" in word), *typed[-1:]])
    with _override_environment("COMP_LINE", line):
        return start_hydra(lambda _: None, [request], ["-sc"])
