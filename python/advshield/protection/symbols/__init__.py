"""The Shield at one sample per symbol, ahead of the pulse filter or the OFDM modulator."""
