"""Adds minxla wherever JAX asks for a platform by name. No other module uses JAX's private names.

Each feature looks up its own, so a release of JAX that lacks one loses only that feature.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from importlib import import_module
from typing import Any

import jax
import numpy as np

from . import callbacks, dlpack, library, partitioner

PLATFORM = "minxla"

# With no JAX_PLATFORMS, the back end with the highest priority is JAX's default.
# Its CPU back end has 0, and its CUDA plugin 500.
ABOVE_CPU = 400
BELOW_CPU = -100

_log = logging.getLogger(__package__)


def _private(module: str) -> Any:
    return import_module(f"jax._src.{module}")


def register() -> None:
    _register_platform()
    partitioner.start()
    features: dict[str, Callable[[], None]] = {
        "donation": _allow_donation,
        "the persistent cache": _allow_persistent_cache,
        "callbacks": _lower_callbacks,
        "calls of exports for cuda": _accept_cuda_exports,
        "cuDNN's form of attention": _answer_cudnn_attention,
        "its message about Pallas": _explain_pallas,
        "DLPack's export": _export_dlpack,
        "DLPack's import": _import_dlpack,
    }
    for module, name, platform in _BORROWED_RULES:
        features[name] = partial(_borrow_rule, module, name, platform)
    for name in ["eigh", "svd"]:
        features[name] = partial(_borrow_with_one_algorithm, name)
    for name in _ON_HOST:
        features[name] = partial(_run_on_host, name)
    for feature, add in features.items():
        try:
            add()
        except (ImportError, AttributeError, KeyError, TypeError) as error:
            message = "minxla goes without %s, since JAX %s has changed a private name: %r"
            _log.warning(message, feature, jax.__version__, error)


def _register_platform() -> None:
    xla_bridge = _private("xla_bridge")
    chosen = jax.config.jax_platforms
    # JAX puts the arguments of a callback on its CPU back end, so that must be there too.
    if chosen and PLATFORM in chosen.split(",") and "cpu" not in chosen.split(","):
        jax.config.update("jax_platforms", f"{chosen},cpu")
    # JAX_PLATFORMS overrides priorities, and may leave minxla out, so the GPU is not touched then.
    has_gpu = not chosen and library.has_usable_gpu()
    # The platform is then there only for a program that names it, and others should not notice it.
    is_on_standby = not chosen and not has_gpu

    def create_client() -> object:
        if is_on_standby and jax.distributed.is_initialized():
            # A client would wait for its peers, on hosts that may not have the wheel.
            raise RuntimeError("in a multi-process job with no GPU, JAX_PLATFORMS must name minxla")
        options: dict[str, Any] = {"quiet": True} if is_on_standby else {}
        # This is where `jax.distributed` leaves its `local_device_ids`.
        visible = jax.config.values.get("jax_cuda_visible_devices", "all")
        if visible != "all":
            options["visible_devices"] = [int(number) for number in visible.split(",")]
        try:
            return xla_bridge.make_pjrt_c_api_client(PLATFORM, options)
        except Exception as error:
            # A missing GPU is no error, so a setting is at fault, and JAX would not say so.
            if not chosen:
                _log.warning("JAX goes on without minxla: %s", error)
            raise

    xla_bridge.register_plugin(
        PLATFORM,
        library_path=str(library.PATH),
        factory=create_client,
        priority=ABOVE_CPU if has_gpu else BELOW_CPU,
    )
    registration = xla_bridge._backend_factories[PLATFORM]
    # Otherwise a failure here stops every back end. It still does if JAX_PLATFORMS names minxla.
    registration.fail_quietly = True
    registration.experimental = not is_on_standby


def _allow_donation() -> None:
    _private("interpreters.mlir")._platforms_with_donation.append(PLATFORM)


def _allow_persistent_cache() -> None:
    """JAX keeps executables on disk only for the platforms of a list that this function consults."""
    cache = _private("compilation_cache")
    is_used = cache.is_cache_used

    class AsGpu:
        platform = "gpu"

        def __init__(self, backend: Any) -> None:
            self.backend = backend

        def __getattr__(self, name: str) -> Any:
            return getattr(self.backend, name)

    def is_used_with_minxla(backend: Any) -> bool:
        return bool(is_used(AsGpu(backend) if backend.platform == PLATFORM else backend))

    cache.is_cache_used = is_used_with_minxla


# Primitives whose default rule is missing or poor, each with a platform whose rule the plugin reads.
_BORROWED_RULES = [
    ("debugging", "debug_callback", "cpu"),
    ("debugging", "debug_print", "cpu"),
    ("checkify", "check", "cpu"),
    ("lax.linalg", "lu", "tpu"),
    ("lax.linalg", "tridiagonal", "cuda"),
    ("lax.linalg", "tridiagonal_solve", "cpu"),
    ("lax.parallel", "pbroadcast", "cuda"),
]


def _borrow_rule(module: str, name: str, platform: str) -> None:
    primitive = getattr(_private(module), f"{name}_p")
    rules = _private("interpreters.mlir")._platform_specific_lowerings
    rules[PLATFORM][primitive] = rules[platform][primitive]


def _borrow_with_one_algorithm(name: str) -> None:
    """The plugin has one algorithm, whichever a program asks for, and CUDA's rule refuses some."""
    mlir = _private("interpreters.mlir")
    primitive = getattr(_private("lax.linalg"), f"{name}_p")
    lower = mlir._platform_specific_lowerings["cuda"][primitive].rule

    def rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        if "algorithm" in parameters:
            parameters["algorithm"] = None
        return lower(ctx, *operands, **parameters)

    mlir.register_lowering(primitive, rule, platform=PLATFORM)


