"""Small GGUF files for tests."""

import struct


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_bytes(tensors=(), context_length=512, template="{{ messages }}"):
    """`tensors` holds each one's shape, with the outermost dimension first, and its data, in multiples of 32 bytes."""
    settings = [
        _text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + _text("a") + _text("bc"),
        _text("tokenizer.ggml.scores") + struct.pack("<IIQ2f", 9, 6, 2, 0, 1),
        _text("llama.rope.freq_base") + struct.pack("<If", 6, 1e4),
        _text("llama.context_length") + struct.pack("<II", 4, context_length),
        _text("tokenizer.chat_template") + struct.pack("<I", 8) + _text(template),
    ]
    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings)) + b"".join(settings), 0
    for index, (shape, data) in enumerate(tensors):
        header += _text(f"blk.{index}") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), 24, offset)
        offset += len(data)
    return header + bytes(-len(header) % 32) + b"".join(data for _, data in tensors)
