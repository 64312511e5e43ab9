// SPDX-License-Identifier: GPL-3.0-or-later
#include <gnuradio/advshield/kernels.h>
#include <volk/volk.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace gr::advshield::kernel {
namespace {

// Returns 0 for NaN and infinity. It is branchless, so that loops over it vectorise.
float replace_nonfinite(float value)
{
    return std::abs(value) <= std::numeric_limits<float>::max() ? value : 0.0f;
}

template <typename Real>
void copy_finite(const gr_complex* in, Real* out, std::size_t count)
{
    const auto* values = reinterpret_cast<const float*>(in);
    std::transform(values, values + 2 * count, out, replace_nonfinite);
}

volk::vector<float> compute_bin_gains(const std::vector<bool>& pass_mask)
{
    if (pass_mask.empty()) {
        throw std::invalid_argument("a brick wall needs at least one bin");
    }
    volk::vector<float> gain(pass_mask.size());
    std::transform(pass_mask.begin(), pass_mask.end(), gain.begin(), [&](bool is_passed) {
        return is_passed ? 1.0f / static_cast<float>(pass_mask.size()) : 0.0f;
    });
    return gain;
}

} // namespace

sos::sos(const std::vector<section>& sections)
{
    if (sections.empty()) {
        throw std::invalid_argument("an IIR filter needs at least one section");
    }
    for (const auto& [b0, b1, b2, a0, a1, a2] : sections) {
        const stage next{ b0 / a0, b1 / a0, b2 / a0, a1 / a0, a2 / a0, {}, {} };
        if (!(std::abs(next.a2) < 1 && std::abs(next.a1) < 1 + next.a2)) {
            throw std::invalid_argument("a section has a pole on or outside the unit circle");
        }
        d_stages.push_back(next);
    }
}

// Each section's recursion is latency-bound, so N sections share one loop to fill the pipeline.
template <std::size_t N>
void sos::run_stages(stage* stages, iq_pair* samples, std::size_t count)
{
    std::array<stage, N> local;
    std::copy_n(stages, N, local.begin());
    for (std::size_t n = 0; n < count; n++) {
        iq_pair x = samples[n];
        for (stage& s : local) {
            const iq_pair y = s.b0 * x + s.z1;
            s.z1 = (s.b1 * x + s.z2) - s.a1 * y;
            s.z2 = s.b2 * x - s.a2 * y;
            x = y;
        }
        samples[n] = x;
    }
    // In silence the state decays into denormals, which are many times slower.
    for (stage& s : local) {
        s.z1 = s.z1 * s.z1 < 1e-200 ? iq_pair{} : s.z1;
        s.z2 = s.z2 * s.z2 < 1e-200 ? iq_pair{} : s.z2;
    }
    std::copy_n(local.begin(), N, stages);
}

void sos::filter(const gr_complex* in, gr_complex* out, std::size_t count)
{
    constexpr std::array stage_runners{
        run_stages<1>, run_stages<2>, run_stages<3>, run_stages<4>
    };
    std::array<iq_pair, 256> samples;
    auto* values = reinterpret_cast<double*>(samples.data());
    for (std::size_t offset = 0; offset < count; offset += samples.size()) {
        const std::size_t n = std::min(samples.size(), count - offset);
        copy_finite(in + offset, values, n);
        for (std::size_t first = 0; first < d_stages.size(); first += stage_runners.size()) {
            const std::size_t group_size = std::min(stage_runners.size(), d_stages.size() - first);
            stage_runners[group_size - 1](&d_stages[first], samples.data(), n);
        }
        std::copy_n(values, 2 * n, reinterpret_cast<float*>(out + offset));
    }
}

brick_wall::brick_wall(const std::vector<bool>& pass_mask)
    : d_gain(compute_bin_gains(pass_mask)), d_forward(static_cast<int>(pass_mask.size())),
      d_reverse(static_cast<int>(pass_mask.size()))
{
}

void brick_wall::filter(const gr_complex* in, gr_complex* out, std::size_t count)
{
    gr_complex* block = d_forward.get_inbuf();
    for (std::size_t offset = 0; offset < count; offset += block_len()) {
        const std::size_t n = std::min(block_len(), count - offset);
        copy_finite(in + offset, reinterpret_cast<float*>(block), n);
        std::fill(block + n, block + block_len(), gr_complex{});
        d_forward.execute();
        volk_32fc_32f_multiply_32fc(d_reverse.get_inbuf(),
                                    d_forward.get_outbuf(),
                                    d_gain.data(),
                                    static_cast<unsigned int>(block_len()));
        d_reverse.execute();
        std::copy_n(d_reverse.get_outbuf(), n, out + offset);
    }
}

} // namespace gr::advshield::kernel
