cmake_minimum_required(VERSION 3.18)

include(csrc/requirements.cmake)
require_supported_system()
project(rushlight LANGUAGES NONE)
require_compiler()
require_python()

option(RUSHLIGHT_WERROR "Treat compiler warnings as errors" OFF)
option(RUSHLIGHT_SANITIZE "Stop at any bad address or undefined behaviour; see .ci/sanitize" OFF)
set(RUSHLIGHT_ONLY_ISA "" CACHE STRING "Build the kernels for this instruction set alone")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)

if(RUSHLIGHT_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_include_directories(${name} PRIVATE csrc src/rushlight/backends)
  target_link_libraries(${name} PRIVATE Python::NumPy Threads::Threads)
  # -fno-math-errno lets sqrt be one instruction and changes no result.
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-psabi -fno-math-errno -ffp-contract=fast
                                         $<$<BOOL:${RUSHLIGHT_WERROR}>:-Werror>)
  # Recent GCC would leave a loop with a single sum unfused, and so round a tile of one row unlike the others.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>)
  install(TARGETS ${name} DESTINATION rushlight/backends/cpu)
endfunction()

file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)

add_extension(_runtime ${runtime_sources})

# Each instruction set gets a shared object of its own. In a common one, the linker could keep the
# AVX-512 copy of an inline function for every caller, and older processors would crash on it.
function(add_kernels isa)
  if(RUSHLIGHT_ONLY_ISA AND NOT RUSHLIGHT_ONLY_ISA STREQUAL isa)
    return()
  endif()
  add_extension(_kernels_${isa} ${kernel_sources})
  target_compile_definitions(_kernels_${isa} PRIVATE RUSHLIGHT_ISA=${isa})
  target_compile_options(_kernels_${isa} PRIVATE ${ARGN})
endfunction()

set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})  # A Mac may build for the other kind.
endif()

if(processor MATCHES ";")
  message(FATAL_ERROR "Rushlight builds for one processor at a time, not for ${processor}. Set ARCHFLAGS=\"-arch arm64\".")
elseif(processor MATCHES "x86_64|AMD64")
  add_kernels(baseline)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl)
elseif(processor MATCHES "aarch64|arm64")
  add_kernels(neon)
else()
  add_kernels(baseline)
endif()
