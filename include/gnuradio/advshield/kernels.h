// SPDX-License-Identifier: GPL-3.0-or-later
#pragma once

#include <gnuradio/advshield/api.h>
#include <gnuradio/fft/fft.h>
#include <gnuradio/gr_complex.h>
#include <volk/volk_alloc.hh>

#include <array>
#include <cstddef>
#include <vector>

//! Filter kernels, independent of the scheduler. NaN and infinite inputs are treated as zero.
namespace gr::advshield::kernel {

//! One second-order section in SciPy's order: b0, b1, b2, a0, a1, a2.
using section = std::array<double, 6>;

/*!
 * \brief A cascade of second-order sections with real coefficients.
 *
 * The state is double: in float, a narrow filter's poles would be too close to the unit circle.
 */
class ADVSHIELD_API sos
{
public:
    //! \throws std::invalid_argument if there is no section, or one is unstable.
    explicit sos(const std::vector<section>& sections);

    //! Filter \p count samples, continuing from the last call. \p out may be \p in.
    void filter(const gr_complex* in, gr_complex* out, std::size_t count);

private:
    using iq_pair = double __attribute__((vector_size(16))); // I and Q, in one register
    struct stage {
        double b0, b1, b2, a1, a2;
        iq_pair z1, z2;
    };

    template <std::size_t N>
    static void run_stages(stage* stages, iq_pair* samples, std::size_t count);

    std::vector<stage> d_stages;
};

//! A block FFT filter that passes or zeroes each bin.
class ADVSHIELD_API brick_wall
{
public:
    //! \param pass_mask which bins to keep, in FFT order. Its size is the block length.
    //! \throws std::invalid_argument if \p pass_mask is empty.
    explicit brick_wall(const std::vector<bool>& pass_mask);

    std::size_t block_len() const { return d_gain.size(); }

    //! Filter \p count samples as whole blocks. A shorter last block is padded with zeros.
    void filter(const gr_complex* in, gr_complex* out, std::size_t count);

private:
    volk::vector<float> d_gain;
    fft::fft_complex_fwd d_forward;
    fft::fft_complex_rev d_reverse;
};

} // namespace gr::advshield::kernel
