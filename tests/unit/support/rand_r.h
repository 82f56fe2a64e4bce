/* The tests' seeded generator, which Windows' C library lacks. That build includes this itself. */
#pragma once

static inline int rand_r(unsigned *seed)
{
    *seed = *seed * 1103515245 + 12345;
    unsigned mixed = (*seed ^ *seed >> 16) * 0x45d9f3b;
    return (mixed ^ mixed >> 16) >> 1;
}
