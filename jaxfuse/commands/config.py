"""Composition of typed settings from `conf/` and key=value overrides, through Hydra."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from jaxfuse.errors import InputError, require
from jaxfuse.images.homographies import typed_numbers
from jaxfuse.methods import NAMES, method_kind
from jaxfuse.settings.fusion import Fusion
from jaxfuse.settings.parsing import NOT_CUSTOM, parse, text_keys
from jaxfuse.settings.run import Report, Run

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout keeps it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_TEXT_KEYS = text_keys(Run) | {"data.published"}
_RUN_LISTING = "jaxfuse run --cfg job method=NAME"

for _name, _kind in (("fusion", Fusion), ("run", Run)):
    # The method group fills this in, each method with a type of its own.
    _node = OmegaConf.structured(_kind)
    _node.method = MISSING
    ConfigStore.instance().store(group="settings", name=_name, node=_node, package="_global_")
for _name in NAMES:
    _node = OmegaConf.structured(method_kind(_name))
    if "thermal" in _node:
        # A run's data set knows its own kind; `fuse` has no data set.
        _node.thermal = f"${{oc.select:data.thermal,{_node.thermal}}}"
    ConfigStore.instance().store(group="method", name=_name, node=_node)


def quoted(value: object) -> str:
    """Any text as the value of an override, safe from Hydra's grammar and from interpolation."""
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
    return QuotedString(literal, Quote.single).with_quotes()


def keep_names(word: str) -> str:
    """An override in which a name that looks like a number stays as it was typed.

    >>> keep_names("data.only=[1_10, 2.50,'3',a1]"), keep_names("seed=1_0")
    ("data.only=['1_10', '2.50','3',a1]", 'seed=1_0')
    """
    key, _, value = word.partition("=")
    is_pasted = key == "input.homography" and re.search(r"array|;|[\d.\]]\s+[-+\d.\[]", value)
    if is_pasted and (numbers := typed_numbers(value)):
        return f"{key}=[{','.join(str(float(number)) for number in numbers)}]"
    if key.lstrip("+") not in _TEXT_KEYS or "(" in value:
        return word
    quotation = r"""("(?:\\.|[^"])*"|'(?:\\.|[^'])*')"""
    number = r"(?<![^\[,])(\s*)([-+.]?\d[\d_.eE+-]*)(?=\s*(?:[\],]|$))"
    return f"{key}=" + re.sub(
        f"{quotation}|{number}", lambda item: item[1] or f"{item[2]}'{item[3]}'", value
    )


def check_names(path: Path) -> None:
    """Refuse a YAML file in which a name would be read as a number that is spelt otherwise."""

    def check(node: Any, place: str) -> None:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                check(value, f"{place}.{key.value}")
        elif isinstance(node, yaml.SequenceNode):
            for value in node.value:
                check(value, place)
        # A group's file leaves out the start of its keys.
        elif not node.style and any(f".{key}".endswith(place) for key in _TEXT_KEYS):
            parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"it={node.value}"]))
            require(
                not isinstance(parsed["it"], int | float) or str(parsed["it"]) == node.value,
                f"{path}, line {node.start_mark.line + 1}: YAML reads {node.value} as "
                f'{parsed["it"]}; write "{node.value}"',
            )

    if root := yaml.compose(path.read_bytes()):
        check(root, "")


@contextmanager
def one_line_errors(listing: str = _RUN_LISTING) -> Iterator[None]:
    """Turn Hydra's errors into an InputError of one line that names the invalid key or value.

    Args:
        listing: The command that lists the valid keys.
    """
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        raise InputError(f"there is no {group or 'config'} called {name!r}{choices}") from error
    except OverrideParseException as error:
        raise InputError(
            f"cannot read the setting {error.override!r}: write key=value, "
            "and quote unusual text as key=\"'text'\""
        ) from error
    except (yaml.YAMLError, UnicodeError) as error:
        advice = "; indent with spaces, not tabs" if "'\\t'" in str(error) else ""
        raise InputError(f"cannot read the YAML: {' '.join(str(error).split())}{advice}") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_first_lines(error, listing)) from error


def _first_lines(error: BaseException, listing: str) -> str:
    causes = [part for part in (error, error.__cause__ or error.__context__) if part]
    lines = [str(part).partition("\n")[0].rstrip(".:") for part in causes]
    text = ": ".join(dict.fromkeys(lines))
    if unknown := re.match(r"Could not override '(.+?)'", text):
        if unknown[1] == "method._target_":
            return NOT_CUSTOM
        owner = " for this method" if unknown[1].startswith("method.") else ""
        return f"there is no setting {unknown[1]!r}{owner}; `{listing}` lists them"
    key = next(filter(None, (getattr(part, "full_key", None) for part in causes)), None)
    return f"{text} ({key})" if key and key not in text else text


def to_settings(config: DictConfig) -> Any:
    """The dataclass that a config stands for; building it runs its checks."""
    with one_line_errors():
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return parse(OmegaConf.get_type(config), values, OmegaConf.get_type(config.method))


def restyled(report: Report, overrides: Sequence[str]) -> Report:
    """Only the new values go through OmegaConf: the stored ones are text, whatever they hold."""
    config, named = OmegaConf.structured(Report), set()
    with one_line_errors():
        for override in OverridesParser.create().parse_overrides([*map(keep_names, overrides)]):
            group, _, key = override.key_or_group.partition(".")
            require(
                group == "report" and key and not override.is_sweep_override(),
                f"{override.input_line}: a report takes one value for each report.KEY; "
                "other settings need `jaxfuse run`",
            )
            OmegaConf.update(config, key, override.value(), merge=False)
            named.add(key.partition(".")[0])
        values: Any = OmegaConf.to_container(config, resolve=True)
    return replace(report, **{key: values[key] for key in named})


def compose_config(name: str, overrides: Sequence[str], listing: str) -> DictConfig:
    """Compose a primary config of `conf/`.

    Args:
        name: The config's file name, without its extension.
        overrides: Hydra's key=value overrides, without sweeps.
        listing: The command that lists the valid keys, for error messages.

    Returns:
        The config, with its interpolations unresolved.
    """
    with one_line_errors(listing), initialize_config_dir(str(CONF), version_base="1.3"):
        return compose(name, [keep_names(word) for word in overrides])


def expand_sweep(overrides: Sequence[str]) -> list[list[str]]:
    """Expand overrides with several values into their Cartesian product.

    Args:
        overrides: Hydra's key=value overrides.

    Returns:
        The overrides of each combination.

    >>> expand_sweep(["seed=range(2)", "train.steps=9"])
    [['seed=0', 'train.steps=9'], ['seed=1', 'train.steps=9']]
    """
    choices = []
    with one_line_errors():
        for override in OverridesParser.create().parse_overrides([*map(keep_names, overrides)]):
            word, key = str(override.input_line), override.get_key_element()
            if override.is_sweep_override():
                require(override.is_discrete_sweep(), f"{word}: list the values to sweep")
                choices.append([f"{key}={value}" for value in override.sweep_string_iterator()])
                require(choices[-1], f"{word} has no values")
            else:
                choices.append([word])
    return [list(words) for words in itertools.product(*choices)]


def compose_fusion(overrides: Sequence[str]) -> Fusion:
    settings = to_settings(compose_config("fuse", overrides, _RUN_LISTING))
    settings.warn_of_unused()
    return settings
