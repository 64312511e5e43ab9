id: advshield_recording_source
label: Recording Source
category: '[AdvShield]'
flags: [python]

parameters:
- {id: path, label: File, dtype: file_open, default: ''}
- {id: format, label: Format, dtype: string, default: '', hide: part}

outputs:
- {domain: stream, dtype: complex}

templates:
  imports: from gnuradio import advshield
  make: advshield.recording_source(${path}, ${format})

documentation: |-
  Plays a SigMF, WAV, NumPy or raw recording once. It does not throttle.

  Output: complex samples. Integers are scaled to ±1.0.

  Parameters:
  Format: cf32, cs16, cs8 or cu8, if the file name does not indicate the format.

file_format: 1
