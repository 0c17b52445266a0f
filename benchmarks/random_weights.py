"""A GGUF with the shape and quantisation of Qwen2.5-3B Q4_K_M, and random weights."""

from pathlib import Path

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 36, 2048, 11008, 16, 2, 151936
Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K


def write_random_qwen(target: Path, tokenizer_from: Path) -> None:
    writer, random = gguf.GGUFWriter(target, "qwen2"), np.random.default_rng(0)
    writer.add_block_count(LAYERS)
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    _copy_tokenizer(writer, tokenizer_from)

    def matrix(name: str, rows: int, columns: int, kind: gguf.GGMLQuantizationType = Q4_K) -> None:
        blocks = _blocks(random, rows * columns // 256, kind)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    matrix("token_embd", VOCABULARY, WIDTH)
    matrix("output", VOCABULARY, WIDTH, Q6_K)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    narrow, edge = WIDTH // HEADS * KV_HEADS, LAYERS // 8
    for layer in range(LAYERS):
        # llama.cpp gives more bits to the outer layers, and to every third between them.
        finer = layer < edge or layer >= 7 * LAYERS // 8 or (layer - edge) % 3 == 2
        block, kind = f"blk.{layer}", Q6_K if finer else Q4_K
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"{block}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, rows in (("q", WIDTH), ("k", narrow), ("v", narrow)):
            matrix(f"{block}.attn_{name}", rows, WIDTH, kind if name == "v" else Q4_K)
            writer.add_tensor(f"{block}.attn_{name}.bias", np.zeros(rows, np.float32))
        matrix(f"{block}.attn_output", WIDTH, WIDTH)
        matrix(f"{block}.ffn_gate", HIDDEN, WIDTH)
        matrix(f"{block}.ffn_up", HIDDEN, WIDTH)
        matrix(f"{block}.ffn_down", WIDTH, HIDDEN, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _blocks(random: np.random.Generator, count: int, kind: gguf.GGMLQuantizationType) -> np.ndarray:
    """Random quants, under scales that centre them on 0 with a spread of about 0.02."""
    blocks = random.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    if kind == Q4_K:
        blocks[:, :4] = np.array([0.004, 0.03], np.float16).view(np.uint8)
        blocks[:, 4:16] = [1] * 8 + [0x11] * 4
    else:
        blocks[:, 192:208] = 1
        blocks[:, 208:] = np.array([0.001], np.float16).view(np.uint8)
    return blocks


def _copy_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    for name, field in gguf.GGUFReader(source).fields.items():
        if name.startswith("tokenizer."):
            value = field.contents()
            if name == "tokenizer.ggml.tokens":
                value += [f"Ġword{number}" for number in range(len(value), VOCABULARY)]
            elif name == "tokenizer.ggml.token_type":
                value += [gguf.TokenType.NORMAL.value] * (VOCABULARY - len(value))
            writer.add_key_value(name, value, *field.types)
