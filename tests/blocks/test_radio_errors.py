"""`translate_radio_errors`, with a stub in place of the SoapySDR blocks."""

import sys
from types import SimpleNamespace

import pytest
from gnuradio.advshield import InputError
from gnuradio.advshield.blocks.radio_errors import translate_radio_errors


class StubRadio:
    def __init__(self, device):
        self.device = device

    def set_gain_mode(self, channel, is_automatic):
        raise ValueError("no AGC\non this channel!")


@pytest.fixture
def soapy(monkeypatch):
    module = SimpleNamespace(source=StubRadio, sink=StubRadio)
    monkeypatch.setitem(sys.modules, "gnuradio.soapy", module)
    return module


def test_uncaught_setter_error_names_setting(soapy):
    with (
        pytest.raises(InputError, match=r"gain mode \(no AGC on this channel\)"),
        translate_radio_errors(),
    ):
        soapy.source("driver=stub").set_gain_mode(0, True)
    assert soapy.source is soapy.sink is StubRadio


def test_caught_setter_error_keeps_type(soapy):
    with translate_radio_errors(), pytest.raises(ValueError, match="no AGC") as caught:
        soapy.sink("driver=stub").set_gain_mode(0, True)
    assert caught.type is ValueError


def test_unrelated_error_propagates_unchanged(soapy):
    with pytest.raises(KeyError), translate_radio_errors():
        {}[soapy.source("driver=stub").device]
