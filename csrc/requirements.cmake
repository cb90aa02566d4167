# What the build needs. Each lack stops it with one message that says what to install, in place of CMake's own.
include(CheckCXXSourceCompiles)
include(CheckLanguage)

# Call this before project(), which on Windows would first ask for Visual Studio.
function(require_supported_system)
  if(NOT DEFINED CMAKE_SYSTEM_NAME)
    set(CMAKE_SYSTEM_NAME ${CMAKE_HOST_SYSTEM_NAME})
  endif()
  if(NOT CMAKE_SYSTEM_NAME MATCHES "^(Linux|Darwin)$")
    message(FATAL_ERROR "Rushlight builds on Linux and macOS, and this system is ${CMAKE_SYSTEM_NAME}.\n"
                        "  On Windows, run `wsl --install`, and install Rushlight inside that Linux.")
  endif()
endfunction()

function(ask_for_compiler problem)
  message(FATAL_ERROR "Rushlight needs a C++20 compiler (GCC 11, Clang 16, Xcode 16, or later), and ${problem}.\n"
                      "  Debian, Ubuntu:  sudo apt install g++\n"
                      "  Fedora, RHEL:    sudo dnf install gcc-c++\n"
                      "  macOS:           xcode-select --install\n"
                      "  With several installed, name one, as in: CXX=g++-12 pip install .")
endfunction()

macro(require_compiler)
  if(NOT DEFINED CMAKE_CXX_COMPILER)
    check_language(CXX)
    set(found_compiler ${CMAKE_CXX_COMPILER})
    # The check would keep only the first word of CXX="ccache g++", and remember a failure.
    unset(CMAKE_CXX_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)
    if(NOT found_compiler AND NOT "$ENV{CXX}" STREQUAL "")
      ask_for_compiler("`$ENV{CXX}` is missing or does not work")
    elseif(NOT found_compiler)
      ask_for_compiler("found none that works")
    endif()
  endif()
  enable_language(CXX)

  # The newest features in use. A version would not tell: Clang may be paired with an older standard library.
  if(cxx_std_20 IN_LIST CMAKE_CXX_COMPILE_FEATURES)
    set(CMAKE_CXX_STANDARD 20)
    check_cxx_source_compiles([[
      #include <atomic>
      #include <bit>
      #include <utility>
      int main() {
        const auto [first, second] = std::pair(0.0f, 1);
        std::atomic<int>(second).wait(0);
        return [&] { return std::bit_cast<int>(first); }();
      }]] RUSHLIGHT_HAS_CXX20)
  endif()
  if(NOT RUSHLIGHT_HAS_CXX20)
    unset(RUSHLIGHT_HAS_CXX20 CACHE)
    ask_for_compiler("${CMAKE_CXX_COMPILER}, version ${CMAKE_CXX_COMPILER_VERSION}, or its standard library is too old")
  endif()
endmacro()

macro(require_python)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  # FindPython answers a directory without the headers with a screenful of errors of its own.
  set(python_headers ${Python_INCLUDE_DIR})
  if(NOT python_headers)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
                    OUTPUT_VARIABLE python_headers)
  endif()
  if(NOT EXISTS "${python_headers}/Python.h")
    set(version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
    message(FATAL_ERROR "Rushlight needs the headers of Python ${version}, and ${python_headers} has no Python.h.\n"
                        "  Debian, Ubuntu:  sudo apt install python${version}-dev\n"
                        "  Fedora, RHEL:    sudo dnf install python${version}-devel")
  endif()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
endmacro()
