"""The encoders `transformers` and `timm`, on tiny random models in a local directory."""

import shutil

import numpy as np
import pytest
import torch

import covary

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")
Image = pytest.importorskip("PIL.Image")

WORDS = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps"]
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS, size=1 + index % 6)) for index in range(60)]
WORD_COUNTS = np.array([[text.split().count(word) for word in WORDS] for text in TEXTS], float)
IMAGES = RNG.integers(0, 256, size=(60, 16, 16, 3), dtype=np.uint8)
MEAN_COLORS = IMAGES.mean((1, 2))
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
TRAINING = {"epochs": 2, "batch_size": 20, "holdout": 0}


@pytest.fixture(scope="module")
def text_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=12,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resnet")
    preprocessing = {"input_size": (3, 16, 16), "mean": MEAN, "std": STD}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(
            "test_resnet", pretrained_cfg_overlay=preprocessing, channels=(8, 8, 8, 8)
        )
        model(torch.randn(8, 3, 16, 16))  # gives the batch norms statistics of their own
    timm.models.save_for_hf(model, directory, safe_serialization=True)
    return directory


@pytest.fixture(params=["transformers", "timm"])
def case(request, tmp_path):
    """Return an encoder of a private copy of a model directory, and views for it."""
    is_text = request.param == "transformers"
    source = request.getfixturevalue("text_directory" if is_text else "image_directory")
    encoder = {"name": request.param, "model": str(shutil.copytree(source, tmp_path / "source"))}
    return encoder, [covary.RawView(TEXTS), WORD_COUNTS] if is_text else [IMAGES, MEAN_COLORS]


def fit_closed_form(name, directory, view, **options):
    encoder = {"name": name, "model": str(directory), **options}
    return covary.Model(2, encoders=[encoder, "identity"], device="cpu").fit([view, MEAN_COLORS])


def fit_trained(encoder, views):
    options = {"objective": "infonce", "optimizer": TRAINING, "random_state": 0}
    return covary.Model(3, encoders=[encoder, "linear"], **options).fit(views)


def get_outputs(model, view):
    return model.encode({"view0": view}, head=False)["view0"]


def compute_features(name, directory, view, **options):
    return get_outputs(fit_closed_form(name, directory, view, **options), view)