# What JAX's own GPU back end sends to the host, or lacks.
_ON_HOST = ["eig", "schur", "hessenberg", "geqp3"]


def _run_on_host(name: str) -> None:
    """Lowers a primitive as a callback that has JAX's CPU back end do it, with LAPACK."""
    primitive = getattr(_private("lax.linalg"), f"{name}_p")
    eval_context = _private("core").eval_context

    def rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        def on_host(*arrays: Any) -> Any:
            # The types have been settled, perhaps under settings that this thread does not have.
            with jax.enable_x64(True), eval_context():
                arrays = jax.device_put(arrays, jax.local_devices(backend="cpu")[0])
                return primitive.bind(*arrays, **parameters)

        return _emit_callback(ctx, on_host, operands, ctx.avals_in, ctx.avals_out, False)

    _private("interpreters.mlir").register_lowering(primitive, rule, platform=PLATFORM)


def _emit_callback(
    ctx: Any,
    function: Callable[..., Any],
    operands: Sequence[Any],
    parameters: Sequence[Any],
    results: Sequence[Any],
    has_side_effect: bool,
    sharding: Any = None,
) -> Any:
    mlir = _private("interpreters.mlir")
    # A random key crosses as its data.
    physical = _private("core").physical_aval
    parameters, results = ([physical(aval) for aval in it] for it in (parameters, results))
    # Outside `shard_map` it runs on one device. Shardy heeds that only if it has a result.
    runs_once = getattr(ctx.module_context.axis_context, "num_devices", 1) > 1
    if runs_once and not results:

        def with_result(*arguments: Any) -> Any:
            function(*arguments)
            return [np.int32(0)]

        result = jax.core.ShapedArray((), np.int32)
        _emit_callback(ctx, with_result, operands, parameters, [result], has_side_effect, sharding)
        return []

    callback = callbacks.Callback(function, parameters, results)
    ctx.module_context.add_host_callback(callback)
    types = [
        mlir.ir.RankedTensorType.get(it.shape, mlir.dtype_to_ir_type(it.dtype)) for it in results
    ]
    call = mlir.custom_call(
        "minxla.callback",
        result_types=types,
        operands=operands,
        backend_config=str(callback.number),
        has_side_effect=has_side_effect,
    )
    if runs_once and sharding is not None:
        mlir.set_sharding(ctx.module_context, call, sharding)
    elif runs_once:
        on_first = ", ".join(["<mesh<[], device_ids=[0]>, []>"] * len(results))
        attribute = mlir.ir.Attribute.parse(f"#sdy.sharding_per_value<[{on_first}]>")
        call.attributes["sdy.sharding"] = attribute
    return list(call.results)


def _lower_callbacks() -> None:
    module = _private("callback")
    emit = module.emit_python_callback

    @wraps(emit)
    def emit_with_minxla(
        ctx: Any, function: Any, token: Any, *operands: Any, **options: Any
    ) -> Any:
        if tuple(ctx.module_context.platforms) != (PLATFORM,):
            return emit(ctx, function, token, *operands, **options)
        # The plugin keeps all effects in order, so a token has nothing to add.
        has_side_effect = options["has_side_effect"] or token is not None
        values, parameters, types = operands
        sharding = options.get("sharding")
        results = _emit_callback(
            ctx, function, values, parameters, types, has_side_effect, sharding
        )
        return results, token, None

    module.emit_python_callback = emit_with_minxla
    callbacks.start()


