"""The chunks of a PNG file, for what neither Pillow nor OpenCV does with them."""

import struct
import zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_END = 33


def without_text(contents: bytes) -> bytes:
    """Pillow refuses a file whose text, such as an editor's history, passes a megabyte."""
    kept, start = [SIGNATURE], len(SIGNATURE)
    while start + 8 <= len(contents):
        length, kind = struct.unpack_from(">I4s", contents, start)
        if kind not in (b"iTXt", b"zTXt", b"tEXt"):
            kept.append(contents[start : start + length + 12])
        start += length + 12
    return b"".join(kept)


def with_chunks(contents: bytes, chunks: dict[bytes, bytes]) -> bytes:
    added = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return b"".join([contents[:HEADER_END], *added, contents[HEADER_END:]])
