"""Text models from Hugging Face transformers."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Rows, ViewInfo, import_optional
from covary_plugins.encoders.pretrained import Pretrained

# Configuration keys that make transformers download code, or redirect the keys that do.
_CODE_KEYS = {"auto_map", "attribute_map", "quantization_config", "sub_configs"}


class Transformers(Pretrained):
    """A pretrained text model from Hugging Face transformers. It needs the extra `pretrained`.

    The view is a `RawView` of strings, or of dicts with `input_ids` and `attention_mask`. The
    tokens' last hidden states are pooled into one vector. A saved model contains the weights and
    the tokenizer. Models that need `trust_remote_code` are refused.

    Args:
        model: A name on the Hugging Face Hub, or a directory written by `save_pretrained`.
        frozen: Keep the pretrained weights fixed. `False` fine-tunes them.
        width: The outputs of a new linear projection, or `None` for the pooled vector itself.
            `"auto"` is `n_components` if the optimizer trains, and otherwise `None`.
        config: The architecture. `fit` reads it from `model`, and a model file stores it.
        pooling: The `"mean"` over tokens, the `"first"` token (BERT's CLS) or the `"last"` one.
        max_length: The number of tokens at which a string is truncated. `None` is the model's
            limit.
    """

    pooling: Literal["mean", "first", "last"] = "mean"
    max_length: PositiveInt | None = None

    def read_config(self) -> dict[str, Any]:
        """Read the model's `config.json`."""
        config = _import_transformers().AutoConfig.from_pretrained(
            self.model, trust_remote_code=False
        )
        return dict(json.loads(config.to_json_string(use_diff=False)))

    def build_backbone(self, config: dict[str, Any], view: ViewInfo) -> nn.Module:
        """Build the architecture from classes that transformers itself contains."""
        if not view.is_raw:
            raise ValueError(
                f"The encoder transformers reads text, and the view {view.name!r} is an array of "
                "numbers. Pass covary.RawView(strings), or use the encoder 'mlp'."
            )
        transformers = _import_transformers()
        options = {
            key: value
            for key, value in config.items()
            if not (key in _CODE_KEYS or key.startswith("_") or key.endswith("_implementation"))
        }
        model_config = transformers.AutoConfig.for_model(**options)
        if model_config.sub_configs or not hasattr(model_config, "vocab_size"):
            raise ValueError(
                f"model={self.model!r} is of type {model_config.model_type!r}, which is not a text "
                "model. For images use the encoder 'timm'; otherwise pass your own nn.Module."
            )
        model = transformers.AutoModel.from_config(
            model_config, trust_remote_code=False, dtype=torch.float32
        )
        return _TextBackbone(_get_text_encoder(model), self.pooling)

    def initialize(self, module: Any, view: ViewInfo, rows: Rows) -> None:
        """Load the pretrained weights and the tokenizer."""
        transformers, backbone = _import_transformers(), module.backbone
        model = transformers.AutoModel.from_pretrained(self.model, trust_remote_code=False)
        backbone.model.load_state_dict(_get_text_encoder(model).state_dict())
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model, trust_remote_code=False)
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError(
                f"model={self.model!r} has no tokenizer.json. Save a fast tokenizer beside it."
            )
        position_count = getattr(model.config, "max_position_embeddings", 0)
        limit = min(tokenizer.model_max_length, position_count if position_count > 0 else 2**31)
        if self.max_length and self.max_length > position_count > 0:
            raise ValueError(
                f"max_length={self.max_length} exceeds the {position_count} positions of "
                f"model={self.model!r}. Use {limit} or fewer."
            )
        backend = tokenizer.backend_tokenizer
        backend.enable_truncation(self.max_length or limit)
        backend.enable_padding(pad_id=tokenizer.pad_token_id or 0)
        serialized = torch.frombuffer(bytearray(backend.to_str(), "utf-8"), dtype=torch.uint8)
        backbone.tokenizer_json = serialized.to(backbone.tokenizer_json.device)


class _TextBackbone(nn.Module):
    """Tokenizes a batch, runs the model and pools. The tokenizer is a buffer, so it is saved."""

    tokenizer_json: Tensor

    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        self.model, self.pooling = model, pooling
        self.register_buffer("tokenizer_json", torch.empty(0, dtype=torch.uint8))
        with torch.no_grad():  # the width is not always `config.hidden_size`
            token_ids = torch.ones(1, 8, dtype=torch.long)
            self.out_features = model.eval()(input_ids=token_ids).last_hidden_state.shape[-1]

    @cached_property
    def tokenizer(self) -> Any:
        tokenizers = import_optional("tokenizers", "pretrained", "The encoder transformers")
        return tokenizers.Tokenizer.from_buffer(self.tokenizer_json.cpu().numpy().tobytes())

    def forward(self, batch: Any) -> Tensor:
        tokens = self._tokenize_batch(batch)
        mask = tokens["attention_mask"].bool()
        if not mask.any(1).all():
            raise ValueError("A text has no tokens. Leave the rows with empty strings out.")
        states = self.model(**tokens).last_hidden_state  # rows × tokens × width
        if self.pooling == "mean":
            return states.where(mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
        # argmax gives the first maximum, so this holds for padding on either side.
        indices = (mask.long() if self.pooling == "first" else mask.cumsum(1)).argmax(1)
        return states.take_along_dim(indices[:, None, None], dim=1)[:, 0]

    def _tokenize_batch(self, batch: Any) -> Mapping[str, Tensor]:
        names = ("input_ids", "attention_mask")
        if isinstance(batch, Mapping) and all(isinstance(batch.get(n), Tensor) for n in names):
            return batch
        if not isinstance(batch, list | tuple) or not all(isinstance(t, str) for t in batch):
            raise ValueError(
                "The encoder transformers takes a batch of strings, or a dict with the padded "
                f"tensors input_ids and attention_mask, not this {type(batch).__name__}."
            )
        encodings = self.tokenizer.encode_batch_fast(list(batch))
        columns = [each.ids for each in encodings], [each.attention_mask for each in encodings]
        values = torch.tensor(columns, dtype=torch.long, device=self.tokenizer_json.device)
        return dict(zip(names, values, strict=True))


def _get_text_encoder(model: Any) -> Any:
    return model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model


def _import_transformers() -> Any:
    return import_optional("transformers", "pretrained", "The encoder transformers")
