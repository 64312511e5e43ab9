"""The array API: `protect`, `protect_symbols`, `advise` and `measure`."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from .errors import InputError
from .evaluation.costs import Costs, measure_costs
from .files.recording import Recording
from .protection.advice import list_contradictions, list_shortfalls, list_warnings
from .protection.engine import Engine
from .protection.monitor import Monitor
from .protection.settings import Settings
from .protection.symbols.engine import SymbolEngine, list_symbol_shortfalls
from .signals import Samples

if TYPE_CHECKING:
    from .evaluation.link.advice import Advice


def _validate_samples(samples: npt.ArrayLike) -> Samples:
    """Return `samples` as complex64. Raise `InputError` unless they are finite, 1-D or 2-D I/Q."""
    array = np.asarray(samples)
    if array.dtype.kind != "c" or array.ndim not in (1, 2):
        raise InputError(
            f"samples must be complex, of shape (samples,) or (frames, samples), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if not (finite_mask := np.isfinite(array := array.astype(np.complex64, copy=False))).all():
        raise InputError(f"sample {finite_mask.argmin()} is NaN or infinite; repair it")
    return array


def protect(samples: npt.ArrayLike, **settings: Any) -> Samples:
    """Return `samples` plus their adversarial perturbation.

    `samples` is a `(samples,)` stream, or `(frames, samples)` with independent rows. The keyword
    arguments are those of `Settings`. A warning is issued if the signal receives less protection
    than they request, is still recognised by the model, or contradicts them.
    """
    engine = Engine(Settings.from_keywords(settings))
    monitor = Monitor(engine)
    shielded, budget = engine.shield(_validate_samples(samples)), engine.budget
    monitor.run_final_checks()
    shortfalls = list_shortfalls(budget, engine.meter.totals, engine.is_stated)
    messages = [*list_warnings(engine, monitor, shortfalls).values()]
    if engine.meter.totals.signal:
        messages += list_contradictions(budget, engine.main_waveform, engine.modulation)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return shielded


def protect_symbols(
    symbols: npt.ArrayLike, constellation: Any, vlen: int = 1, **settings: Any
) -> Samples:
    """Return `symbols`, at one sample per symbol, plus their offsets.

    `constellation` is a name, a list of points or a GNU Radio constellation object. Values that are
    no point of it pass unchanged, with a warning if nearly all do. `symbols` is a `(symbols,)`
    stream, or `(packets, symbols)` with independent rows; with a larger `vlen` it is one stream of
    such vectors. The keyword arguments are those of `Settings` that docs/symbols.md lists. A
    warning is issued if the model still recognises the modulated symbols.
    """
    engine = SymbolEngine(constellation, Settings.from_keywords(settings), vlen)
    array = np.asarray(symbols)
    array = _validate_samples(array.astype(np.complex64) if array.dtype.kind in "if" else array)
    is_flat = array.ndim == 1 and engine.vlen > 1 and not array.size % engine.vlen
    monitor = Monitor(engine)
    shielded = engine.shield(array.reshape(-1, engine.vlen) if is_flat else array)
    monitor.run_final_checks()
    shortfalls = list_symbol_shortfalls(engine.budget, engine.meter.totals)
    for message in list_warnings(engine, monitor, shortfalls).values():
        warnings.warn(message, stacklevel=2)
    return shielded.reshape(array.shape)


def advise(
    samples: npt.ArrayLike, receiver: Callable[[Samples], float] | None = None, **settings: Any
) -> "Advice":
    """Return which classifiers the `Settings` hide this signal from, and the cost to its link.

    `receiver` maps `samples` with added noise to an error rate. If it is given, the SNR loss is
    measured with it.
    """
    from .evaluation.link.advice import compute_advice  # slow to import

    recording = Recording.from_array(_validate_samples(samples))
    return compute_advice(recording, Settings.from_keywords(settings), receiver=receiver)


def measure(clean: npt.ArrayLike, shielded: npt.ArrayLike, **settings: Any) -> Costs:
    """Return the `Costs` of the perturbation `shielded - clean`.

    Of the `Settings` keywords, those of the band, the waveform and the receiver are used.
    """
    clean_samples, shielded_samples, link_settings = (
        _validate_samples(clean),
        _validate_samples(shielded),
        Settings.from_keywords(settings),
    )
    if clean_samples.shape != shielded_samples.shape or clean_samples.size < 256:
        raise InputError(
            "clean and shielded must have the same shape and at least 256 samples, "
            f"not {clean_samples.shape} and {shielded_samples.shape}"
        )
    return measure_costs(clean_samples, shielded_samples, link_settings)
