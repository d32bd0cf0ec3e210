cmake_minimum_required(VERSION 3.25)
project(Complete LANGUAGES CXX)

if(NOT TARGET Floret::client)  # Floret's own build has it already.
  find_package(Floret 0.1 REQUIRED)
endif()
add_executable(complete complete.cpp)
target_link_libraries(complete PRIVATE Floret::client)
