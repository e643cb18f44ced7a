"""Users' text made safe for each format, so that it stays text."""

import re
import unicodedata

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
    "–": "--",
    "−": "$-$",
    "⁺": r"$^{\scriptscriptstyle+}$",
    "⁻": r"$^{\scriptscriptstyle-}$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "λ": r"$\lambda$",
}
# The accents that pdfLaTeX sets on any Latin letter without a package.
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u030a": "r",
    "\u030c": "v",
    "\u0327": "c",
}


def one_line(text: str) -> str:
    """Without control characters, or the stand-ins for a file name's undecodable bytes."""
    return re.sub(r"[\x00-\x1f\x7f\u2028\u2029\ud800-\udfff]", " ", text)


def for_csv(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_markdown(text: str) -> str:
    # An underscore between letters or digits is never emphasis.
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    # XeLaTeX and LuaLaTeX take any character; pdfLaTeX would stop, so it gets the code point.
    return f"{{\\ifdefined\\Umathchar {character}\\else[U+{ord(character):04X}]\\fi}}"


def for_latex(text: str) -> str:
    parts = unicodedata.normalize("NFC", one_line(text)).split("^AB/F")
    return "$^{AB/F}$".join("".join(map(_latex_character, part)) for part in parts)
