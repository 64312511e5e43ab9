# Provides the target gnuradio::gnuradio-advshield.
include(CMakeFindDependencyMacro)
find_dependency(Gnuradio 3.10 COMPONENTS fft)
include(${CMAKE_CURRENT_LIST_DIR}/gnuradio-advshieldTargets.cmake)
