"""The encoding of a small side file, such as one of seeds or weights, for which no option asks."""

import codecs

from stablevec.filesystem import Location
from stablevec.tables.files import blamed_on, open_bytes


def encoding_of(path: Location) -> str:
    """UTF-8 if it fits. Otherwise what Windows writes: UTF-16 with its mark, or cp1252."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with blamed_on(path), open_bytes(path) as file:
        if (block := file.read(2)) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        try:
            while block:
                decoder.decode(block)
                block = file.read(1 << 20)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"
