"""Decompressing only the start of an LZ4 frame. The library decompresses at least a block, which is a whole image."""

# From the LZ4 frame and block formats.
_FIRST_BLOCK_OFFSET = 11  # magic number, frame descriptor and block size
_FLAGS_OFFSET = 4
_CONTENT_SIZE_FLAG, _CONTENT_SIZE_BYTES = 0x08, 8
_UNCOMPRESSED_FLAG = 0x80  # in the last byte of the block size
_MAX_NIBBLE = 0x0F  # a length that continues in the following bytes
_MIN_MATCH_LENGTH = 4


def decompress_lz4_prefix(frame: bytes, byte_count: int) -> bytes:
    """Return at least the first `byte_count` bytes of the content. `frame` may be truncated."""
    offset = _FIRST_BLOCK_OFFSET
    if frame[_FLAGS_OFFSET] & _CONTENT_SIZE_FLAG:
        offset += _CONTENT_SIZE_BYTES
    if frame[offset - 1] & _UNCOMPRESSED_FLAG:
        return frame[offset:]

    output = bytearray()
    while len(output) < byte_count:
        token = frame[offset]
        literal_length, offset = _read_length(frame, offset + 1, token >> 4)
        output += frame[offset : offset + literal_length]
        offset += literal_length
        if len(output) < byte_count:
            distance = int.from_bytes(frame[offset : offset + 2], "little")
            match_length, offset = _read_length(frame, offset + 2, token & _MAX_NIBBLE)
            match_length = min(match_length + _MIN_MATCH_LENGTH, byte_count)
            start = len(output) - distance
            repeat_count = match_length // max(distance, 1) + 1  # a match may overlap its own output
            output += (output[start : start + match_length] * repeat_count)[:match_length]
    return bytes(output)


def _read_length(frame: bytes, offset: int, nibble: int) -> tuple[int, int]:
    """Return the length that starts with `nibble` and continues at `offset`, and the offset after it."""
    length = nibble
    continues = nibble == _MAX_NIBBLE
    while continues:
        length += frame[offset]
        continues = frame[offset] == 0xFF
        offset += 1
    return length, offset
