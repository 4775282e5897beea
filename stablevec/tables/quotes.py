"""Rewriting the quotes of CSV text to RFC 4180, the only form that Arrow reads correctly.

Spark escapes a quote with a backslash, and many tools leave `"Green" loans` as it is. Arrow would
silently garble both.
"""

import re

import numpy as np

# The ways in which a value that starts with a quote may go on. S stands for the separator.
QUOTED = r"""(?<![^S\r\n]) (?=") (?:
      (?P<escaped> " (?:[^"\\\r\n] | \\[^"])*+ \\" (?:[^"\\] | \\.)*+ " (?![^S\r\n]) )
    | (?P<standard> " (?:[^"]++ | "")*+ " [ ]* (?![^S\r\n]) )
    | (?P<bare> (?!" (?:[^"]++ | "")*+ \Z) " [^"S\r\n]*+ " [^S\r\n]*+ )
    | (?P<unclosed> (?s:.*) )
)"""


def standard_quotes(block: str, separator: str) -> tuple[bytes, str]:
    """Returns the block's complete rows as UTF-8 with standard quotes, and the text left over.

    Text is left over from the row in which a quote stays open. The next block may close it.
    """
    content = block.encode()
    if b'"' not in content or _is_standard(content, separator):
        return content, ""
    unclosed = ""

    def standard(value: re.Match[str]) -> str:
        nonlocal unclosed
        match value.lastgroup:
            case "standard":
                return value[0]
            case "unclosed":
                unclosed = value[0]
                return ""
            case "escaped":
                text = re.sub(r'\\(["\\])', r"\1", value[0][1:-1])
            case _:
                text = value[0]
        return '"' + text.replace('"', '""') + '"'

    mended = re.sub(QUOTED.replace("S", separator), standard, block, flags=re.VERBOSE)
    end = len(mended)
    if unclosed:  # its row starts after the last line end that is in no value
        values = re.sub(
            QUOTED.replace("S", separator), lambda v: " " * len(v[0]), mended, flags=re.VERBOSE
        )
        end = max(values.rfind("\n"), values.rfind("\r")) + 1
    return mended[:end].encode(), mended[end:] + unclosed


def _is_standard(content: bytes, separator: str) -> bool:
    """Whether each quote opens a value, closes one or is doubled, and none follows a backslash."""
    text = np.frombuffer(b"\n" + content + b"\n", np.uint8)
    quotes, borders = np.flatnonzero(text == ord('"')), np.zeros(256, bool)
    borders[[*f'{separator}\r\n"'.encode()]] = True
    opening, closing = quotes[::2], quotes[1::2]
    paired = len(opening) == len(closing) and not (text[closing - 1] == ord("\\")).any()
    return paired and bool(borders[text[opening - 1]].all() and borders[text[closing + 1]].all())
