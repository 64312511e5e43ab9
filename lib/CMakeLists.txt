# SPDX-License-Identifier: GPL-3.0-or-later
if(SKBUILD)
  set(library_type STATIC) # a wheel holds one self-contained extension
else()
  set(library_type SHARED)
endif()

add_library(gnuradio-advshield ${library_type} kernels.cc sos_filter.cc brick_wall_filter.cc)
target_compile_features(gnuradio-advshield PUBLIC cxx_std_17)
target_compile_options(gnuradio-advshield PUBLIC
  "$<BUILD_INTERFACE:-Wall;-Wextra;$<$<BOOL:${ADVSHIELD_WERROR}>:-Werror>>")
target_include_directories(gnuradio-advshield PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(gnuradio-advshield PUBLIC gnuradio::gnuradio-runtime gnuradio::gnuradio-fft)
set_target_properties(gnuradio-advshield PROPERTIES
  POSITION_INDEPENDENT_CODE ON INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
