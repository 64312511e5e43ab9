// SPDX-License-Identifier: GPL-3.0-or-later
#pragma once

#include <gnuradio/advshield/api.h>
#include <gnuradio/block.h>

#include <vector>

namespace gr::advshield {

/*!
 * \brief Removes FFT bins from each block of a complex stream.
 *
 * Blocks are aligned to the stream's first sample. A partial block is held until it is full or the
 * stream ends, so the output has as many samples as the input. Tags keep their offsets.
 */
class ADVSHIELD_API brick_wall_filter : virtual public gr::block
{
public:
    using sptr = std::shared_ptr<brick_wall_filter>;

    //! \param pass_mask which bins to keep, in FFT order. Its size is the block length.
    static sptr make(const std::vector<bool>& pass_mask);
};

} // namespace gr::advshield
