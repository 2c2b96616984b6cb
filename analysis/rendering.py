"""A table with raw numbers for CSV, and formatted cells for HTML and LaTeX. Names stay text in all three."""

import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .wording import MISSING, p_text

DIFFERENCE = "{estimate:+z.3f}| [{ci_low:+z.3f}, {ci_high:+z.3f}]"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bracket or a star would be read as its argument
    "*": "{*}",
    "\n": " ",
    "\N{EN DASH}": "--",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
}


class _Formatter(string.Formatter):
    """Adds the format `p`, for p-values."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return p_text(value) if format_spec == "p" else super().format_field(value, format_spec)


def format_cell(template: str, row: Mapping[Any, Any]) -> str:
    """A template's parts are separated by `|`, and a part with a missing value is left out."""
    formatter = _Formatter()

    def is_known(part: str) -> bool:
        return not any(pd.isna(row.get(field)) for _, field, _, _ in formatter.parse(part) if field)

    return "".join(formatter.vformat(part, (), row) for part in template.split("|") if is_known(part)) or MISSING


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    texts = frame.select_dtypes(["object", "string"]).columns
    return frame.assign(**{column: frame[column].map(as_text) for column in texts}).to_csv(index=False).encode()


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    frame: pd.DataFrame
    columns: Mapping[str, str]
    """Each heading's `format_cell` template."""

    def cells(self) -> list[list[str]]:
        rows = self.frame.to_dict("records")
        return [[format_cell(template, row) for template in self.columns.values()] for row in rows]

    def to_text_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.cells(), columns=list(self.columns))

    def is_numeric(self) -> list[bool]:
        return [":" in template for template in self.columns.values()]

    def to_latex(self) -> str:
        """Needs the booktabs package."""

        def line(cells: Any) -> str:
            return " & ".join(map(_escape, cells)) + r" \\"

        alignment = "".join("r" if numeric else "l" for numeric in self.is_numeric())
        caption = _escape(f"{self.title}. {self.caption}")
        lines = [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(self.columns), r"\midrule"]
        lines += [*map(line, self.cells()), r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.to_text_frame().to_html(index=False)


def table_of_tests(title: str, rows: pd.DataFrame, columns: Mapping[str, str], caption: str = "") -> Table:
    """One family of comparisons: the given columns, then each test's result."""
    if len(rows) and (tests := rows.family_size.iloc[0]) > 1:
        caption += f" \u201cHolm p\u201d is the p-value adjusted for the {tests} tests in this table."
    result = {"Difference [95% interval]": DIFFERENCE, "p": "{p_value:p}", "Holm p": "{p_adjusted:p}"}
    return Table(title, caption.strip(), rows, {**columns, **result, "Verdict": "{verdict}"})


def _escape(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
