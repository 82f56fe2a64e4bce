/* The host's greeting: the time, the shared folders, the network's addresses, and a seed. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "guest/agent/job.h"

#define CLOCK_TOLERANCE_NS 100000000

struct greeting {
    int64_t clock_error_ns;
    bool network, has_entropy;
    uint8_t entropy[AGENT_ENTROPY_SIZE];
    struct share shares[SHARES_MAX];
    unsigned share_count;
    struct network_addresses addresses;
    uint64_t epoch, worker_id;
};

static void clock_correct(int64_t error_ns)
{
    if (llabs(error_ns) < CLOCK_TOLERANCE_NS)
        return;
    int64_t right = clock_real_ns() + error_ns;
    clock_settime(CLOCK_REALTIME, &(struct timespec){right / 1000000000, right % 1000000000});
}

/* The kernel also reseeds on a new VM generation id, but a command could run before it does. */
static void random_reseed(const uint8_t *entropy, struct setup *setup)
{
    struct {
        int bits, size;
        uint8_t bytes[AGENT_ENTROPY_SIZE];
    } seed = {.bits = 8 * AGENT_ENTROPY_SIZE, .size = AGENT_ENTROPY_SIZE};
    memcpy(seed.bytes, entropy, sizeof seed.bytes);
    int device = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (device < 0 || ioctl(device, RNDADDENTROPY, &seed) != 0 || ioctl(device, RNDRESEEDCRNG) != 0)
        (void)snprintf(setup->failure, sizeof setup->failure, AGENT_RESEED_FAILURE ": %s",
                       strerror(errno));
    if (device >= 0)
        close(device);
}

static void greeting_add_address(struct greeting *greeting, const struct frame *frame)
{
    struct network_addresses *addresses = &greeting->addresses;
    if (frame->size == sizeof *addresses->list && addresses->count < NETWORKS_MAX)
        memcpy(&addresses->list[addresses->count++], frame->payload, frame->size);
}

static void greeting_add_share(struct greeting *greeting, const struct frame *frame)
{
    const char *name = (const char *)frame->payload + 4;
    if (frame->size < 4 || 4 + strlen(name) >= frame->size || greeting->share_count == SHARES_MAX)
        return;
    greeting->shares[greeting->share_count++] = (struct share){
        .name = strdup(name),
        .mount_point = strdup(name + strlen(name) + 1),
        .read_only = frame_number(frame, 0),
    };
}

static bool greeting_read(struct greeting *greeting, int stream, struct frame *frame)
{
    while (frame_read(stream, frame)) {
        switch (frame->type) {
        case AGENT_CLOCK:
            greeting->clock_error_ns =
                (int64_t)(frame_wide_number(frame, 0) * 1000000000 + frame_number(frame, 2)) -
                clock_real_ns();
            break;
        case AGENT_NETWORK: greeting->network = true; break;
        case AGENT_ADDRESS: greeting_add_address(greeting, frame); break;
        case AGENT_SHARE: greeting_add_share(greeting, frame); break;
        case AGENT_WAITER:
            shares_check_waiter(frame_wide_number(frame, 0), frame_number(frame, 2));
            break;
        case AGENT_ENTROPY:
            greeting->has_entropy = frame->size == sizeof greeting->entropy;
            memcpy(greeting->entropy, frame->payload, sizeof greeting->entropy);
            break;
        case AGENT_WORKER: greeting->worker_id = frame_wide_number(frame, 0); break;
        case AGENT_EPOCH: greeting->epoch = frame_wide_number(frame, 0); return true;
        default: break;
        }
    }
    return false;
}

/* Outer mount points first, so that they do not hide inner ones. */
static int shares_compare(const void *one, const void *other)
{
    return strcmp(((const struct share *)one)->mount_point,
                  ((const struct share *)other)->mount_point);
}

static void greeting_apply(const struct greeting *greeting, struct setup *setup)
{
    /* A new worker means a restore or a fork, which leaves the jobs' owners behind. An agent that
     * has just started has no earlier id to compare with. */
    if (setup->is_greeted && greeting->worker_id != setup->worker_id)
        job_table_disown();
    if (greeting->epoch != setup->epoch)
        clock_correct(greeting->clock_error_ns);
    if (greeting->epoch != setup->epoch || setup->failure[0]) {
        shares_apply(setup, greeting->shares, greeting->share_count);
        if (greeting->has_entropy)
            random_reseed(greeting->entropy, setup);
    }
    if (greeting->network && !setup->is_greeted)
        network_await();
    network_apply(&setup->addresses, &greeting->addresses, greeting->epoch != setup->epoch);
    setup->is_greeted = true;
    setup->worker_id = greeting->worker_id;
    setup->epoch = greeting->epoch;
}

bool setup_greet(struct setup *setup, int stream, struct frame *frame)
{
    struct greeting greeting = {0};
    bool whole = greeting_read(&greeting, stream, frame);
    qsort(greeting.shares, greeting.share_count, sizeof *greeting.shares, shares_compare);
    if (whole)
        greeting_apply(&greeting, setup);
    for (unsigned i = 0; i < greeting.share_count; i++) {
        free(greeting.shares[i].name);
        free(greeting.shares[i].mount_point);
    }
    return whole && frame_write_text(stream, AGENT_READY, AGENT_VERSION, setup->failure);
}
