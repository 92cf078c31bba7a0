/* How picolibc is built for Clang: the settings of its picolibc.h.in that differ from "off". */
#pragma once

#define __PICOLIBC__ 1
#define __PICOLIBC_MINOR__ 7
#define __PICOLIBC_PATCHLEVEL__ 9
#define __PICOLIBC_VERSION__ "1.7.9"
#define __NEWLIB__ 4
#define __NEWLIB_MINOR__ 3
#define __NEWLIB_PATCHLEVEL__ 0
#define _NEWLIB_VERSION "4.3.0"

/* One thread, and so no locks and a plain errno. */
#define __SINGLE_THREAD__
#define NEWLIB_GLOBAL_ERRNO

/* printf and scanf take doubles and 64-bit integers, and are exact. */
#define TINY_STDIO
#define FORMAT_DEFAULT_DOUBLE
#define _IO_FLOAT_EXACT
#define _WANT_IO_C99_FORMATS
#define POSIX_IO

#define _NANO_MALLOC
#define _LITE_EXIT
#define _PICO_EXIT
#define _MB_LEN_MAX 1

/* The newer routines compute floats in doubles, which are slow without an FPU. */
#define _IEEE_LIBM
#define __OBSOLETE_MATH_FLOAT 1
#define __OBSOLETE_MATH_DOUBLE 1

/* What the compiler has. */
#define _HAVE_ALIAS_ATTRIBUTE
#define _HAVE_ALLOC_SIZE
#define _HAVE_ATTRIBUTE_ALWAYS_INLINE
#define _HAVE_ATTRIBUTE_GNU_INLINE
#define _HAVE_BITFIELDS_IN_PACKED_STRUCTS
#define _HAVE_BUILTIN_ADD_OVERFLOW
#define _HAVE_BUILTIN_ALLOCA
#define _HAVE_BUILTIN_COPYSIGN
#define _HAVE_BUILTIN_COPYSIGNL
#define _HAVE_BUILTIN_CTZ
#define _HAVE_BUILTIN_CTZL
#define _HAVE_BUILTIN_CTZLL
#define _HAVE_BUILTIN_EXPECT
#define _HAVE_BUILTIN_ISFINITE
#define _HAVE_BUILTIN_ISINF
#define _HAVE_BUILTIN_ISNAN
#define _HAVE_BUILTIN_MUL_OVERFLOW
#define _HAVE_FORMAT_ATTRIBUTE
#define _HAVE_INITFINI_ARRAY
#define _HAVE_LONG_DOUBLE
#define _HAVE_WEAK_ATTRIBUTE
