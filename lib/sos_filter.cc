// SPDX-License-Identifier: GPL-3.0-or-later
#include <gnuradio/advshield/sos_filter.h>
#include <gnuradio/io_signature.h>

namespace gr::advshield {
namespace {

class sos_filter_impl : public sos_filter
{
public:
    explicit sos_filter_impl(const std::vector<kernel::section>& sections)
        : gr::sync_block("sos_filter",
                         io_signature::make(1, 1, sizeof(gr_complex)),
                         io_signature::make(1, 1, sizeof(gr_complex))),
          d_kernel(sections)
    {
    }

    int work(int noutput_items, gr_vector_const_void_star& in, gr_vector_void_star& out) override
    {
        d_kernel.filter(
            static_cast<const gr_complex*>(in[0]), static_cast<gr_complex*>(out[0]), noutput_items);
        return noutput_items;
    }

private:
    kernel::sos d_kernel;
};

} // namespace

sos_filter::sptr sos_filter::make(const std::vector<kernel::section>& sections)
{
    return gnuradio::make_block_sptr<sos_filter_impl>(sections);
}

} // namespace gr::advshield
