"""The measured models in llama.cpp's format, made once and kept."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.models import Model

# What a peer may use for each of Floret's weight types.
FILE_TYPES = {"bf16": ["F16", "BF16"], "int8": ["Q8_0"], "int4": ["Q4_0"]}


@dataclass(frozen=True)
class GgufFiles:
    cache: Path
    llama_quantize: Path

    def get(self, model: Model, file_type: str, blocks: int) -> Path:
        """The model's first blocks and its ends, with every matrix in that one type."""
        file = self.cache / f"{model.name}-{blocks}-blocks-{file_type}.gguf"
        if not file.exists():
            draft = file.with_suffix(".unfinished")
            if file_type == "F16":
                write_f16(model, blocks, draft)
            else:
                self._convert(self.get(model, "F16", blocks), file_type, draft)
            draft.rename(file)
        return file

    def _convert(self, source: Path, file_type: str, target: Path) -> None:
        command = [str(self.llama_quantize), "--pure", str(source), str(target), file_type]
        subprocess.run(command, check=True, capture_output=True)


def write_f16(model: Model, blocks: int, file: Path) -> None:
    """Good for timing only: there is no tokenizer, and rotary pairs keep the checkpoint's order."""
    import gguf
    from safetensors import safe_open

    config = model.config
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(blocks)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, blocks)
    with safe_open(model.folder / "model.safetensors", "pt") as checkpoint:
        for key in checkpoint.keys():  # noqa: SIM118 (it is no dictionary)
            if name := names.get_name(key, try_suffixes=[".weight"]):
                tensor = checkpoint.get_tensor(key)
                writer.add_tensor(
                    name, (tensor.half() if tensor.ndim > 1 else tensor.float()).numpy()
                )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
