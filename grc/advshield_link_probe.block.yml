id: advshield_link_probe
label: Link Probe
category: '[AdvShield]'
flags: [python]

parameters:
- {id: samp_rate, label: Sample Rate (Hz), dtype: real, default: samp_rate, hide: part}
- {id: bandwidth, label: Bandwidth (Hz), dtype: real, default: '0', hide: "${ 'none' if bandwidth else 'part' }"}
- {id: offset, label: Offset (Hz), dtype: real, default: '0', hide: "${ 'part' if bandwidth else 'all' }"}
- {id: sps, label: Samples/Symbol, dtype: real, default: '0', hide: "${ 'none' if sps else 'part' }"}
- {id: rolloff, label: Roll-off, dtype: real, default: '0.35', hide: "${ 'none' if sps else 'all' }"}
- {id: interval, label: Interval (samples), dtype: int, default: '16384', hide: part}
- {id: profile, label: Profile, dtype: file_open, default: '', category: Receiver, hide: "${ 'none' if profile else 'part' }"}
- id: detector
  label: Detector
  dtype: string
  default: ''
  options: ['', coherent, noncoherent]
  option_labels: [any, coherent, noncoherent]
  category: Receiver
  hide: "${ 'none' if detector else 'part' }"
- {id: loop_bw, label: Loop Bandwidth, dtype: real, default: '0', category: Receiver, hide: "${ 'none' if loop_bw else 'part' }"}
- {id: code_rate, label: Code Rate, dtype: real, default: '0', category: Receiver, hide: "${ 'none' if code_rate else 'part' }"}
- id: amplifier
  label: Amplifier
  dtype: string
  default: ''
  options: ['', linear]
  option_labels: [any, linear]
  category: Receiver
  hide: "${ 'none' if amplifier else 'part' }"

inputs:
- {label: clean, domain: stream, dtype: complex}
- {label: shielded, domain: stream, dtype: complex}
outputs:
- {domain: message, id: costs, optional: true}

asserts:
- ${ 0 <= bandwidth <= samp_rate }
- ${ sps == 0 or 2 <= sps <= 128 }
- ${ 1024 <= interval <= 131072 }

templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.link_probe(
        ${samp_rate}, bandwidth=${bandwidth}, offset=${offset} if ${bandwidth} else 0, sps=${sps},
        rolloff=${rolloff}, interval=${interval}, profile=${profile} or None,
        detector=${detector} or None, loop_bw=(${loop_bw}) or None, code_rate=(${code_rate}) or None, amplifier=${amplifier} or None)

documentation: |-
  Measures the Shield's cost to the link. The waveform is detected from the clean signal, so it need not be specified.

  Input: the Shield's input (clean) and its output (shielded).

  Output: one dictionary for each interval that contains a signal, with loss_db (the link margin lost; nil if there is no receiver model), psr_db, nb_psr_db (the PSR in band), evm_db, peak_growth_db, out_of_band_dbc (beyond 1.1 times the band) and offset.

  Parameters:
  Bandwidth (Hz): two-sided, around Offset. 0 estimates both from the clean signal.
  Samples/Symbol, Roll-off: optional hints, for a root-raised-cosine signal. 0 detects them. If the matched filter is unknown, evm_db is its upper bound, nb_psr_db.
  Profile: a preset's name, such as lte, or a JSON file.
  Detector, Loop Bandwidth, Code Rate, Amplifier: the receiver for which loss_db is computed. Give the Shield's values.

file_format: 1
