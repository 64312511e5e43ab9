id: advshield_symbol_shield
label: Symbol Shield
category: '[AdvShield]'
flags: [python]

parameters:
- id: max_loss_db
  label: Max Loss (dB)
  dtype: real
  default: '3'
  hide: "${ 'none' if both_limits or (psr_db is None and not disguise) else 'part' }"
- {id: psr_db, label: PSR (dB), dtype: raw, default: None, hide: "${ 'part' if psr_db is None else 'none' }"}
- {id: constellation, label: Constellation, dtype: raw, default: "'QPSK'"}
- id: disguise
  label: Disguise
  dtype: string
  default: ''
  options: ['', QPSK, 4PAM, 8PAM, 8PSK, 16PSK, 16APSK, 16QAM, 32QAM, 64QAM, 256QAM]
  option_labels: [none, QPSK, 4PAM, 8PAM, 8PSK, 16PSK, 16APSK, 16QAM, 32QAM, 64QAM, 256QAM]
  hide: "${ 'none' if disguise else 'part' }"
- {id: both_limits, label: Max Loss Always, dtype: bool, default: 'False', hide: part}
- {id: vlen, label: Vector Length, dtype: int, default: '1', hide: "${ 'part' if vlen == 1 else 'none' }"}
- {id: samp_rate, label: Symbol Rate (Hz), dtype: real, default: '0', hide: "${ 'none' if samp_rate else 'part' }"}
- {id: enabled, label: Enabled, dtype: bool, default: 'True'}
- {id: profile, label: Profile, dtype: file_open, default: '', hide: "${ 'none' if profile else 'part' }"}
- {id: length_tag_key, label: Length Tag Key, dtype: string, default: packet_len, hide: part}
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
- {id: sps, label: Samples/Symbol, dtype: real, default: '0', category: Receiver, hide: "${ 'none' if sps else 'part' }"}
- {id: rolloff, label: Roll-off, dtype: real, default: '0', category: Receiver, hide: "${ 'none' if rolloff else 'part' }"}
- {id: network, label: Network, dtype: file_open, default: feedforward, category: Advanced, hide: part}
- {id: flush_ms, label: Flush After (ms), dtype: real, default: '100', category: Advanced, hide: part}
- {id: state_tag_key, label: State Tag Key, dtype: string, default: '', category: Advanced, hide: part}
- {id: seed, label: Seed, dtype: int, default: '0', category: Advanced, hide: part}
- {id: display, label: Qt Display, dtype: bool, default: 'True', category: Display, hide: part}
- {id: display_title, label: Title, dtype: string, default: '"Symbol Shield"', category: Display, hide: "${ 'part' if display else 'all' }"}
- {id: gui_hint, label: GUI Hint, dtype: gui_hint, category: Display, hide: "${ 'part' if display else 'all' }"}

inputs:
- {domain: stream, dtype: complex, vlen: '${ vlen }'}
- {domain: message, id: command, optional: true}
outputs:
- {domain: stream, dtype: complex, vlen: '${ vlen }'}
- {domain: message, id: status, optional: true}

asserts:
- ${ 1 <= vlen <= 65536 }
- ${ samp_rate >= 0 and flush_ms >= 0 }
- ${ loop_bw == 0 or 1e-5 <= loop_bw <= 0.5 }
- ${ code_rate == 0 or 0.1 <= code_rate <= 1 }
- ${ 0.1 <= max_loss_db <= 20 }
- ${ psr_db is None or -80 <= psr_db <= 0 }
- ${ sps == 0 or 2 <= sps <= 128 }
- ${ rolloff == 0 or 0.05 <= rolloff <= 1 }

templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.symbol_shield(
        ${constellation}, ${vlen}, samp_rate=(${samp_rate}) or None, enabled=${enabled}, psr_db=${psr_db},
        max_loss_db=(${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not (${disguise})) else None,
        disguise=(${disguise}) or None, profile=${profile} or None,
        detector=${detector} or None, loop_bw=(${loop_bw}) or None, code_rate=(${code_rate}) or None,
        sps=(${sps}) or None, rolloff=(${rolloff}) or None, network=${network}, seed=${seed} or None,
        flush_ms=${flush_ms}, length_tag_key=${length_tag_key}, state_tag_key=${state_tag_key})
    if (${display}) and hasattr(self, "top_layout"):  # only a QT GUI flowgraph has that layout
        self._${id}_win = self.${id}.create_display(${display_title})
        ${ (gui_hint() % ("self._%s_win" % id)).replace("\n", "\n    ") }
  callbacks:
  - "apply_variables({'enabled': ${enabled}})"
  - |-
    apply_variables({'psr_db': ${psr_db}, 'disguise': (${disguise}) or None, 'max_loss_db': (${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not (${disguise})) else None})

documentation: |-
  The Shield at one sample per symbol. Put it after the constellation mapper, and ahead of the pulse filter, the framer or the OFDM carrier allocator. Nothing is estimated, so it protects from the first symbol.

  Input: symbols. Values that are no point of the constellation, such as pilots and zeros, pass unchanged and are counted. The command port takes a dictionary or pair with enabled, max_loss_db, psr_db or disguise.

  Output: the same symbols plus their offsets, with the tags at the same offsets. The peaks grow, so leave headroom. The status port gives enabled, method, waveform, loss_db, psr_db, passed_count (the values that passed unchanged), undetected_fraction (their recent share), residual_accuracy (the model's accuracy on the output, or nil), backlog (items) and, with a Symbol Rate, margin.

  Parameters:
  Max Loss (dB): the budget, 0.1 to 20. It is the maximum SNR penalty of the unmodified receiver, at equal transmitted power.
  PSR (dB): the offsets' power over the symbols', which replaces Max Loss as the budget. None is unset.
  Constellation: the ID of a Constellation Object, a list of points, or a name in quotes. A name has unit mean power; points keep their scale.
  Disguise: a higher-order constellation into which the symbols are converted exactly. It costs about 6 dB for 4 times the points, and needs a narrow carrier loop.
  Max Loss Always: Max Loss also applies with a PSR and with a disguise.
  Symbol Rate (Hz): if set, the buffers hold about 40 ms, so that a changed setting soon reaches the radio. 0 gives the largest buffers, which are the fastest.
  Profile: a preset's name or a JSON file that describes the waveform that follows. Give it for OFDM, which has its own offsets and receiver model.
  Length Tag Key: the tag that gives a packet's length in items. A packet's last symbols then leave at once.
  Detector: any enforces Max Loss for the most sensitive of the common receivers. coherent, or noncoherent for a differential detector, allows larger offsets.
  Loop Bandwidth: the receiver's widest carrier or timing loop, in radians per symbol. 0 is GNU Radio's customary 0.0628.
  Code Rate: the rate of the link's soft-decision code, such as 1/2. 0 is uncoded.
  Samples/Symbol, Roll-off: of the pulse filter that follows. At 0 they are 8, which is safe for any receiver, and 0.35.
  Network: the feed-forward network, from `advshield train OUT --from feedforward`.
  Flush After (ms): held symbols leave when the input has stalled for this long.
  State Tag Key: if set, a tag of this name marks where the block is enabled and disabled.
  Seed: for repeatable runs. At 0, all random inputs come from the system's entropy; keep 0 when transmitting.
  Qt Display: in a QT GUI flowgraph, show the method, the waveform, the SNR loss, the residual accuracy and the undetected airtime. GUI Hint positions the panel, as for the QT GUI blocks. Other flowgraphs ignore both.

file_format: 1
