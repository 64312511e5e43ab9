// SPDX-License-Identifier: GPL-3.0-or-later
// The eavesdropper's brick-wall filter in a C++ flowgraph, with an in-band and an out-of-band tone.
#include <gnuradio/advshield/brick_wall_filter.h>
#include <gnuradio/blocks/vector_sink.h>
#include <gnuradio/blocks/vector_source.h>
#include <gnuradio/math.h>
#include <gnuradio/top_block.h>

#include <cstdio>

constexpr int block_len = 1024, edge_bin = 345; // ±67.5 kHz at 200 kS/s

float measure_gain(int bin)
{
    std::vector<bool> pass(block_len);
    std::vector<gr_complex> tone(block_len);
    for (int n = 0; n < block_len; n++) {
        pass[n] = std::min(n, block_len - n) <= edge_bin;
        tone[n] = std::polar(1.0, 2 * GR_M_PI * bin * n / block_len);
    }
    const auto graph = gr::make_top_block("two_tones");
    const auto filter = gr::advshield::brick_wall_filter::make(pass);
    const auto sink = gr::blocks::vector_sink_c::make();
    graph->connect(gr::blocks::vector_source_c::make(tone), 0, filter, 0);
    graph->connect(filter, 0, sink, 0);
    graph->run();
    return std::abs(sink->data().back());
}

int main()
{
    std::printf("in band %.3f, out of band %.3f\n", measure_gain(100), measure_gain(400));
}
