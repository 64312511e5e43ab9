"""The paper study on a third-party ONNX model and real frames, at a bandwidth of samp_rate / 4.

python benchmarks/radioml_frames.py MODEL.onnx FRAMES.npz

The .npz holds `iq` as (frames, samples), the class names `classes`, and each frame's index into
them, `label`.
"""

import sys

import numpy as np
import torch
from gnuradio.advshield import Settings, load_model
from gnuradio.advshield.evaluation.paper.study import WIDER_MASK, PaperStudy, ReceivedFrames
from gnuradio.advshield.evaluation.paper.tables import format_psr_table
from gnuradio.advshield.protection.gradients.gradcam import get_cam_layer_name
from gnuradio.advshield.signals.power import scale_to_unit_power

METHODS = ("noise", "pgd", "dc-pgd", WIDER_MASK, "frequency constraint alone")

if __name__ == "__main__":
    model, data = load_model(sys.argv[1]).tuned(), np.load(sys.argv[2])
    true_labels = [model.resolve_class_name(str(data["classes"][label])) for label in data["label"]]
    received = ReceivedFrames(
        scale_to_unit_power(torch.from_numpy(data["iq"]).to(torch.complex64)), true_labels
    )
    settings = Settings(model=model, samp_rate=1, bandwidth=0.25, psr_db=-20, max_evm_db=0)
    study = PaperStudy(received, settings)
    study.compute_perturbations(METHODS)
    is_correct = study.match_clean_labels(model, "fft", study.band)
    print(
        f"Correct on {is_correct.sum()} of {len(is_correct)} clean frames. "
        f"Grad-CAM layer: {get_cam_layer_name(model)}"
    )
    print(format_psr_table(study.sweep_psr(model, METHODS, (-25, -15, -10))))
