"""Export of one view's module to ONNX, verified with onnxruntime before it is written."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from covary.estimator.fitted_state import FittedState
from covary.estimator.torch_export import ViewModule, build_view_module
from covary.serialization.atomic import check_writable, write_atomically
from covary.utils.device import fork_seeded_rng
from covary.utils.optional import import_optional

_MAX_FILE_BYTES = 2**31  # protobuf's limit
# The first is traced. The others verify that the batch size is not a constant of the graph.
_BATCH_SIZES = (3, 1, 16)
# Relative to the largest code. The runtimes round float32 differently, and the head amplifies that.
_TOLERANCE = 1e-3
_DYNAMIC_BATCH = ({0: torch.export.Dim.DYNAMIC},)


class _OnnxMismatchError(ValueError):
    """The exported graph runs, but its codes differ from the model's."""


def write_onnx(fitted: FittedState, path: str | PathLike[str], view: str | None) -> None:
    """Export `view` to `path`. `view=None` is the first encoded view.

    Raises:
        ValueError: If the export fails, exceeds 2 GB, or gives other codes than the model.
    """
    check_writable(path)
    module, runtime = build_view_module(fitted, view), _import_runtime()
    error_prefix = f"The view {module.view!r} cannot be exported to ONNX"
    byte_count = sum(tensor.nbytes for tensor in module.state_dict().values())
    if byte_count >= _MAX_FILE_BYTES:
        raise ValueError(
            f"{error_prefix}: its {byte_count / 2**30:.1f} GB of weights exceed the format's "
            "2 GB. Use a smaller encoder or rank, or model.to_module()."
        )
    if module.is_raw:
        raise ValueError(f"{error_prefix}: a raw view has no fixed input. Use model.to_module().")
    nn.Module.train(module, False)  # RNNs too, since the graph is never differentiated
    batches = _make_test_batches(fitted, module)
    try:
        with _suppress_exporter_logs():
            content = _serialize_module(module, batches[0], fitted.schema.columns[module.view])
            _verify_export(runtime, content, module, batches)
    except Exception as error:  # the exporter and the runtime have no common class of errors
        raise ValueError(
            f"{error_prefix}: {_describe_failure(fitted, module.view, error)}"
        ) from error
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


def _import_runtime() -> Any:
    import_optional("onnxscript", "onnx", "ONNX export")  # torch's exporter needs it
    return import_optional("onnxruntime", "onnx", "ONNX export")


def _make_test_batches(fitted: FittedState, module: ViewModule) -> list[Tensor]:
    """Draw batches with the training columns' means and standard deviations, and one NaN."""
    generator, shape = torch.Generator().manual_seed(0), (sum(_BATCH_SIZES), *module.shape)
    noise = torch.randn(shape, generator=generator, dtype=torch.float64)
    rows = module.mean + fitted.network.scalers[module.view].spread.cpu() * noise
    if module.view in fitted.network.index_views:  # every embedding has the indices up to the mean
        rows = (module.mean * torch.rand(shape, generator=generator)).floor()
    rows[-1].view(-1)[0] = torch.nan
    return [batch.clone() for batch in rows.split(list(_BATCH_SIZES))]


def _serialize_module(
    module: ViewModule, example: Tensor, columns: list[str | int] | None
) -> bytes:
    program = torch.onnx.export(
        _fold_constants(_trace_module(module, example)),
        (example,),
        input_names=["rows"],
        output_names=["codes"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting computer
    program.model.metadata_props.update(view=module.view, columns=json.dumps(columns))
    return bytes(program.model_proto.SerializeToString())


def _trace_module(module: nn.Module, example: Tensor) -> fx.GraphModule:
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=_DYNAMIC_BATCH)
    except (
        RuntimeError,
        ValueError,
    ):  # only strict tracing, which is slower, keeps len(rows) symbolic
        program = torch.export.export(
            module, (example,), dynamic_shapes=_DYNAMIC_BATCH, strict=True
        )
    return program.module(check_guards=False)


def _fold_constants(traced: fx.GraphModule) -> fx.GraphModule:
    """Precompute nodes that do not depend on the input, such as a solve that ONNX lacks."""
    constants: dict[fx.Node, Any] = {}
    for node in list(traced.graph.nodes):
        inputs = node.all_input_nodes
        if node.op == "get_attr":
            constants[node] = attrgetter(node.target)(traced)
        elif (
            node.op == "call_function" and inputs and all(source in constants for source in inputs)
        ):
            arguments, options = fx.map_arg((node.args, node.kwargs), constants.__getitem__)
            constants[node] = node.target(*arguments, **options)
    for node, value in constants.items():
        if node.op == "call_function" and isinstance(value, Tensor):
            traced.register_buffer(f"folded_{node.name}", value.contiguous())
            with traced.graph.inserting_before(node):
                node.replace_all_uses_with(traced.graph.get_attr(f"folded_{node.name}"))
        if node.op == "call_function" and not node.users:
            traced.graph.erase_node(node)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _verify_export(runtime: Any, content: bytes, module: ViewModule, batches: list[Tensor]) -> None:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # errors are raised anyway
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    expected = module(torch.cat(batches)).numpy()
    actual = np.concatenate([session.run(None, {"rows": rows.numpy()})[0] for rows in batches])
    tolerance = _TOLERANCE * np.nanmax(np.abs(expected))
    if not np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
        raise _OnnxMismatchError(
            "onnxruntime gives other codes. A row's code must depend on it alone, and a tiny ridge "
            "can amplify float32 rounding. Fix the encoder or the ridge, or use model.to_module()."
        )


def _describe_failure(fitted: FittedState, view: str, error: BaseException) -> str:
    if isinstance(error, _OnnxMismatchError):
        return str(error)
    for option, value in fitted.network.layout.encoders[view]:
        if callable(value) and not isinstance(value, nn.Module):
            return f"its {option} is a Python function. Use a named {option}, or model.to_module()."
    while error.__cause__ is not None:
        error = error.__cause__
    reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return (
        f"{reason}. Write its encoder in torch operations that do not branch on values, or use "
        "model.to_module()."
    )


@contextmanager
def _suppress_exporter_logs() -> Iterator[None]:
    """Silence the exporter's messages about its internals, on which a user cannot act."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(), fork_seeded_rng(0, torch.device("cpu")):
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
