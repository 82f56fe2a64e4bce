#include "vmm/soft/watch.h"

#include <string.h>

#include "vmm/soft/tlb.h"

/* A page that takes this many writes beside its code has probably become data. The limit doubles
 * each time, for pages that really hold both. */
enum { FIRST_WRITE_LIMIT = 16, LAST_WRITE_LIMIT = 1 << 20 };

static struct soft_page **bucket(struct soft_cache *cache, uint64_t frame)
{
    return &cache->pages[frame / X86_PAGE_SIZE % SOFT_PAGE_BUCKETS];
}

static struct soft_page *find(struct soft_cache *cache, uint64_t frame)
{
    struct soft_page *page = __atomic_load_n(bucket(cache, frame), __ATOMIC_ACQUIRE);
    while (page && page->frame != frame)
        page = page->next;
    return page;
}

static uint64_t *code_word(struct soft_cache *cache, uint64_t frame)
{
    return &cache->code_frames[frame / X86_PAGE_SIZE % SOFT_FRAME_BITS / 64];
}

static uint64_t code_bit(uint64_t frame)
{
    return 1ull << frame / X86_PAGE_SIZE % 64;
}

static bool may_have_code(struct soft_cache *cache, uint64_t frame)
{
    return __atomic_load_n(code_word(cache, frame), __ATOMIC_RELAXED) & code_bit(frame);
}

/* Frames that share a bit also share a bucket. */
static void update_code_bit(struct soft_cache *cache, uint64_t frame)
{
    uint64_t *word = code_word(cache, frame), bits = *word & ~code_bit(frame);
    for (const struct soft_page *page = *bucket(cache, frame); page; page = page->next)
        if (page->has_code && code_word(cache, page->frame) == word)
            bits |= code_bit(frame);
    __atomic_store_n(word, bits, __ATOMIC_SEQ_CST);
}

struct soft_page *soft_watched(struct soft_cache *cache, uint64_t frame)
{
    struct soft_page *page = may_have_code(cache, frame) ? find(cache, frame) : NULL;
    return page && __atomic_load_n(&page->has_code, __ATOMIC_RELAXED) ? page : NULL;
}

static uint64_t checksum(const uint8_t *bytes)
{
    uint64_t sum = 0;
    for (unsigned at = 0; at < X86_PAGE_SIZE; at += 8)
        sum = ((sum << 23 | sum >> 41) + *(const volatile uint64_t *)(bytes + at)) *
              0x9e3779b97f4a7c15;
    return sum;
}

/* A vCPU that has passed its TLB check writes whatever we do now. Waiting for it would stall every
 * translation, so it looks afterwards whether the page has changed. */
static void forbid_writes(struct soft *soft, struct soft_page *page, const uint8_t *bytes)
{
    uint64_t writers = 0;
    for (unsigned i = 0; i < soft->cpu_count; i++) {
        if (soft_tlb_forbid_writes(soft->cpus[i], page->frame) &&
            __atomic_load_n(&soft->cpus[i]->active, __ATOMIC_SEQ_CST)) {
            writers |= 1ull << i;
            soft_tell(soft->cpus[i], SOFT_ASK_RECHECK);
        }
    }
    if (writers && !page->late_writers) {
        page->next_suspect = soft->cache.suspects;
        soft->cache.suspects = page;
    }
    page->late_writers |= writers;
    page->bytes = bytes;
    if (page->late_writers)
        page->checksum = checksum(bytes);
}

struct soft_page *soft_watch_page(struct soft *soft, const struct soft_source_page *source)
{
    uint64_t frame = source->frame;
    struct soft_page *page = find(&soft->cache, frame), **first = bucket(&soft->cache, frame);
    if (!page) {
        page = soft_cache_record(&soft->cache, sizeof *page);
        page->frame = frame;
        page->write_limit = FIRST_WRITE_LIMIT;
        page->next = *first;
        __atomic_store_n(first, page, __ATOMIC_RELEASE);
    }
    if (!page->has_code) {
        __atomic_store_n(&page->has_code, true, __ATOMIC_SEQ_CST);
        update_code_bit(&soft->cache, frame);
        forbid_writes(soft, page, source->bytes);
    }
    return page;
}

