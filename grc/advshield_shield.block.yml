id: advshield_shield
label: Shield
category: '[AdvShield]'
flags: [python]

parameters:
- id: max_loss_db
  label: Max Loss (dB)
  dtype: real
  default: '3'
  hide: "${ 'none' if both_limits or (psr_db is None and not disguise and method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else 'part' }"
- id: psr_db
  label: "${ 'PSR (dB)' if psr_db is not None or (method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise') and not transparent) else 'PSR (dB, None is -20)' }"
  dtype: raw
  default: None
  hide: "${ 'part' if psr_db is None and method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise') and not transparent else 'none' }"
- id: disguise
  label: Disguise
  dtype: string
  default: ''
  options: ['', QPSK, 4PAM, 8PAM, 8PSK, 16PSK, 16APSK, 16QAM, 32QAM, 64QAM, 256QAM]
  option_labels: [none, QPSK, 4PAM, 8PAM, 8PSK, 16PSK, 16APSK, 16QAM, 32QAM, 64QAM, 256QAM]
  hide: "${ 'none' if disguise else 'part' }"
- {id: both_limits, label: Max Loss Always, dtype: bool, default: 'False', hide: part}
- {id: samp_rate, label: Sample Rate (Hz), dtype: real, default: samp_rate}
- {id: enabled, label: Enabled, dtype: bool, default: 'True'}
- id: method
  label: Method
  dtype: string
  default: auto
  options: [auto, dc-pgd-link, feedforward, noise, dc-pgd, dc-pgd-aligned, fgsm, pgd, cw, mpa]
  option_labels: [auto, dc-pgd-link, feedforward, noise (a control), dc-pgd (do not radiate),
    dc-pgd-aligned (do not radiate), fgsm (do not radiate), pgd (do not radiate), cw (do not radiate),
    mpa (do not radiate)]
- {id: bandwidth, label: Bandwidth (Hz), dtype: real, default: '0', hide: "${ 'none' if bandwidth else 'part' }"}
- {id: offset, label: Offset (Hz), dtype: real, default: '0', hide: "${ 'part' if bandwidth else 'all' }"}
- id: preset
  label: Preset
  dtype: enum
  default: None
  options: [None, "'802.11a'", "'lte'", "'nr'", "'dvb-s2'", "'dvb-t'", "'ble'", "'802.15.4'", "'dmr'", "'p25'", "'tetra'"]
  option_labels: [none, 802.11a, LTE, 5G NR, DVB-S2, DVB-T, Bluetooth LE, '802.15.4', DMR, P25, TETRA]
  hide: "${ 'part' if preset == 'None' else 'none' }"
- {id: profile, label: Profile, dtype: file_open, default: '', hide: "${ 'none' if profile else 'part' }"}
- {id: modulation, label: Modulation, dtype: string, default: '', hide: "${ 'none' if modulation else 'part' }"}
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
- {id: sps, label: Samples/Symbol, dtype: real, default: '0', category: Receiver, hide: "${ 'none' if sps else 'part' }"}
- {id: rolloff, label: Roll-off, dtype: real, default: '0.35', category: Receiver, hide: "${ 'part' if sps else 'all' }"}
- {id: transparent, label: Transparent, dtype: bool, default: 'False', category: Receiver, hide: "${ 'none' if transparent else 'part' }"}
- {id: max_evm_db, label: Max EVM (dB), dtype: raw, default: None, category: Receiver, hide: "${ 'part' if max_evm_db is None else 'none' }"}
- {id: model, label: Model, dtype: file_open, default: resnet18, hide: "${ 'part' if model == 'resnet18' else 'none' }"}
- {id: network, label: Network, dtype: file_open, default: feedforward, category: Advanced, hide: "${ 'part' if method in ('auto', 'dc-pgd-link', 'feedforward') else 'all' }"}
- {id: cam_weight, label: Grad-CAM Weight, dtype: real, default: '0', category: Advanced, hide: "${ 'part' if method in ('auto', 'dc-pgd-link') else 'all' }"}
- {id: device, label: Device, dtype: string, default: auto, options: [auto, cpu, cuda], category: Advanced, hide: part}
- {id: steps, label: Steps, dtype: int, default: '0', category: Advanced, hide: part}
- {id: step_size, label: Step Size, dtype: real, default: '0', category: Advanced, hide: part}
- id: cam
  label: Activation Map
  dtype: string
  default: gradcam
  options: [gradcam, gradcam++, layercam, xgradcam, hirescam, eigengradcam]
  category: Advanced
  hide: "${ 'part' if method == 'dc-pgd' or cam_weight else 'all' }"
