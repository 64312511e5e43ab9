"""Offsets for OFDM: a gain for each carrier, then one for each sample of each symbol."""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from ...signals.power import compute_frame_energy, compute_sample_power
from ..modems.ofdm_demodulation import OfdmDemodulation
from ..modems.ofdm_grid import scatter_bins, select_bins
from ..modems.ofdm_profile import OfdmProfile
from ..modems.points import gather_table_entries, quantise_plane
from . import MAX_OFFSET_UNIT, LookUp, OffsetModel, pack_digits, to_complex, unpack_digits

_OVERSAMPLING = 1.4
# A key quantises a sample's envelope, and its companded products with the adjacent samples.
_LEVEL_COUNT, _ENVELOPE_STEP, _PRODUCT_STEP = 10, 0.25, 0.36
_RADICES = [_LEVEL_COUNT, _LEVEL_COUNT**2, _LEVEL_COUNT**2, 2]
_COMPANDING_FLOOR, _ENVELOPE_FLOOR = 0.05, 0.2


class OfdmOffsetModel(OffsetModel):
    """The samples' gains shape the envelope, which distinguishes OFDM from a single carrier."""

    key_count = math.prod(_RADICES)

    def __init__(self, networks: nn.ModuleDict, profile: OfdmProfile, max_loss_db: float) -> None:
        super().__init__(networks, profile, max_loss_db)
        constellation, carriers = (
            profile.constellations[0].constellation,
            np.array(profile.data_carriers),
        )
        reach, width = np.abs(carriers).max(), profile.band.width
        self._context = self.build_context(
            math.log(constellation.half_distance) + 0.7,
            constellation.line_order == 2,
            constellation.is_psk,
            math.log2(width) + 1,
            width > 0.7,
        )
        self._fft_len = 8 * next_fast_len(math.ceil(_OVERSAMPLING * reach / 4), real=True)
        self.bytes_per_symbol = self._fft_len // 8
        self._unit = min(constellation.half_distance, MAX_OFFSET_UNIT)
        position = torch.from_numpy(carriers / reach).to(self.device, torch.float32)
        features = [
            position,
            2 * position.abs() - 1,
            *(torch.cos(math.pi * n * position) for n in (2, 3, 4)),
        ]
        gains = to_complex(networks["carriers"](torch.stack(features, 1), self._context))[:, 0]
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)).view(np.int64)  # each byte's 8 bits
        tables = (
            1 + self._unit * gains,
            torch.from_numpy(carriers % self._fft_len),
            torch.from_numpy(bits),
        )
        self._tables = {self.device: [table.to(self.device) for table in tables]}

    def evaluate_keys(self, keys: Tensor) -> Tensor:
        level, following, preceding, bit = unpack_digits(keys, _RADICES)
        envelope = (level + 0.5) * _ENVELOPE_STEP

        def expand_product(cell: Tensor) -> Tensor:
            components = torch.stack([cell // _LEVEL_COUNT, cell % _LEVEL_COUNT], -1)
            product = (components - (_LEVEL_COUNT - 1) / 2) * _PRODUCT_STEP
            gain = (product.norm(dim=-1) + _COMPANDING_FLOOR) / (envelope + _ENVELOPE_FLOOR)
            return product * gain[..., None]

        later, earlier = expand_product(following), expand_product(preceding)
        own = (
            torch.stack([earlier[..., 0], -earlier[..., 1]], -1),
            torch.stack([2 * envelope - 1.8, 2.0 * bit - 1], -1),
        )
        features = torch.cat([0 * later, later, own[0], 0 * later, own[1]], -1)
        gains = to_complex(self.networks["samples"](features, self._context))[..., 0]
        return gains * (
            self._unit * (envelope + _COMPANDING_FLOOR).sqrt() / (envelope + _ENVELOPE_FLOOR)
        )

    def compute_offsets(
        self, demodulation: OfdmDemodulation, part_index: int, random_bytes: Tensor, look_up: LookUp
    ) -> Tensor:
        part, device = demodulation.parts[part_index], random_bytes.device
        if device not in self._tables:
            self._tables[device] = [table.to(device) for table in self._tables[self.device]]
        carrier_gains, bins, bit_table = self._tables[device]
        cells = demodulation.to_grid(part.apply_weights(part.points))
        scale = demodulation.count_loaded_cells(part) ** 0.5 * abs(part.slicer.gain)
        shaped = cells * (carrier_gains * (1 / scale))
        samples = torch.fft.ifft(scatter_bins(shaped, bins, self._fft_len), norm="forward")
        envelope = compute_sample_power(samples).add_(1e-8).sqrt_()
        companded = samples * (envelope + _COMPANDING_FLOOR).rsqrt_()
        products = companded.detach().roll(-1, 2).mul_(companded.detach().conj_physical())
        following = quantise_plane(products, 1 / _PRODUCT_STEP, _LEVEL_COUNT)
        level = (envelope.detach() * (1 / _ENVELOPE_STEP)).int().clamp_(0, _LEVEL_COUNT - 1)
        bits = (
            gather_table_entries(bit_table, random_bytes.int()).view(torch.uint8).view(level.shape)
        )
        keys = pack_digits([level, following, following.roll(1, 2), bits.int()], _RADICES)
        added = select_bins(torch.fft.fft(look_up(keys).mul_(companded)), bins)
        moved = torch.add(shaped, added, alpha=1 / self._fft_len)
        # Each symbol keeps its mean gain and phase, which a receiver's pilots would not follow.
        cross = torch.linalg.vecdot(cells, moved)[..., None]
        gain = (compute_frame_energy(cells) + 1e-6) / (cross + 1e-6)
        return part.apply_weights((moved * gain).sub_(cells).flatten(1))
