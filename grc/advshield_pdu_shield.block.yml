id: advshield_pdu_shield
label: PDU Shield
category: '[AdvShield]'
flags: [python]

parameters:
- id: max_loss_db
  label: Max Loss (dB)
  dtype: real
  default: '3'
  hide: "${ 'none' if both_limits or (psr_db is None and not disguise and method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else 'part' }"
- id: psr_db
  label: "${ 'PSR (dB)' if psr_db is not None or (method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else 'PSR (dB, None is -20)' }"
  dtype: raw
  default: None
  hide: "${ 'part' if psr_db is None and method.lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise') else 'none' }"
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
- id: preset
  label: Preset
  dtype: enum
  default: None
  options: [None, "'802.11a'", "'lte'", "'nr'", "'dvb-s2'", "'dvb-t'", "'ble'", "'802.15.4'", "'dmr'", "'p25'", "'tetra'"]
  option_labels: [none, 802.11a, LTE, 5G NR, DVB-S2, DVB-T, Bluetooth LE, '802.15.4', DMR, P25, TETRA]
  hide: "${ 'part' if preset == 'None' else 'none' }"
- {id: profile, label: Profile, dtype: file_open, default: '', hide: "${ 'none' if profile else 'part' }"}
- {id: modulation, label: Modulation, dtype: string, default: '', hide: "${ 'none' if modulation else 'part' }"}
- {id: more, label: Other Settings, dtype: raw, default: dict(), hide: part}
- {id: display, label: Qt Display, dtype: bool, default: 'True', category: Display, hide: part}
- {id: display_title, label: Title, dtype: string, default: '"PDU Shield"', category: Display, hide: "${ 'part' if display else 'all' }"}
- {id: gui_hint, label: GUI Hint, dtype: gui_hint, category: Display, hide: "${ 'part' if display else 'all' }"}

inputs:
- {domain: message, id: pdus}
- {domain: message, id: command, optional: true}
outputs:
- {domain: message, id: pdus}
- {domain: message, id: status, optional: true}

asserts:
- ${ loop_bw == 0 or 1e-5 <= loop_bw <= 0.5 }
- ${ code_rate == 0 or 0.1 <= code_rate <= 1 }
- ${ samp_rate > 0 }
- ${ 0.1 <= max_loss_db <= 20 }
- ${ psr_db is None or -80 <= psr_db <= 0 }
- ${ 0 <= bandwidth <= samp_rate }
- ${ not bandwidth or abs(offset) <= samp_rate / 2 }

# A flowgraph that sets a PSR keeps it as its only budget. Saved ones may have their band or
# their disguise in Other Settings.
templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.pdu_shield(
        ${samp_rate}, enabled=${enabled}, method=${method}, psr_db=${psr_db},
        max_loss_db=(${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not ${disguise} and (${method}).lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else None,
        modulation=${modulation},
        **dict(disguise=${disguise} or None, profile=${profile} or ${preset},
            detector=${detector} or None, loop_bw=(${loop_bw}) or None, code_rate=(${code_rate}) or None, amplifier=${amplifier} or None,
            bandwidth=${bandwidth}, offset=${offset} if ${bandwidth} else 0) | dict(${more}))
    if (${display}) and hasattr(self, "top_layout"):  # only a QT GUI flowgraph has that layout
        self._${id}_win = self.${id}.create_display(${display_title})
        ${ (gui_hint() % ("self._%s_win" % id)).replace("\n", "\n    ") }
  callbacks:
  - "apply_variables({'enabled': ${enabled}})"
  - |-
    apply_variables({'method': ${method}, 'psr_db': ${psr_db}, ${ "" if str(disguise) == "''" else "'disguise': (%s) or None, " % disguise }'max_loss_db': (${max_loss_db}) if (${both_limits}) or ((${psr_db}) == None and not ${disguise} and (${method}).lower() in ('auto', 'dc-pgd-link', 'feedforward', 'noise')) else None})
  - "apply_variables({'bandwidth': ${bandwidth}, 'offset': ${offset} if ${bandwidth} else 0})"

documentation: |-
  The Shield for PDUs. Each PDU is one burst. The waveform is detected from the samples and retained across PDUs, so it need not be specified.

  Input: PDUs of complex samples, up to 2^24 each. A modulation entry in the metadata is an optional hint. The command port takes a dictionary or pair with enabled, max_loss_db, psr_db, method, disguise, bandwidth or offset.

  Output: the shielded PDUs with their metadata. A PDU that cannot be shielded is dropped, and an error is logged. The status port gives enabled, method, waveform, loss_db, psr_db, refused (the fraction that could not be disguised), undetected_fraction, residual_accuracy (the model's accuracy on the output, or nil), bandwidth (Hz), offset (Hz) and margin (throughput divided by the sample rate).

  Parameters:
  Max Loss (dB): the budget, 0.1 to 20. It is the maximum SNR penalty of the unmodified receiver, at equal transmitted power.
  PSR (dB): a fixed perturbation-to-signal power ratio, which replaces Max Loss as the budget. None is unset. The paper's methods then use -20.
  Disguise: a higher-order constellation into which the signal is converted exactly, which also defeats an eavesdropper who retrains. It costs about 6 dB for 4 times the points, and needs a narrow carrier loop. A signal that cannot be disguised is not transmitted.
  Max Loss Always: Max Loss also applies with a PSR, with a disguise, and for the paper's methods.
  Enabled: off passes the PDUs unprotected.
  Method: auto is feedforward, refined by as many of dc-pgd-link's steps as real time allows. noise is an experimental control, and does not hide the modulation. Those marked "do not radiate" are the paper's, for study only: they emit out-of-band power.
  Bandwidth (Hz): two-sided, around Offset. 0 estimates both from the signal.
  Detector: any enforces Max Loss for the most sensitive of the common receivers. coherent, or noncoherent for a differential detector or a discriminator, enforces it for that detector only, which allows a stronger perturbation.
  Loop Bandwidth: the receiver's widest carrier or timing loop, in radians per symbol. 0 is GNU Radio's customary 0.0628.
  Code Rate: the rate of the link's soft-decision code, such as 1/2; Max Loss is then measured at the decoding threshold. 0 is uncoded.
  Amplifier: any keeps the envelope of FSK constant, so a saturated amplifier stays in its channel. linear lets it vary.
  Preset: the profile of a radio standard, with its usual detector. Its first packet is protected, however short. A Profile file overrides it.
  Profile: an optional JSON file that specifies the waveform, from `advshield advise --save-profile`. It prevents a payload from being detected as another modulation.
  Modulation: optional, such as 16QAM. It bounds the perturbation independently of the payload.
  Other Settings: further keywords of the Shield, such as dict(sps=4, seed=1).
  Qt Display: in a QT GUI flowgraph, show the method, the waveform, the SNR loss, the residual accuracy and the undetected airtime. GUI Hint positions the panel, as for the QT GUI blocks. Other flowgraphs ignore both.

file_format: 1