- {id: mask_threshold, label: Mask Threshold, dtype: real, default: '0.6', category: Advanced, hide: "${ 'part' if method == 'dc-pgd' else 'all' }"}
- {id: min_mask_share, label: Least Mask Share, dtype: real, default: '0', category: Advanced, hide: "${ 'part' if method == 'dc-pgd' else 'all' }"}
- {id: flush_ms, label: Flush After (ms), dtype: real, default: '100', category: Advanced, hide: part}
- {id: length_tag_key, label: Length Tag Key, dtype: string, default: '', hide: "${ 'none' if length_tag_key else 'part' }"}
- {id: state_tag_key, label: State Tag Key, dtype: string, default: '', category: Advanced, hide: part}
- {id: seed, label: Seed, dtype: int, default: '0', category: Advanced, hide: part}
- {id: display, label: Qt Display, dtype: bool, default: 'True', category: Display, hide: part}
- {id: display_title, label: Title, dtype: string, default: '"Shield"', category: Display, hide: "${ 'part' if display else 'all' }"}
- {id: gui_hint, label: GUI Hint, dtype: gui_hint, category: Display, hide: "${ 'part' if display else 'all' }"}

inputs:
- {domain: stream, dtype: complex}
- {domain: message, id: command, optional: true}
outputs:
- {domain: stream, dtype: complex}
- {domain: message, id: status, optional: true}

asserts:
- ${ samp_rate > 0 }
- ${ loop_bw == 0 or 1e-5 <= loop_bw <= 0.5 }
- ${ code_rate == 0 or 0.1 <= code_rate <= 1 }
- ${ 0.1 <= max_loss_db <= 20 }
- ${ psr_db is None or -80 <= psr_db <= 0 }
- ${ 0 <= bandwidth <= samp_rate }
- ${ not bandwidth or abs(offset) <= samp_rate / 2 }
- ${ sps == 0 or 2 <= sps <= 128 }
- ${ sps > 0 or not transparent }
- ${ max_evm_db is None or -80 <= max_evm_db <= 0 }
- ${ 0 <= cam_weight <= 1 }
- ${ steps >= 0 and flush_ms >= 0 }

