// SPDX-License-Identifier: GPL-3.0-or-later
#include <gnuradio/advshield/brick_wall_filter.h>
#include <gnuradio/advshield/sos_filter.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;
using gr::advshield::brick_wall_filter;
using gr::advshield::sos_filter;

PYBIND11_MODULE(filters, module)
{
    py::module::import("gnuradio.gr"); // registers the base classes

    py::class_<sos_filter, gr::sync_block, gr::block, gr::basic_block, sos_filter::sptr>(
        module, "sos_filter", "A causal IIR filter from SciPy's second-order sections.")
        .def(py::init(&sos_filter::make), py::arg("sections"));

    py::class_<brick_wall_filter, gr::block, gr::basic_block, brick_wall_filter::sptr>(
        module, "brick_wall_filter", "A block FFT filter that keeps the bins marked true.")
        .def(py::init(&brick_wall_filter::make), py::arg("bins"));

    module.def(
        "get_use_count",
        [](const gr::basic_block_sptr& block) { return block.use_count(); },
        "Return the block's shared_ptr use count, which includes references from flowgraphs.");
}
