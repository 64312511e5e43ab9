id: advshield_intercept_filter
label: Intercept Filter
category: '[AdvShield]'
flags: [python]

parameters:
- id: kind
  label: Kind
  dtype: enum
  default: fft
  options: [fft, cheby1, cheby2, butter]
  option_labels: [FFT Brick Wall, Chebyshev I, Chebyshev II, Butterworth]
- {id: samp_rate, label: Sample Rate (Hz), dtype: real, default: samp_rate}
- {id: bandwidth, label: Bandwidth (Hz), dtype: real, default: 0.675 * samp_rate}
- {id: order, label: Order, dtype: int, default: '8', hide: "${ 'all' if kind == 'fft' else 'none' }"}
- {id: fft_len, label: FFT Length, dtype: int, default: '1024', hide: "${ 'part' if kind == 'fft' else 'all' }"}

inputs:
- {domain: stream, dtype: complex}
outputs:
- {domain: stream, dtype: complex}

asserts:
- ${ 0 < bandwidth <= samp_rate }
- ${ kind == 'fft' or bandwidth < samp_rate }
- ${ 1 <= order <= 32 }
- ${ 2 <= fft_len <= 4096 }

templates:
  imports: from gnuradio import advshield
  make: advshield.intercept_filter('${kind}', ${samp_rate}, ${bandwidth}, order=${order}, fft_len=${fft_len})

documentation: |-
  An eavesdropper's low-pass filter, which removes out-of-band power.

  Input: complex samples. NaN and infinite samples are treated as zero.

  Output: one complex sample per input sample, with the tags at the same offsets.

  Parameters:
  Kind: a brick-wall filter on the FFT of each block, or a causal IIR filter.
  Bandwidth (Hz): two-sided, so 135e3 passes ±67.5 kHz. Chebyshev I has 0.5 dB of ripple up to the band edge. The other IIR kinds are 3 dB down at the edge, and Chebyshev II has 60 dB of stopband attenuation.

file_format: 1