def _accept_cuda_exports() -> None:
    """The plugin reads the custom calls that JAX lowers to for CUDA."""
    export = _private("export._export")
    mlir = _private("interpreters.mlir")
    lower = export._call_exported_lowering

    def rule(ctx: Any, *operands: Any, exported: Any) -> Any:
        platforms = exported.platforms
        if PLATFORM not in platforms and "cuda" in platforms:
            renamed = tuple(PLATFORM if it == "cuda" else it for it in platforms)
            exported = replace(exported, platforms=renamed)
        return lower(ctx, *operands, exported=exported)

    mlir.register_lowering(export.call_exported_p, rule, platform=PLATFORM)


def _answer_cudnn_attention() -> None:
    """The plugin finds attention in its plain form, and offers that to cuDNN itself."""
    functions = _private("nn.functions")
    with_cudnn = functions.cudnn_dot_product_attention
    causal_types = (functions.MaskType.CAUSAL, functions.MaskType.PADDING_CAUSAL)

    def attention(*arguments: Any, **options: Any) -> Any:
        if jax.default_backend() != PLATFORM:
            return with_cudnn(*arguments, **options)
        *arrays, query_lengths, key_lengths = arguments
        window = options["sliding_window_length"]
        has_residual = options["return_residual"]
        results = jax.nn.dot_product_attention(
            *arrays,
            scale=options["scale"],
            is_causal=options["mask_type"] in causal_types,
            query_seq_lengths=query_lengths,
            key_value_seq_lengths=key_lengths,
            local_window_size=None if window is None else (window - 1, 0),
            implementation="xla",
            return_residual=has_residual,
        )
        # cuDNN has the heads before the queries in its residual.
        return (results[0], results[1].transpose(0, 2, 1)) if has_residual else results

    functions.cudnn_dot_product_attention = attention


def _explain_pallas() -> None:
    """Pallas is slow to import, so its primitive is known by the name that it lowers under."""
    mlir = _private("interpreters.mlir")
    lower = mlir.lower_per_platform

    def lower_unless_pallas(ctx: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
        # The primitive's own rule asks again, with no default.
        if name == "pallas_call" and PLATFORM in ctx.module_context.platforms and not arguments[1]:
            raise NotImplementedError(
                "minxla lacks Pallas kernels. With `interpret=True` they run as ordinary operations"
            )
        return lower(ctx, name, *arguments, **options)

    mlir.lower_per_platform = lower_unless_pallas


def _export_dlpack() -> None:
    array_type = _private("array").ArrayImpl
    export, device_of = array_type.__dlpack__, array_type.__dlpack_device__

    def is_ours(array: Any) -> bool:
        return all(device.platform == PLATFORM for device in array.devices())

    @wraps(export)
    def export_with_minxla(array: Any, **options: Any) -> Any:
        if not is_ours(array):
            return export(array, **options)
        return dlpack.export(array, options.get("dl_device"), options.get("copy"))

    @wraps(device_of)
    def device_with_minxla(array: Any) -> Any:
        if not is_ours(array):
            return device_of(array)
        return dlpack.device_of(*array.devices()) or (dlpack.CPU, 0)

    array_type.__dlpack__, array_type.__dlpack_device__ = export_with_minxla, device_with_minxla


def _import_dlpack() -> None:
    module: Any = import_module("jax.dlpack")
    from_dlpack = module.from_dlpack
    to_buffer = _private("lib")._jax.dlpack_managed_tensor_to_buffer

    @wraps(from_dlpack)
    def from_dlpack_with_minxla(source: Any, device: Any = None, copy: bool | None = None) -> Any:
        (target, *_) = jax.local_devices() if device is None else [device]
        if isinstance(target, jax.sharding.Sharding):
            (target, *_) = target.device_set
        is_ours = getattr(target, "platform", None) == PLATFORM
        if not is_ours or not hasattr(source, "__dlpack_device__"):
            return from_dlpack(source, device, copy)
        if isinstance(source, jax.Array) and source.devices() == {target}:
            return jax.device_put(source, device or target, may_alias=not copy)
        if tuple(source.__dlpack_device__()) != dlpack.device_of(target):
            return from_dlpack(source, device, copy)
        # With no stream, the producer orders its work before CUDA's default one, as the plugin asks.
        capsule = source.__dlpack__(stream=None)
        address = dlpack.address_in(capsule)
        shared = to_buffer(capsule, target, None)
        if copy is False and shared.size and shared.unsafe_buffer_pointer() != address:
            raise ValueError("Specified input which requires a copy, since it is not aligned")
        shared = jax.numpy.asarray(shared, jax.dtypes.canonicalize_dtype(shared.dtype))
        return jax.device_put(shared, device or target, may_alias=not copy)

    module.from_dlpack = from_dlpack_with_minxla
