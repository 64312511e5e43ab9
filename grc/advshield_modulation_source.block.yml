id: advshield_modulation_source
label: Modulation Source
category: '[AdvShield]'
flags: [python]

parameters:
- id: modulation
  label: Modulation
  dtype: string
  default: QPSK
  options: [BPSK, QPSK, 8PSK, 16PSK, 32PSK, 64PSK, 4QAM, 8QAM, 16QAM, 32QAM, 64QAM, 128QAM, 256QAM,
    2FSK, 4FSK, 8FSK, 16FSK, 4PAM, 8PAM, 16PAM, AM-DSB, AM-DSB-SC, AM-USB, AM-LSB, FM, PM, OFDM, GMSK,
    GFSK, OOK, 16APSK, 32APSK, PI/4-DQPSK, OQPSK]
- {id: sps, label: Samples/Symbol, dtype: real, default: '2'}
- id: pulse
  label: Pulse
  dtype: enum
  default: rc
  options: [rc, rrc, rect]
  option_labels: [Raised Cosine, Root Raised Cosine, Rectangle]
- {id: rolloff, label: Roll-off, dtype: real, default: '0.35', hide: "${ 'all' if pulse == 'rect' else 'none' }"}
- {id: amplitude, label: Amplitude (RMS), dtype: real, default: '0.2'}
- {id: dwell, label: Dwell (samples), dtype: int, default: '16384', hide: "${ 'none' if ',' in modulation else 'part' }"}
- {id: seed, label: Seed, dtype: int, default: '0', hide: part}

outputs:
- {domain: stream, dtype: complex}

asserts:
- ${ 2 <= sps <= 64 }
- ${ 0.05 <= rolloff <= 1 }
- ${ amplitude > 0 and dwell > 0 }

templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.modulation_source(
        ${modulation}, sps=${sps}, pulse='${pulse}', rolloff=${rolloff}, amplitude=${amplitude},
        dwell=${dwell}, seed=${seed})
  callbacks:
  - set_modulation(${modulation})

documentation: |-
  Random data in any of 33 modulations. It does not throttle.

  Output: complex samples, with a modulation tag at each modulation change.

  Parameters:
  Modulation: one name, or a comma-separated list that is cycled through with Dwell samples each.
  Samples/Symbol: 2 to 64, in steps of 0.25.
  Amplitude (RMS): 0.2 keeps nearly every peak within a radio's ±1.0.

file_format: 1
