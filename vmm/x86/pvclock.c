#include "vmm/x86/pvclock.h"

#include <uv.h>

enum { NS_PER_MS = 1000000, NS_PER_S = 1000000000 };
enum { TSC_STABLE = 1, GUEST_STOPPED = 2 };

struct __attribute__((packed, may_alias)) time_record {
    uint32_t version, unused;
    uint64_t tsc, ns;
    uint32_t multiplier;
    int8_t shift;
    uint8_t flags, unused_too[2];
};

struct __attribute__((packed, may_alias)) wall_record {
    uint32_t version, seconds, nanoseconds;
};

/* Nanoseconds are (ticks << shift) * multiplier >> 32. */
struct scale {
    uint32_t multiplier;
    int shift;
};

static struct scale scale_of(uint32_t tsc_khz)
{
    /* Brings the frequency into (1 GHz, 2 GHz], where the multiplier uses all of its bits. */
    uint64_t ns = NS_PER_MS, ticks = tsc_khz;
    int shift = 0;
    for (; ticks > 2 * ns; shift--)
        ns *= 2;
    for (; ticks <= ns; shift++)
        ticks *= 2;
    return (struct scale){(ns << 32) / ticks, shift};
}

uint64_t x86_pvclock_ns(const struct x86_clock *clock, uint64_t tsc)
{
    struct scale scale = scale_of(clock->tsc_khz);
    uint64_t ticks = tsc - clock->tsc;
    ticks = scale.shift < 0 ? ticks >> -scale.shift : ticks << scale.shift;
    return clock->ns + (uint64_t)((unsigned __int128)ticks * scale.multiplier >> 32);
}

/* In both records an odd version tells a reader to try again. */
void x86_pvclock_fill(void *record, const struct x86_clock *clock, uint64_t tsc_adjust,
                      bool was_paused)
{
    volatile struct time_record *time = record;
    struct scale scale = scale_of(clock->tsc_khz);
    uint32_t version = time->version | 1;
    time->version = version;
    time->tsc = clock->tsc + tsc_adjust;
    time->ns = clock->ns;
    time->multiplier = scale.multiplier;
    time->shift = (int8_t)scale.shift;
    time->flags = TSC_STABLE | (time->flags & GUEST_STOPPED) | (was_paused ? GUEST_STOPPED : 0);
    time->version = version + 1;
}

void x86_pvclock_fill_wall(void *record, uint64_t zero_unix_ns)
{
    volatile struct wall_record *wall = record;
    uint32_t version = wall->version | 1;
    wall->version = version;
    wall->seconds = zero_unix_ns / NS_PER_S;
    wall->nanoseconds = zero_unix_ns % NS_PER_S;
    wall->version = version + 1;
}

/* Of several readings of the clock, the one that the TSC brackets most tightly. */
static struct x86_clock clocks_sample(void)
{
    struct x86_clock best = {0};
    uint64_t tightest = UINT64_MAX;
    for (unsigned attempt = 0; attempt < 64; attempt++) {
        uint64_t before = __builtin_ia32_rdtsc();
        uint64_t ns = uv_hrtime();
        uint64_t width = __builtin_ia32_rdtsc() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct x86_clock){.tsc = before + width / 2, .ns = ns};
        }
    }
    return best;
}

/* An older sample may be from before the host slept, which the two clocks count differently. */
enum { MEASURED_MS = 2, PREPARED_LIMIT_MS = 50 };

static _Thread_local struct x86_clock prepared;

void x86_host_tsc_prepare(void)
{
    prepared = clocks_sample();
}

uint32_t x86_host_tsc_khz(void)
{
    bool is_prepared = prepared.ns && uv_hrtime() - prepared.ns < PREPARED_LIMIT_MS * NS_PER_MS;
    struct x86_clock first = is_prepared ? prepared : clocks_sample();
    uint64_t passed_ms = (uv_hrtime() - first.ns) / NS_PER_MS;
    if (passed_ms < MEASURED_MS)
        uv_sleep(MEASURED_MS - passed_ms);
    struct x86_clock last = clocks_sample();
    uint64_t ns = last.ns - first.ns;
    return ((unsigned __int128)(last.tsc - first.tsc) * NS_PER_MS + ns / 2) / ns;
}
