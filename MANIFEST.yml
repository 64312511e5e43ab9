title: gr-advshield
version: 0.3.0
brief: Hides a transmission's modulation from neural classifiers
tags: [sdr, modulation classification, adversarial examples, privacy, usrp]
author: [The gr-advshield contributors]
copyright_owner: [The gr-advshield contributors]
license: GPL-3.0-or-later
gr_supported_version: ['3.10']
description: |-
  The Shield block adds a small, shaped perturbation to a signal, so that an eavesdropper's
  classifier errs while the intended receiver still decodes. The eavesdropper is included.
file_format: 1