# A flowgraph that sets a PSR keeps it as its only budget, and so do the paper's methods.
templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.shield(
        samp_rate=${samp_rate}, enabled=${enabled}, method=${method}, psr_db=${psr_db},
        max_loss_db=(${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not ${disguise} and (${method}).lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else None,
        bandwidth=${bandwidth}, offset=${offset} if ${bandwidth} else 0, modulation=${modulation},
        disguise=${disguise} or None, profile=${profile} or ${preset},
        detector=${detector} or None, loop_bw=(${loop_bw}) or None, code_rate=(${code_rate}) or None, amplifier=${amplifier} or None,
        sps=${sps}, rolloff=(${rolloff}) if (${sps}) else None, transparent=${transparent}, max_evm_db=${max_evm_db},
        model=${model}, network=${network}, cam_weight=${cam_weight}, device=${device},
        step_size=${step_size} or None, cam=${cam}, mask_threshold=${mask_threshold},
        min_mask_share=${min_mask_share}, steps=${steps} or None, flush_ms=${flush_ms}, seed=${seed} or None,
        length_tag_key=${length_tag_key}, state_tag_key=${state_tag_key})
    if (${display}) and hasattr(self, "top_layout"):  # only a QT GUI flowgraph has that layout
        self._${id}_win = self.${id}.create_display(${display_title})
        ${ (gui_hint() % ("self._%s_win" % id)).replace("\n", "\n    ") }
  callbacks:
  - "apply_variables({'enabled': ${enabled}})"
  - |-
    apply_variables({'method': ${method}, 'psr_db': ${psr_db}, 'disguise': (${disguise}) or None, 'max_loss_db': (${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not ${disguise} and (${method}).lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else None})
  - "apply_variables({'bandwidth': ${bandwidth}, 'offset': ${offset} if ${bandwidth} else 0})"

documentation: |-
  Adds a perturbation that hides the modulation from classifiers, at a bounded cost in link margin. The waveform is detected from the samples, so it need not be specified. Put it last before the radio, after any scaling.

  Input: complex samples, within ±1.0 for a radio. The tags tx_sob, tx_eob and modulation are interpreted. The command port takes a dictionary or pair with enabled, max_loss_db, psr_db, method, disguise, bandwidth or offset.

  Output: the same samples plus the perturbation, with the tags at the same offsets. The status port gives enabled, method, waveform (as text), loss_db (nil if there is no receiver model), psr_db, refused (the fraction replaced by zeros), undetected_fraction, residual_accuracy (the model's accuracy on the output, or nil), bandwidth (Hz), offset (Hz), backlog (samples), margin (throughput divided by the sample rate) and lead_time (s).

  Parameters:
  Max Loss (dB): the budget, 0.1 to 20. It is the maximum SNR penalty of the unmodified receiver, at equal transmitted power. An undetected waveform gets only a weak perturbation, and is probably not hidden.
  PSR (dB): a fixed perturbation-to-signal power ratio, which replaces Max Loss as the budget. None is unset. The paper's methods and Transparent then use -20.
  Disguise: a higher-order constellation into which the signal is converted exactly, which also defeats an eavesdropper who retrains. It costs about 6 dB for 4 times the points, and needs a narrow carrier loop. A signal that cannot be disguised is not transmitted.
  Max Loss Always: Max Loss also applies with a PSR, with a disguise, and for the paper's methods.
  Enabled: off passes the signal unprotected.
  Method: auto is feedforward, refined by as many of dc-pgd-link's steps as real time allows. noise is an experimental control, and does not hide the modulation. Those marked "do not radiate" are the paper's, for study only: they emit out-of-band power.
  Bandwidth (Hz): two-sided, around Offset. 0 estimates both from the signal.
  Preset: the profile of a radio standard, with its usual detector. Its first packet is protected, however short. A Profile file overrides it.
  Profile: an optional JSON file that specifies the waveform, from `advshield advise --save-profile`. It prevents a payload from being detected as another modulation.
  Detector: any enforces Max Loss for the most sensitive of the common receivers. coherent, or noncoherent for a differential detector or a discriminator, enforces it for that detector only, which allows a stronger perturbation.
  Loop Bandwidth: the receiver's widest carrier or timing loop, in radians per symbol. 0 is GNU Radio's customary 0.0628.
  Code Rate: the rate of the link's soft-decision code, such as 1/2; Max Loss is then measured at the decoding threshold. 0 is uncoded.
  Amplifier: any keeps the envelope of FSK constant, so a saturated amplifier stays in its channel. linear lets it vary.
  Modulation: optional, such as 16QAM. It bounds the perturbation independently of the payload. A mismatch with the detected modulation is logged.
  Samples/Symbol, Roll-off: optional hints, for a root-raised-cosine signal. 0 detects them.
  Transparent: perturb only what the receiver's matched filter removes. It needs Samples/Symbol, and uses a PSR as its budget.
  Max EVM (dB): the largest error vector magnitude at the receiver. With a PSR, None uses the detected waveform's tolerance. 0 disables the limit.
  Network: the feed-forward network, from `advshield train OUT --from feedforward`.
  Grad-CAM Weight: 0 to 1, how strongly dc-pgd-link concentrates the perturbation where the Grad-CAM map is high.
  Model: a shipped model's name, a file from `advshield train`, or an .onnx file with its .json beside it.
  Steps, Step Size: the number of gradient steps, and the step length relative to the budget. 0 uses the method's default.
  Activation Map, Mask Threshold: dc-pgd perturbs only where that map reaches the threshold.
  Least Mask Share: dc-pgd perturbs at least this fraction of a frame. 0 is the paper's rule, and 0.75 is about as strong as pgd.
  Seed: for repeatable runs. At 0, all random inputs come from the system's entropy; keep 0 when transmitting.
  Length Tag Key: the tag that gives a burst's length in samples, if there is one.
  State Tag Key: if set, a tag of this name marks where the Shield is enabled and disabled. The AMC Sink reads "shield".
  Flush After (ms): a partial frame is flushed when the input has stalled for this long.
  Qt Display: in a QT GUI flowgraph, show the method, the waveform, the SNR loss, the residual accuracy and the undetected airtime. GUI Hint positions the panel, as for the QT GUI blocks. Other flowgraphs ignore both.

file_format: 1
