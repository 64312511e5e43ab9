# Finds the GNU Radio installed for the chosen interpreter. It is optional only for a wheel.

# Sets the variable named by `result` to the printed value of a Python expression.
function(evaluate_python python expression result)
  execute_process(COMMAND ${python} -I -c "import sys; print(${expression})"
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()
# A venv has the same identity as its base interpreter.
set(identity "sys.base_prefix, sys.implementation.cache_tag")

if(SKBUILD)
  set(PYTHON_EXECUTABLE ${Python_EXECUTABLE})
endif()
set(chosen_python ${PYTHON_EXECUTABLE})
if(chosen_python)
  evaluate_python(${chosen_python} "sys.base_prefix" base_prefix)
  if(NOT base_prefix)
    message(FATAL_ERROR "${chosen_python} does not run; correct PYTHON_EXECUTABLE")
  endif()
  evaluate_python(${chosen_python} "sys.executable" chosen_python) # an absolute path
  list(APPEND CMAKE_PREFIX_PATH ${base_prefix})
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(C CXX)
  set(ENABLE_TESTING OFF CACHE BOOL "GNU Radio's Boost tests")
  # This also sets PYTHON_EXECUTABLE, to the interpreter that GNU Radio was built for.
  find_package(Gnuradio 3.10 COMPONENTS fft)
endif()

set(problem "")
if(NOT Gnuradio_FOUND)
  string(CONCAT problem "GNU Radio 3.10's headers or a C++ compiler are missing. Install them "
    "(on Debian: gnuradio-dev, pybind11-dev and g++), or add their prefix to CMAKE_PREFIX_PATH.")
elseif(Gnuradio_VERSION VERSION_LESS 3.10.5.1)
  string(CONCAT problem "GNU Radio ${Gnuradio_VERSION} is too old: the blocks need 3.10.5.1. Use "
    "conda-forge's (see docs/installing.md), Debian 12 or Ubuntu 24.04.")
elseif(chosen_python)
  evaluate_python(${PYTHON_EXECUTABLE} "${identity}" gnuradio_identity)
  evaluate_python(${chosen_python} "${identity}" chosen_identity)
  if(NOT gnuradio_identity STREQUAL chosen_identity)
    string(CONCAT problem "GNU Radio is installed for ${PYTHON_EXECUTABLE}, not ${chosen_python}. "
      "Use that interpreter, or a venv from `${PYTHON_EXECUTABLE} -m venv --system-site-packages`.")
  endif()
  set(PYTHON_EXECUTABLE ${chosen_python})
endif()

if(problem)
  if(SKBUILD)
    execute_process(COMMAND ${chosen_python} -I ${CMAKE_CURRENT_LIST_DIR}/host_gnuradio.py
      OUTPUT_VARIABLE host_prefix)
  endif()
  if(NOT SKBUILD OR host_prefix)
    message(FATAL_ERROR "${problem}")
  endif()
  message(STATUS "Leaving out the blocks. ${problem}")
  set(Gnuradio_FOUND FALSE)
endif()