unsigned soft_page_id(const struct soft_page *page, unsigned mode)
{
    const struct soft_page_id *id = __atomic_load_n(&page->ids, __ATOMIC_ACQUIRE);
    while (id && id->mode != (mode & ~SOFT_MODE_VARIANT))
        id = id->next;
    return id ? id->id : 0;
}

unsigned soft_give_page_id(struct soft_cache *cache, struct soft_page *page, unsigned mode)
{
    if (!soft_page_id(page, mode)) {
        struct soft_page_id *id = soft_cache_record(cache, sizeof *id);
        *id = (struct soft_page_id){page->ids, mode & ~SOFT_MODE_VARIANT, cache->ids_used++};
        cache->pages_by_id[id->id] = page;
        __atomic_store_n(&page->ids, id, __ATOMIC_RELEASE);
    }
    return soft_page_id(page, mode);
}

/* The bits of one word of a page's bitmap that lie from `offset` up to `end`. */
static uint64_t bits_in_word(unsigned word, unsigned offset, unsigned end)
{
    uint64_t bits = word == offset / 64 ? UINT64_MAX << offset % 64 : UINT64_MAX;
    return word == (end - 1) / 64 ? bits & UINT64_MAX >> (63 - (end - 1) % 64) : bits;
}

void soft_watch_bytes(struct soft_page *page, unsigned offset, unsigned size)
{
    for (unsigned word = offset / 64; word * 64 < offset + size; word++)
        page->code[word] |= bits_in_word(word, offset, offset + size);
}

static bool touches_code(const struct soft_page *page, unsigned offset, unsigned size)
{
    for (unsigned word = offset / 64; word * 64 < offset + size; word++)
        if (page->code[word] & bits_in_word(word, offset, offset + size))
            return true;
    return false;
}

bool soft_write_is_harmless(struct soft_page *page, unsigned offset, unsigned size)
{
    return !touches_code(page, offset, size) &&
           __atomic_add_fetch(&page->writes, 1, __ATOMIC_RELAXED) < page->write_limit;
}

void soft_invalidate(struct soft *soft, struct soft_page *page)
{
    for (const struct soft_page_id *id = page->ids; id; id = id->next)
        __atomic_store_n(&soft->cache.retired[id->id], true, __ATOMIC_RELAXED);
    __atomic_store_n(&page->ids, NULL, __ATOMIC_RELEASE);
    memset(page->code, 0, sizeof page->code);
    memset(page->starts, 0, sizeof page->starts);
    if (page->writes < page->write_limit)
        page->write_limit = FIRST_WRITE_LIMIT;
    else if (page->write_limit < LAST_WRITE_LIMIT)
        page->write_limit *= 2;
    page->writes = 0;
    __atomic_store_n(&page->has_code, false, __ATOMIC_RELEASE);
    update_code_bit(&soft->cache, page->frame);
    soft->cache.pages_invalidated++;
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_tell(soft->cpus[i], SOFT_ASK_FORGET_CODE);
}

void soft_recheck_pages(struct soft_cpu *cpu)
{
    struct soft_cache *cache = &cpu->soft->cache;
    uv_mutex_lock(&cache->lock);
    for (struct soft_page **link = &cache->suspects, *page; (page = *link);) {
        if (page->late_writers >> cpu->x86.index & 1 && page->has_code &&
            checksum(page->bytes) != page->checksum)
            soft_invalidate(cpu->soft, page);
        page->late_writers &= ~(1ull << cpu->x86.index);
        if (page->late_writers)
            link = &page->next_suspect;
        else
            *link = page->next_suspect;
    }
    uv_mutex_unlock(&cache->lock);
}

void soft_report_write(struct soft *soft, uint64_t address, uint64_t size)
{
    struct soft_cache *cache = &soft->cache;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (uint64_t end = address + size, next; address < end; address = next) {
        uint64_t frame = address & ~(uint64_t)X86_PAGE_OFFSET;
        next = end - frame < X86_PAGE_SIZE ? end : frame + X86_PAGE_SIZE;
        /* Without the lock, the cache may be emptied under us: look no further than this. */
        if (!may_have_code(cache, frame))
            continue;
        uv_mutex_lock(&cache->lock);
        struct soft_page *page = soft_watched(cache, frame);
        if (page && !soft_write_is_harmless(page, address - frame, next - address))
            soft_invalidate(soft, page);
        uv_mutex_unlock(&cache->lock);
    }
}
