# SPDX-License-Identifier: GPL-3.0-or-later
# The system's pybind11: bindings work only with the version that built GNU Radio.
find_package(pybind11 REQUIRED)
pybind11_add_module(filters NO_EXTRAS filters.cc)
target_link_libraries(filters PRIVATE gnuradio-advshield)
# conda-forge's GNU Radio changes pybind11's ABI key, but only in macros that require Doxygen.
file(READ ${Gnuradio_DIR}/GrPybind.cmake macros)
string(REGEX MATCHALL "PYBIND11_[A-Z_]+=\"[^\"]*\"" abi_definitions "${macros}")
target_compile_definitions(filters PRIVATE ${abi_definitions})
set_target_properties(filters PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(ADVSHIELD_IN_PLACE)
  set_target_properties(filters PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endif()
if(NOT SKBUILD)
  get_filename_component(bindings_dir ${package_dir}/bindings ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH bindings_to_lib_path ${bindings_dir} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(filters PROPERTIES INSTALL_RPATH "$ORIGIN/${bindings_to_lib_path}")
endif()
install(TARGETS filters DESTINATION ${package_dir}/bindings)