@torch.no_grad()
def compute_token_states(directory, **options):
    """Run each text alone, so without padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModel.from_pretrained(directory)
    return [model(**tokenizer(text, return_tensors="pt", **options))[0][0] for text in TEXTS]


@torch.no_grad()
def compute_image_features(directory):
    model = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0).eval()
    return model(torch.tensor((IMAGES / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)).numpy()


@pytest.mark.parametrize("pooling", ["mean", "first", "last"])
def test_text_features_are_those_of_transformers(text_directory, pooling):
    states = compute_token_states(text_directory)
    expected = [{"mean": s.mean(0), "first": s[0], "last": s[-1]}[pooling] for s in states]
    view = covary.RawView(TEXTS)
    actual = compute_features("transformers", text_directory, view, pooling=pooling)
    np.testing.assert_allclose(actual, torch.stack(expected), atol=1e-5)


def test_texts_are_truncated(text_directory):
    states = compute_token_states(text_directory, truncation=True, max_length=4)
    actual = compute_features("transformers", text_directory, covary.RawView(TEXTS), max_length=4)
    np.testing.assert_allclose(actual, torch.stack([s.mean(0) for s in states]), atol=1e-5)
    model = fit_closed_form("transformers", text_directory, covary.RawView(TEXTS))
    long, at_limit = get_outputs(model, covary.RawView(["cat " * 50, "cat " * 10]))
    np.testing.assert_allclose(long, at_limit)


def test_token_ids_from_a_collate_function_equal_strings(text_directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_directory)
    view = covary.RawView(TEXTS, lambda texts: tokenizer(texts, padding=True, return_tensors="pt"))
    expected = compute_features("transformers", text_directory, covary.RawView(TEXTS))
    np.testing.assert_allclose(compute_features("transformers", text_directory, view), expected)


@pytest.mark.parametrize(
    "form", ["bytes", "floats", "channels_first", "normalized", "raw_arrays", "paths"]
)
def test_image_features_are_those_of_timm(image_directory, form, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for image, path in zip(IMAGES, paths, strict=True):
        Image.fromarray(image).save(path)
    view = {
        "bytes": IMAGES,
        "floats": IMAGES / 255,
        "channels_first": torch.tensor(IMAGES).permute(0, 3, 1, 2),
        "normalized": (IMAGES / 255 - MEAN) / STD,
        "raw_arrays": covary.RawView(list(IMAGES)),
        "paths": covary.RawView(paths),
    }[form]
    options = {"max_value": None} if form == "normalized" else {}
    actual = compute_features("timm", image_directory, view, **options)
    np.testing.assert_allclose(actual, compute_image_features(image_directory), atol=1e-5)


def test_images_of_other_sizes_and_gray_images_are_converted(image_directory):
    model = fit_closed_form("timm", image_directory, covary.RawView(list(IMAGES)))
    wide = np.pad(IMAGES[0], [(0, 0), (4, 4), (0, 0)])
    gray, large_gray = np.full((16, 16), 90, np.uint8), np.full((40, 32, 3), 90, np.uint8)
    outputs = get_outputs(model, covary.RawView([IMAGES[0], wide, gray, large_gray]))
    np.testing.assert_allclose(outputs[[1, 3]], outputs[[0, 2]], atol=1e-6)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_model_saves_and_loads_without_its_source(case, frozen, tmp_path):
    encoder, views = case
    pretrained = covary.Model(2, encoders=[encoder, "identity"]).fit(views).encoders_["view0"]
    model = fit_trained(encoder | {"frozen": frozen}, views)
    before, after = (m.backbone.state_dict() for m in (pretrained, model.encoders_["view0"]))
    changes = {key: float((after[key].double() - before[key]).abs().max()) for key in before}
    names = [name for name, _ in pretrained.backbone.named_parameters()]
    if frozen:
        assert not any(changes.values())
    else:  # 6 steps at the rate for pretrained weights, 5e-5
        assert 0 < max(changes[name] for name in names) < 1e-3

    model.save(path := tmp_path / "model.safetensors")
    shutil.rmtree(encoder["model"])
    np.testing.assert_array_equal(covary.load(path).transform(views), model.transform(views))


def test_a_frozen_backbone_does_not_run_in_each_epoch(text_directory, monkeypatch):
    row_counts, forward = [], transformers.BertModel.forward

    def record_rows(model, input_ids, **tokens):
        row_counts[-1] += len(input_ids)
        return forward(model, input_ids, **tokens)

    monkeypatch.setattr(transformers.BertModel, "forward", record_rows)
    encoders = [{"name": "transformers", "model": str(text_directory)}, "linear"]
    for epochs in (1, 5):
        row_counts.append(0)
        model = covary.Model(2, encoders=encoders, optimizer=TRAINING | {"epochs": epochs})
        model.fit([covary.RawView(TEXTS), WORD_COUNTS])
    assert len(TEXTS) <= row_counts[0] == row_counts[1] < 2 * len(TEXTS)


def test_a_stored_config_cannot_select_code(text_directory):
    encoder = covary.encoders.Transformers(model=str(text_directory))
    config = encoder.read_config() | {
        "auto_map": {"AutoModel": "custom.Model"},
        "attn_implementation": "not_a_bundled_implementation",
    }
    module = encoder.replace(config=config).build(covary.ViewInfo("text", (0,), 60, 2, False))
    assert type(module.backbone.model) is transformers.BertModel
    assert not getattr(module.backbone.model.config, "auto_map", None)


def test_invalid_input_is_refused(text_directory, image_directory, tmp_path):
    texts = covary.RawView(TEXTS)
    transformers.ViTConfig().save_pretrained(tmp_path / "vit")
    ignore = shutil.ignore_patterns("tokenizer*", "vocab*")
    shutil.copytree(text_directory, tmp_path / "no_tokenizer", ignore=ignore)
    for name, directory, view, options, message in [
        ("transformers", text_directory, WORD_COUNTS, {}, "RawView"),
        ("transformers", text_directory, covary.RawView(list(IMAGES)), {}, "batch of strings"),
        ("transformers", text_directory, texts, {"max_length": 13}, "12 positions"),
        ("transformers", tmp_path / "vit", texts, {}, "not a text model"),
        ("transformers", tmp_path / "no_tokenizer", texts, {}, "no tokenizer.json"),
        ("timm", "no_such_architecture", IMAGES, {}, "cannot read model="),
        ("timm", image_directory, WORD_COUNTS, {}, r"not \(8,\)"),
        ("timm", image_directory, IMAGES / 50 - 2, {}, "max_value"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_closed_form(name, directory, view, **options)
