// SPDX-License-Identifier: GPL-3.0-or-later
#pragma once

#include <gnuradio/advshield/api.h>
#include <gnuradio/advshield/kernels.h>
#include <gnuradio/sync_block.h>

namespace gr::advshield {

/*!
 * \brief A causal IIR filter on a complex stream, equal to SciPy's sosfilt.
 *
 * Tags stay on their sample offsets; they are not moved by the group delay.
 */
class ADVSHIELD_API sos_filter : virtual public gr::sync_block
{
public:
    using sptr = std::shared_ptr<sos_filter>;

    static sptr make(const std::vector<kernel::section>& sections);
};

} // namespace gr::advshield
