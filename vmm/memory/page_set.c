#include "vmm/memory/page_set.h"

#include <stdlib.h>
#include <string.h>

bool page_set_init(struct page_set *set, uint64_t pages, struct error *error)
{
    set->words = calloc(pages / 64, sizeof *set->words);
    set->word_count = pages / 64;
    return set->words || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

void page_set_free(struct page_set *set)
{
    free(set->words);
    *set = (struct page_set){0};
}

void page_set_fill(struct page_set *set, bool present)
{
    memset(set->words, present ? 0xff : 0, set->word_count * sizeof *set->words);
}

void page_set_add_all(struct page_set *set, const struct page_set *more)
{
    for (size_t i = 0; i < set->word_count; i++)
        if (more->words[i])
            set->words[i] |= more->words[i];
}

uint64_t page_set_count(const struct page_set *set)
{
    uint64_t count = 0;
    for (size_t i = 0; i < set->word_count; i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

void page_set_add(struct page_set *set, uint64_t page, uint64_t count)
{
    for (uint64_t end = page + count; page < end; page = (page | 63) + 1) {
        uint64_t bits = end - page >= 64 ? UINT64_MAX : (UINT64_C(1) << (end - page)) - 1;
        __atomic_fetch_or(&set->words[page / 64], bits << page % 64, __ATOMIC_SEQ_CST);
    }
}

uint32_t page_set_find(const struct page_set *set, uint32_t page, uint32_t end, bool present)
{
    for (; page < end; page = (page | 63) + 1) {
        uint64_t word = set->words[page / 64];
        uint64_t bits = (present ? word : ~word) >> page % 64;
        if (bits) {
            page += __builtin_ctzll(bits);
            break;
        }
    }
    return page < end ? page : end;
}
