id: advshield_amc_sink
label: AMC Sink
category: '[AdvShield]'
flags: [python]

parameters:
- {id: model, label: Model, dtype: file_open, default: resnet18}
- {id: modulation, label: True Modulation, dtype: string, default: '', hide: "${ 'none' if modulation else 'part' }"}
- {id: tune, label: Tune to the Signal, dtype: bool, default: 'False', category: Live, hide: part}
- {id: remove_dc, label: Remove DC, dtype: bool, default: 'False', category: Live, hide: part}
- {id: squelch_db, label: Squelch (dBFS), dtype: real, default: '-200', category: Live, hide: part}
- {id: min_confidence, label: Min Confidence, dtype: real, default: '0', category: Live, hide: part}
- {id: average, label: Average (frames), dtype: int, default: '1', category: Live, hide: part}
- {id: log, label: Log File, dtype: file_save, default: '', category: Live, hide: "${ 'none' if log else 'part' }"}
- {id: samp_rate, label: Sample Rate (Hz), dtype: real, default: samp_rate, category: Live, hide: part}
- {id: keep_up, label: Skip to Keep Up, dtype: bool, default: 'False', category: Live, hide: part}
- {id: device, label: Device, dtype: string, default: auto, options: [auto, cpu, cuda], hide: part}
- {id: display, label: Qt Display, dtype: bool, default: 'True', category: Display, hide: part}
- {id: display_title, label: Title, dtype: string, default: '"AMC Sink"', category: Display, hide: "${ 'part' if display else 'all' }"}
- {id: gui_hint, label: GUI Hint, dtype: gui_hint, category: Display, hide: "${ 'part' if display else 'all' }"}

inputs:
- {domain: stream, dtype: complex}
outputs:
- {domain: message, id: labels, optional: true}

asserts:
- ${ 0 <= min_confidence <= 1 }
- ${ 1 <= average <= 4096 }
- ${ samp_rate > 0 }

templates:
  imports: from gnuradio import advshield
  make: |-
    advshield.amc_sink(
        model=${model}, device=${device}, modulation=${modulation}, keep_up=${keep_up}, tune=${tune},
        remove_dc=${remove_dc}, squelch_db=${squelch_db}, min_confidence=${min_confidence},
        average=${average}, log=${log}, samp_rate=${samp_rate})
    if (${display}) and hasattr(self, "top_layout"):  # only a QT GUI flowgraph has that layout
        self._${id}_win = self.${id}.create_display(${display_title})
        ${ (gui_hint() % ("self._%s_win" % id)).replace("\n", "\n    ") }

documentation: |-
  Automatic modulation classification (AMC), as an eavesdropper would run it. Classifies each complete frame (1024 samples with the shipped models).

  Input: complex samples at any amplitude, with the carrier at 0 Hz. Frames with a long run of zeros are skipped.

  Output: one dictionary per frame, with label, confidence (0 to 1) and offset (the frame's first sample). When known, it also has truth, accuracy (cumulative), shield (on or off) and time (s, from rx_time). White noise is labelled "no signal".

  Parameters:
  Model: a shipped model's name, a file from `advshield train`, or an .onnx file with its .json beside it.
  True Modulation: the ground truth for the accuracy. If empty, the modulation tag is used.
  Tune to the Signal: estimate the signal's band, shift it to 0 Hz, filter it, and decimate it if it is narrowband.
  Remove DC: remove a receiver's DC spike. This also removes the carrier of AM at 0 Hz.
  Squelch (dBFS): a frame below this power is labelled "no signal".
  Min Confidence: a frame below this confidence is labelled "unknown".
  Average (frames): the number of frames whose class probabilities are averaged for each label.
  Log File: a .csv with one row per frame, or a new .sigmf-meta with annotations.
  Skip to Keep Up: drop a backlog and classify only the newest frames, so that a live radio does not overflow.
  Qt Display: in a QT GUI flowgraph, show the latest label, its confidence, and the accuracy of the last 200 frames. GUI Hint positions the panel, as for the QT GUI blocks. Other flowgraphs ignore both.

file_format: 1
