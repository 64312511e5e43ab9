"""One-sentence errors for a radio that fails to open, rejects a setting or is mistuned."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ..errors import InputError
from .hardware import radio_host

_RATE_TOLERANCE = 1e-5  # relative; the clock offset that a timing loop must track anyway
_TUNING_TOLERANCE = 0.01  # of the sample rate
_DRIVER_ERRORS = (RuntimeError, ValueError, LookupError)  # pybind11's types for C++ exceptions
_INPUT_ERROR_ATTRIBUTE = "advshield_input_error"

_ErrorFactory = Callable[..., InputError]


def _format_driver_error(error: Exception) -> str:
    """Return the multi-line message of a UHD or SoapySDR error as one line."""
    return " ".join(str(error).split()).rstrip(".!")


def create_usrp_error(error: Exception) -> InputError:
    """Return an `InputError` with the cause and fix of UHD's failure to open a USRP."""
    driver_message = _format_driver_error(error)
    problem = radio_host.check_usb_permissions()
    if not problem and re.search(
        r"images? (path|dir)|for image|images_downloader", driver_message, re.I
    ):
        problem = radio_host.check_usrp_images()
    if problem:
        return InputError(f"cannot open a USRP: {problem}")
    # UHD only logs that a B200's firmware is missing, and then reports that it found no device.
    image_problem = radio_host.check_usrp_images() if "No devices found" in driver_message else None
    fix = f", and for a B200 or B210 {image_problem.fix}" if image_problem else ""
    return InputError(
        f"cannot open a USRP ({driver_message}); check its cable, power and --device-args{fix}"
    )


def create_soapy_error(error: Exception, driver: str) -> InputError:
    """Return an `InputError` with the cause and fix of SoapySDR's failure to open a radio."""
    if problem := radio_host.check_soapy_driver(driver) or radio_host.check_usb_permissions():
        return InputError(f"cannot open a radio: {problem}")
    return InputError(
        f"cannot open the {driver} radio ({_format_driver_error(error)}); "
        "check its cable, --driver and --device-args"
    )


def _create_usrp_open_error(error: Exception, *_: Any, **__: Any) -> InputError:
    return create_usrp_error(error)


def _create_soapy_open_error(error: Exception, device: str = "", *_: Any, **__: Any) -> InputError:
    return create_soapy_error(error, device.removeprefix("driver="))


def _create_setter_error(method_name: str, error: Exception, /, *_: Any, **__: Any) -> InputError:
    setting = method_name.removeprefix("set_").replace("_", " ")
    return InputError(
        f"the radio rejects this {setting} ({_format_driver_error(error)}); choose another"
    )


# Module name: its radio block classes, and the factory for a constructor's error.
_RADIO_CLASSES: dict[str, tuple[tuple[str, ...], _ErrorFactory]] = {
    "gnuradio.uhd": (("usrp_source", "usrp_sink"), _create_usrp_open_error),
    "gnuradio.soapy": (("source", "sink"), _create_soapy_open_error),
}


def _wrap_method(method: Callable[..., Any], create_error: _ErrorFactory) -> Callable[..., Any]:
    """Wrap `method` to attach `create_error(error, *args, **kwargs)` to a driver's exception.

    The exception keeps its type, because a flowgraph's own code may catch it.
    """

    def run_method(radio: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(radio, *args, **kwargs)
        except _DRIVER_ERRORS as error:
            setattr(error, _INPUT_ERROR_ATTRIBUTE, create_error(error, *args, **kwargs))
            raise

    return run_method


def _wrap_radio_class(radio_class: Any, create_open_error: _ErrorFactory) -> type:
    """Return a subclass of `radio_class` with a wrapped constructor and wrapped setters."""
    methods = {
        name: _wrap_method(getattr(radio_class, name), partial(_create_setter_error, name))
        for name in dir(radio_class)
        if name.startswith("set_")
    }
    methods["__init__"] = _wrap_method(radio_class.__init__, create_open_error)
    return type(radio_class)(radio_class.__name__, (radio_class,), methods)


@contextmanager
def translate_radio_errors() -> Iterator[None]:
    """Raise `InputError` for an uncaught error from a radio block's constructor or setter.

    Only the radio modules that are already imported on entry are covered.
    """
    with ExitStack() as stack:
        for module_name, (class_names, create_open_error) in _RADIO_CLASSES.items():
            if module := sys.modules.get(module_name):
                for name in class_names:
                    radio_class = getattr(module, name)
                    stack.callback(setattr, module, name, radio_class)
                    setattr(module, name, _wrap_radio_class(radio_class, create_open_error))
        try:
            yield
        except _DRIVER_ERRORS as error:
            if input_error := getattr(error, _INPUT_ERROR_ATTRIBUTE, None):
                raise input_error from error
            raise


def tuning_fault(radio: Any, frequency: float, samp_rate: float) -> str | None:
    """Return an error message if `radio` is not at `frequency` and `samp_rate`, or else `None`.

    UHD and SoapySDR blocks silently select the nearest supported value.
    """
    if hasattr(radio, "get_samp_rate"):
        actual_rate, actual_frequency = radio.get_samp_rate(), radio.get_center_freq(0)
    else:
        actual_rate, actual_frequency = radio.get_sample_rate(0), radio.get_frequency(0)
    if abs(actual_rate - samp_rate) > _RATE_TOLERANCE * samp_rate:
        return (
            f"this radio does not support {samp_rate:.9g} S/s; "
            f"give a supported --samp-rate, such as {actual_rate:.9g}"
        )
    if abs(actual_frequency - frequency) > _TUNING_TOLERANCE * samp_rate:
        return (
            f"this radio cannot tune to {frequency:.9g} Hz, "
            f"only to {actual_frequency:.9g}; check --freq"
        )
    return None
