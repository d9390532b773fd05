# Builds each vector tier with its own flags, which no other file gets.
include(CheckCCompilerFlag)
set(CMAKE_REQUIRED_QUIET ON)
set(built_tiers "")

set(all_tiers scalar sse2 sse41 avx2 avxvnni avx512 avx512vnni neon dotprod i8mm)
string(TOLOWER "${LOWGEMM_TIERS}" wanted_tiers)
foreach(name ${wanted_tiers})
  if(NOT name IN_LIST all_tiers)
    list(JOIN all_tiers ";" expected)
    message(FATAL_ERROR "LOWGEMM_TIERS: got \"${name}\", expected a list from ${expected}")
  endif()
endforeach()

# They lack __builtin_convertvector, and would fail with pages of errors.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 9
   AND NOT wanted_tiers STREQUAL scalar)
  message(FATAL_ERROR "lowgemm's vector tiers need GCC 9 or later, not ${CMAKE_C_COMPILER_VERSION}. "
    "Set CC to a newer compiler.")
endif()

function(lowgemm_tier_objects target name source)
  lowgemm_objects(${target} src/kernels/${name}/${source})
  target_include_directories(${target} PRIVATE src/kernels/${name})
  # The loops are unrolled by hand, and useless unless their constants fold, even in a debug build.
  target_compile_options(${target} PRIVATE ${flags_${name}} -O2
    $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # These two move a tile's additions away from their products, which then spill.
    target_compile_options(${target} PRIVATE -fno-tree-reassoc -fno-tree-ter)
    # These cost build time, and find nothing in loops that are unrolled by hand. The so-called
    # expensive optimizations must stay: they are what puts vzeroupper before a return.
    target_compile_options(${target} PRIVATE -fno-tree-pre -fno-code-hoisting
      -fno-tree-tail-merge -fno-crossjumping -fno-tree-slsr -fno-tree-bit-ccp -fno-dse
      -fno-store-merging -fno-ipa-icf -fno-schedule-insns2)
    if(name MATCHES vnni)
      # And this gives each of vpdpbusd's sums a second register, where it lives through a loop.
      target_compile_options(${target} PRIVATE -fno-tree-coalesce-vars)
    elseif(name STREQUAL avx512)
      # Otherwise a run's sums move to another register after each addition.
      target_compile_options(${target} PRIVATE -fira-region=all)
    endif()
  endif()
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # GCC for Windows spills wide vectors to a stack that it has not aligned for them.
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
endfunction()

# `floats` is this tier or an earlier one with the same float instructions, whose floats.c it uses.
function(lowgemm_tier name floats)
  set(flags_${name} ${ARGN})
  set(flags_${name} ${ARGN} PARENT_SCOPE)
  set(kernels NULL)
  if(NOT wanted_tiers OR name IN_LIST wanted_tiers)
    list(JOIN ARGN " " joined)
    check_c_compiler_flag("${joined}" LOWGEMM_COMPILES_${name})
    if(LOWGEMM_COMPILES_${name})
      lowgemm_tier_objects(lowgemm_${name} ${name} kernels.c)
      if(NOT TARGET lowgemm_${floats}_floats)
        lowgemm_tier_objects(lowgemm_${floats}_floats ${floats} floats.c)
      endif()
      string(APPEND built_tiers "extern const Kernels lowgemm_kernels_${name};\n")
      set(kernels "(&lowgemm_kernels_${name})")
    else()
      message(NOTICE "lowgemm: building without the ${name} tier: this compiler lacks ${joined}")
    endif()
  endif()
  set(built_tiers "${built_tiers}#define KERNELS_${name} ${kernels}\n" PARENT_SCOPE)
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ stddef.h LOWGEMM_X86_64)
check_symbol_exists(__aarch64__ stddef.h LOWGEMM_ARM64)
if(LOWGEMM_X86_64)
  # On Skylake and Cascade Lake, a loop whose jump touches a 32-byte boundary runs up to 20% slower.
  set(padding -mbranches-within-32B-boundaries)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    set(padding -Wa,${padding})
  endif()
  check_c_compiler_flag(${padding} LOWGEMM_PADS_JUMPS)
  if(NOT LOWGEMM_PADS_JUMPS)
    set(padding "")
  endif()
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  lowgemm_tier(sse2 sse2 -msse2 ${padding})
  lowgemm_tier(sse41 sse2 -msse4.1 ${padding})
  lowgemm_tier(avx2 avx2 ${avx2} ${padding})
  lowgemm_tier(avxvnni avx2 ${avx2} -mavxvnni)
  lowgemm_tier(avx512 avx512 ${avx512} ${padding})
  lowgemm_tier(avx512vnni avx512 ${avx512} -mavx512vnni ${padding})
elseif(LOWGEMM_ARM64)
  lowgemm_tier(neon neon -march=armv8-a)
  lowgemm_tier(dotprod neon -march=armv8.2-a+dotprod)
  lowgemm_tier(i8mm neon -march=armv8.2-a+dotprod+i8mm)
else()
  message(NOTICE "lowgemm: only the scalar tier is built; the others need GCC or Clang on x86-64 or Arm64")
endif()

file(CONFIGURE OUTPUT generated/built_tiers.h CONTENT "${built_tiers}")
