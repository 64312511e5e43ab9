cmake_minimum_required(VERSION 3.18)
project(two_tones LANGUAGES C CXX)

find_package(Gnuradio 3.10 REQUIRED COMPONENTS blocks)
find_package(gnuradio-advshield 0.1 REQUIRED)

add_executable(two_tones two_tones.cc)
target_link_libraries(two_tones gnuradio::gnuradio-advshield gnuradio::gnuradio-blocks)
