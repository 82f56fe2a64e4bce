#include "host/ring.h"

#include <liburing.h>
#include <stdlib.h>

#include "host/linux/ring_reserve.h"

enum { DEPTH = 512, SUBMIT_BATCH = 4, BATCH = 64, RESERVE_LIMIT = 32 };

/* Rings that are made in advance, since the process's system call filter forbids making more. */
static struct {
    bool is_only_source;
    _Atomic int count;
    struct io_uring urings[RESERVE_LIMIT];
} reserve;

struct host_ring {
    struct io_uring uring;
    uv_poll_t poll;
    unsigned in_flight;
    host_ring_callback *callback;
    void *context;
};

static void reap(struct host_ring *ring)
{
    struct io_uring_cqe *entries[BATCH];
    struct host_ring_result results[BATCH];
    unsigned count;
    while ((count = io_uring_peek_batch_cqe(&ring->uring, entries, BATCH))) {
        for (unsigned i = 0; i < count; i++)
            results[i] =
                (struct host_ring_result){io_uring_cqe_get_data(entries[i]), entries[i]->res};
        io_uring_cq_advance(&ring->uring, count);
        ring->in_flight -= count;
        ring->callback(ring->context, results, count);
    }
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    reap(poll->data);
}

/* A ring's operations pass no system call filter, so it is held to the two that are needed. */
static bool restrict_and_enable(struct io_uring *uring)
{
    struct io_uring_restriction allowed[] = {
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV},
    };
    unsigned descriptor = (unsigned)uring->ring_fd;
    return io_uring_register(descriptor, IORING_REGISTER_RESTRICTIONS, allowed, 2) == 0 &&
           io_uring_register(descriptor, IORING_REGISTER_ENABLE_RINGS, NULL, 0) == 0;
}

static bool uring_open(struct io_uring *uring)
{
    if (io_uring_queue_init(DEPTH, uring, IORING_SETUP_R_DISABLED) != 0)
        return false;
    if (restrict_and_enable(uring))
        return true;
    io_uring_queue_exit(uring);
    return false;
}

void host_rings_reserve(unsigned count)
{
    reserve.is_only_source = true;
    while (count-- && reserve.count < RESERVE_LIMIT && uring_open(&reserve.urings[reserve.count]))
        reserve.count++;
}

static bool uring_take(struct io_uring *uring)
{
    if (!reserve.is_only_source)
        return uring_open(uring);
    int index = --reserve.count;
    if (index >= 0)
        *uring = reserve.urings[index];
    return index >= 0;
}

struct host_ring *host_ring_create(uv_loop_t *loop, host_ring_callback *callback, void *context)
{
    struct host_ring *ring = calloc(1, sizeof *ring);
    if (!ring || !uring_take(&ring->uring)) {
        free(ring);
        return NULL;
    }
    if (uv_poll_init(loop, &ring->poll, ring->uring.ring_fd) != 0) {
        io_uring_queue_exit(&ring->uring);
        free(ring);
        return NULL;
    }
    ring->callback = callback;
    ring->context = context;
    ring->poll.data = ring;
    uv_poll_start(&ring->poll, UV_READABLE, on_readable);
    return ring;
}

static void on_closed(uv_handle_t *handle)
{
    struct host_ring *ring = handle->data;
    io_uring_queue_exit(&ring->uring);
    free(ring);
}

void host_ring_destroy(struct host_ring *ring)
{
    uv_close((uv_handle_t *)&ring->poll, on_closed);
}

bool host_ring_add(struct host_ring *ring, bool write, uv_file file, const uv_buf_t *buffers,
                   unsigned count, uint64_t offset, void *tag)
{
    struct io_uring_sqe *entry = ring->in_flight < DEPTH ? io_uring_get_sqe(&ring->uring) : NULL;
    if (!entry)
        return false;
    io_uring_prep_rw(write ? IORING_OP_WRITEV : IORING_OP_READV, entry, file, buffers, count,
                     offset);
    io_uring_sqe_set_data(entry, tag);
    ring->in_flight++;
    /* Submit in small batches, so that the drive is not idle while a long one is being queued. */
    if (io_uring_sq_ready(&ring->uring) >= SUBMIT_BATCH)
        io_uring_submit(&ring->uring);
    return true;
}

void host_ring_submit(struct host_ring *ring)
{
    /* The kernel stops at an entry that fails, and refuses all while it is short of memory. */
    while (io_uring_sq_ready(&ring->uring))
        if (io_uring_submit(&ring->uring) < 0)
            uv_sleep(1);
    reap(ring);
}
