# SPDX-License-Identifier: GPL-3.0-or-later
cmake_minimum_required(VERSION 3.18)
file(STRINGS python/advshield/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(gr-advshield VERSION ${version} LANGUAGES NONE)

option(ADVSHIELD_IN_PLACE "Put the bindings beside the Python sources, to run from the checkout" OFF)
option(ADVSHIELD_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/find_gnuradio.cmake)
if(SKBUILD)
  set(package_dir gnuradio/advshield)
  set(data_dir ${SKBUILD_DATA_DIR}/share)
else()
  include(GNUInstallDirs)
  set(package_dir ${GR_PYTHON_DIR}/gnuradio/advshield)
  set(data_dir ${CMAKE_INSTALL_DATADIR})
endif()

install(DIRECTORY python/advshield/ DESTINATION ${package_dir}
  FILES_MATCHING PATTERN "*.py" PATTERN "*.safetensors" PATTERN "*.json"
  PATTERN "__pycache__" EXCLUDE PATTERN "grc" EXCLUDE PATTERN "examples" EXCLUDE)
# The commands compile the examples, so the package carries both folders. In a checkout they are links.
install(DIRECTORY grc examples DESTINATION ${package_dir}/blocks
  FILES_MATCHING PATTERN "*.yml" PATTERN "*.grc" PATTERN "cpp" EXCLUDE)

if(Gnuradio_FOUND)
  add_subdirectory(lib)
  add_subdirectory(python/advshield/bindings)
  install(DIRECTORY grc/ DESTINATION ${data_dir}/gnuradio/grc/blocks)
endif()
if(NOT SKBUILD)
  include(cmake/classic_install.cmake)
endif()
