/* What an engine cannot do with the host memory that a window shows. */
#pragma once

enum window_limit {
    /* The guest caches all RAM, whatever its page tables say. A card's own memory stays uncached.
     */
    WINDOW_CACHES_RAM = 1 << 0,
    /* A page of RAM must have a reference count, which those of some drivers lack. */
    WINDOW_NEEDS_COUNTED_PAGES = 1 << 1,
};
