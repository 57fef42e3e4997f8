# Builds the one C module, fanout/core.so, and installs it with the Lua sources.
cmake_minimum_required(VERSION 3.16)
project(fanout LANGUAGES C CXX)

set(LUA_INCDIR "" CACHE PATH "Folder that holds lua.h")
set(LIBDIR "" CACHE PATH "Where C modules are installed")
set(LUADIR "" CACHE PATH "Where Lua modules are installed")
option(FANOUT_WERROR "Treat warnings as errors" OFF)
option(FANOUT_ASSERT "Check invariants at run time" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "fanout runs on Linux only.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

function(fanout_missing what debian fedora)
  message(FATAL_ERROR "fanout needs ${what}. Install it and try again:\n"
                      "  Debian, Ubuntu: apt-get install ${debian}\n"
                      "  Fedora, RHEL:   dnf install ${fedora}\n")
endfunction()

if(NOT EXISTS "${LUA_INCDIR}/lua.h")
  fanout_missing("Lua's headers, in the folder given as -DLUA_INCDIR" liblua5.4-dev lua-devel)
endif()

find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  fanout_missing(pkg-config pkg-config pkgconf-pkg-config)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.c csrc/*.cpp)
add_library(core MODULE ${sources})

function(fanout_link library oldest debian fedora)
  pkg_check_modules(${library} QUIET IMPORTED_TARGET "${library}>=${oldest}")
  if(NOT ${library}_FOUND)
    fanout_missing("${library} ${oldest} or later, with its headers" ${debian} ${fedora})
  endif()
  target_link_libraries(core PRIVATE PkgConfig::${library})
endfunction()

fanout_link(libuv 1.44.2 libuv1-dev libuv-devel)
fanout_link(libcurl 7.88 libcurl4-openssl-dev libcurl-devel)
fanout_link(openssl 1.1.1 libssl-dev openssl-devel)
fanout_link(nettle 3.4 nettle-dev nettle-devel)
fanout_link(libidn2 2.0 libidn2-dev libidn2-devel)
fanout_link(libdeflate 1.8 libdeflate-dev libdeflate-devel)
fanout_link(simdjson 3.0 libsimdjson-dev simdjson-devel)
fanout_link(zlib 1.2 zlib1g-dev zlib-devel)

# Without one of these, the client does not offer that encoding to servers.
function(fanout_decode library flag debian fedora)
  pkg_check_modules(${library} QUIET IMPORTED_TARGET ${library})
  if(${library}_FOUND)
    target_link_libraries(core PRIVATE PkgConfig::${library})
    target_compile_definitions(core PRIVATE ${flag})
  else()
    message(STATUS "Building without ${library}: install ${debian} or ${fedora} to have it")
  endif()
endfunction()

fanout_decode(libbrotlidec FO_BROTLI libbrotli-dev brotli-devel)
fanout_decode(libzstd FO_ZSTD libzstd-dev libzstd-devel)

# Lua's own symbols come from the host program: a second copy of liblua would corrupt the state.
find_package(Threads REQUIRED)
target_link_libraries(core PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

target_include_directories(core PRIVATE csrc)
target_include_directories(core SYSTEM BEFORE PRIVATE "${LUA_INCDIR}")
target_compile_definitions(core PRIVATE _GNU_SOURCE)
target_compile_options(core PRIVATE $<IF:$<BOOL:${FANOUT_ASSERT}>,-UNDEBUG,-DNDEBUG>)
set_target_properties(
  core
  PROPERTIES PREFIX ""
             LIBRARY_OUTPUT_DIRECTORY fanout
             C_STANDARD 11
             C_STANDARD_REQUIRED ON
             C_EXTENSIONS OFF
             C_VISIBILITY_PRESET hidden
             CXX_STANDARD 17
             CXX_STANDARD_REQUIRED ON
             CXX_VISIBILITY_PRESET hidden
             INSTALL_RPATH_USE_LINK_PATH ON)

# LuaJIT raises errors by unwinding through C frames, which needs their unwind tables.
# The C library clears a task or a group faster than the string instruction that GCC inlines.
target_compile_options(core PRIVATE -fno-builtin-memset -fno-plt -fasynchronous-unwind-tables)
target_compile_options(core PRIVATE -Wall -Wextra -Wshadow -Wvla $<$<BOOL:${FANOUT_WERROR}>:-Werror>)
target_compile_options(core PRIVATE $<IF:$<COMPILE_LANGUAGE:C>,-Wstrict-prototypes,-fno-exceptions>)

# The C++ library's templates are exported whatever the default visibility is.
file(WRITE "${CMAKE_BINARY_DIR}/exports" "{ global: luaopen_*; local: *; };\n")
target_link_options(core PRIVATE "LINKER:--version-script=${CMAKE_BINARY_DIR}/exports")

# An abandoned name look-up may still be running in libcurl when Lua unloads the module.
target_link_options(core PRIVATE LINKER:-z,nodelete)

if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  include(CheckIPOSupported)
  check_ipo_supported(RESULT has_lto)
  set_target_properties(core PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_lto})
endif()

if(LIBDIR AND LUADIR)
  install(TARGETS core LIBRARY DESTINATION "${LIBDIR}/fanout")
  install(DIRECTORY lua/ DESTINATION "${LUADIR}" FILES_MATCHING PATTERN "*.lua")
endif()
