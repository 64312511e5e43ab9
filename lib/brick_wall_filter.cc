// SPDX-License-Identifier: GPL-3.0-or-later
#include <gnuradio/advshield/brick_wall_filter.h>
#include <gnuradio/advshield/kernels.h>
#include <gnuradio/block_detail.h>
#include <gnuradio/buffer.h>
#include <gnuradio/buffer_reader.h>
#include <gnuradio/io_signature.h>

#include <algorithm>

namespace gr::advshield {
namespace {

// A general block, because a sync block with an output multiple drops the last partial block.
class brick_wall_filter_impl : public brick_wall_filter
{
public:
    explicit brick_wall_filter_impl(const std::vector<bool>& pass_mask)
        : gr::block("brick_wall_filter",
                    io_signature::make(1, 1, sizeof(gr_complex)),
                    io_signature::make(1, 1, sizeof(gr_complex))),
          d_kernel(pass_mask)
    {
    }

    /*!
     * With the default buffers, thread wake-ups take more time than the FFTs. A block's only means
     * to enlarge its input buffer is its output multiple: the scheduler allocates twice that for
     * input and output, after this call and before start().
     */
    bool check_topology(int, int) override
    {
        long buffer_len = 1 << 16;
        if (max_output_buffer(0) > 0) {
            buffer_len = std::min(buffer_len, max_output_buffer(0));
        }
        set_output_multiple(std::max(static_cast<int>(buffer_len / 2), get_block_len()));
        return true;
    }

    bool start() override
    {
        set_output_multiple(get_block_len());
        return true;
    }

    void forecast(int, gr_vector_int& ninput_items_required) override
    {
        ninput_items_required[0] = get_remaining_sample_count() < 0 ? output_multiple() : 1;
    }

    int general_work(int noutput_items,
                     gr_vector_int& ninput_items,
                     gr_vector_const_void_star& in,
                     gr_vector_void_star& out) override
    {
        int count = std::min(noutput_items, ninput_items[0]);
        if (count != get_remaining_sample_count()) {
            count -= count % output_multiple();
        }
        d_kernel.filter(
            static_cast<const gr_complex*>(in[0]), static_cast<gr_complex*>(out[0]), count);
        consume_each(count);
        return count;
    }

private:
    int get_block_len() const { return static_cast<int>(d_kernel.block_len()); }

    //! Return the number of unread samples if the input stream has ended, else -1.
    int get_remaining_sample_count()
    {
        const auto reader = detail()->input(0);
        const thread::scoped_lock guard(*reader->mutex());
        return reader->done() ? reader->items_available() : -1;
    }

    kernel::brick_wall d_kernel;
};

} // namespace

brick_wall_filter::sptr brick_wall_filter::make(const std::vector<bool>& pass_mask)
{
    return gnuradio::make_block_sptr<brick_wall_filter_impl>(pass_mask);
}

} // namespace gr::advshield
