/* What an engine cannot do with the host memory that a window shows. */
#pragma once

enum window_limit {
    /* RAM is always cached, whatever the guest's page tables say. A card's memory is not. */
    WINDOW_CACHES_RAM = 1 << 0,
    /* A page of RAM must have a reference count, which those of some drivers lack. */
    WINDOW_NEEDS_COUNTED_PAGES = 1 << 1,
};
