/* libuv's header brings in Windows', which take two of x86's own words for empty macros. */
#pragma once

#include_next <uv.h>

#undef far
#undef near
#undef FAR
#undef NEAR
#define FAR
#define NEAR
