# Rules for non-wheel builds: the C++ library, the launcher script, ctest and `make uninstall`.

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gnuradio-advshield)
write_basic_package_version_file(gnuradio-advshieldConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(TARGETS gnuradio-advshield EXPORT gnuradio-advshieldTargets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT gnuradio-advshieldTargets NAMESPACE gnuradio:: DESTINATION ${config_dir})
install(FILES cmake/gnuradio-advshieldConfig.cmake
  ${PROJECT_BINARY_DIR}/gnuradio-advshieldConfigVersion.cmake DESTINATION ${config_dir})
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY examples/ DESTINATION ${data_dir}/gnuradio/examples/advshield)
install(FILES MANIFEST.yml DESTINATION ${data_dir}/gnuradio/manifests/advshield)

get_filename_component(python_dir ${GR_PYTHON_DIR} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH bin_to_python_path ${CMAKE_INSTALL_FULL_BINDIR} ${python_dir})
configure_file(cmake/advshield.in advshield @ONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/advshield TYPE BIN)

add_custom_target(uninstall ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_DIR}/uninstall.cmake)

# The tests run on a staged installation. With --component, install_manifest.txt is not overwritten.
enable_testing()
set(staging_dir ${PROJECT_BINARY_DIR}/staging)
set(staged_prefix ${staging_dir}${CMAKE_INSTALL_PREFIX})
add_test(NAME install COMMAND ${CMAKE_COMMAND} -E env DESTDIR=${staging_dir}
  ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component Unspecified)
add_test(NAME cpp_example COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test ${PROJECT_SOURCE_DIR}/examples/cpp ${PROJECT_BINARY_DIR}/cpp_example
  --build-generator ${CMAKE_GENERATOR}
  --build-options -Dgnuradio-advshield_DIR=${staged_prefix}/${config_dir} -DGnuradio_DIR=${Gnuradio_DIR}
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${base_prefix}"
  --test-command two_tones)
add_test(NAME blocks WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests
  COMMAND ${PYTHON_EXECUTABLE} -B -m pytest -p no:cacheprovider
    blocks/test_intercept_filter.py blocks/test_shield_block.py blocks/test_simulation_blocks.py)
set_tests_properties(install PROPERTIES FIXTURES_SETUP staged_install)
set_tests_properties(cpp_example blocks PROPERTIES FIXTURES_REQUIRED staged_install)
set_tests_properties(cpp_example PROPERTIES PASS_REGULAR_EXPRESSION "in band 1.000, out of band 0.000")
set_tests_properties(blocks PROPERTIES
  ENVIRONMENT "PYTHONPATH=${staging_dir}${python_dir}:$ENV{PYTHONPATH}")
