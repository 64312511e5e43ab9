id: advshield_fading_channel
label: Fading Channel
category: '[AdvShield]'
flags: [python]

parameters:
- id: kind
  label: Kind
  dtype: string
  default: awgn
  options: [awgn, static, rayleigh, rician, nakagami]
  option_labels: [AWGN, Static Multipath, Rayleigh, Rician (k = 3), Nakagami (m = 2)]
- {id: snr_db, label: SNR (dB), dtype: real, default: '18'}
- {id: samp_rate, label: Sample Rate (Hz), dtype: real, default: samp_rate, hide: part}
- {id: doppler_hz, label: Doppler (Hz), dtype: real, default: '10', hide: "${ 'all' if kind in ('awgn', 'static') else 'none' }"}
- {id: signal_power, label: Signal Power, dtype: real, default: '0', hide: part}
- {id: seed, label: Seed, dtype: int, default: '0', hide: part}

inputs:
- {domain: stream, dtype: complex}
outputs:
- {domain: stream, dtype: complex}

asserts:
- ${ 0 <= doppler_hz <= samp_rate / 2 }
- ${ signal_power >= 0 }

templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.fading_channel(
        ${kind}, ${snr_db}, samp_rate=${samp_rate}, doppler_hz=${doppler_hz},
        signal_power=${signal_power}, seed=${seed})

documentation: |-
  A channel of unit mean gain, with white noise.

  Input: complex samples.

  Output: one complex sample per input sample, with the tags at the same offsets.

  Parameters:
  SNR (dB): averaged over the fading, relative to the noise power in the whole sampled band.
  Doppler (Hz): the maximum Doppler shift, which sets the fading rate.
  Signal Power: the reference power for the SNR. 0 uses the running mean power of the non-silent input.

file_format: 1
