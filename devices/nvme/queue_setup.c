/* Making, deleting and saving queues. A load makes them again as a guest would. */
#include "devices/nvme/nvme.h"

static void attach_shadow(struct nvme *nvme, struct nvme_ring *ring, bool completion)
{
    uint64_t offset = 4 * (2U * ring->id + completion);
    bool on = ring->entries && nvme->shadow_address;
    ring->shadow = on ? board_ram(nvme->board, nvme->shadow_address + offset, 4) : NULL;
    ring->event = on ? board_ram(nvme->board, nvme->event_address + offset, 4) : NULL;
}

static enum nvme_status check_ring(struct nvme *nvme, struct nvme_ring *ring, unsigned id,
                                   uint64_t address, unsigned size, size_t entry_size)
{
    if (size < 2 || size > (id ? NVME_QUEUE_SIZE_MAX : NVME_ADMIN_QUEUE_SIZE_MAX))
        return NVME_INVALID_QUEUE_SIZE;
    if (address % NVME_PAGE_SIZE)
        return NVME_INVALID_PRP_OFFSET;
    *ring = (struct nvme_ring){.address = address,
                               .entries = board_ram(nvme->board, address, size * entry_size),
                               .id = (uint16_t)id,
                               .size = (uint16_t)size};
    attach_shadow(nvme, ring, entry_size == NVME_COMPLETION_SIZE);
    return ring->entries ? NVME_SUCCESS : NVME_INVALID_FIELD;
}

/* A new queue starts at 0, whatever an earlier one left in the shadows. */
static void clear_shadow(struct nvme *nvme, const struct nvme_ring *ring, bool completion)
{
    uint64_t offset = 4 * (2U * ring->id + completion);
    if (ring->shadow) {
        board_ram_write(nvme->board, nvme->shadow_address + offset, &(uint32_t){0}, 4);
        board_ram_write(nvme->board, nvme->event_address + offset, &(uint32_t){0}, 4);
    }
}

enum nvme_status nvme_cq_create(struct nvme *nvme, unsigned id, uint64_t address, unsigned size,
                                unsigned vector, bool interrupts)
{
    if (id >= nvme->queue_count || nvme->cqs[id].ring.entries)
        return NVME_INVALID_QUEUE;
    if (vector >= nvme->queue_count)
        return NVME_INVALID_VECTOR;
    struct nvme_ring ring;
    enum nvme_status status = check_ring(nvme, &ring, id, address, size, NVME_COMPLETION_SIZE);
    if (status)
        return status;
    clear_shadow(nvme, &ring, true);
    struct nvme_cq *cq = &nvme->cqs[id];
    uv_mutex_lock(&cq->lock);
    cq->ring = ring;
    cq->vector = (uint16_t)vector;
    cq->interrupts = interrupts;
    cq->phase = true;
    uv_mutex_unlock(&cq->lock);
    return NVME_SUCCESS;
}

enum nvme_status nvme_sq_create(struct nvme *nvme, unsigned id, uint64_t address, unsigned size,
                                unsigned cq_id)
{
    if (id >= nvme->queue_count || nvme->sqs[id].cq)
        return NVME_INVALID_QUEUE;
    if (cq_id >= nvme->queue_count || !nvme->cqs[cq_id].ring.entries || !id != !cq_id)
        return NVME_INVALID_COMPLETION_QUEUE;
    struct nvme_ring ring;
    enum nvme_status status = check_ring(nvme, &ring, id, address, size, NVME_COMMAND_SIZE);
    if (status)
        return status;
    clear_shadow(nvme, &ring, false);
    nvme->sqs[id].ring = ring;
    nvme->sqs[id].cq = &nvme->cqs[cq_id];
    return NVME_SUCCESS;
}

void nvme_sq_delete(struct nvme_sq *sq)
{
    struct nvme_cq *cq = sq->cq;
    if (!cq)
        return;
    uv_mutex_lock(&cq->lock);
    sq->ring.entries = NULL;
    while (sq->in_flight)
        uv_cond_wait(&cq->progress, &cq->lock);
    for (struct nvme_job *job; (job = sq->postponed); nvme_job_release(cq, job))
        sq->postponed = job->next;
    sq->cq = NULL;
    uv_mutex_unlock(&cq->lock);
}

void nvme_cq_delete(struct nvme_cq *cq)
{
    uv_mutex_lock(&cq->lock);
    cq->ring = (struct nvme_ring){0};
    nvme_cq_update_intx(cq);
    uv_mutex_unlock(&cq->lock);
}

/* Needs the admin queue's lock, or a machine that stands still. */
enum nvme_status nvme_set_shadows(struct nvme *nvme, uint64_t shadow, uint64_t event)
{
    if (!shadow || (shadow | event) % NVME_PAGE_SIZE ||
        !board_ram(nvme->board, shadow, NVME_PAGE_SIZE) ||
        !board_ram(nvme->board, event, NVME_PAGE_SIZE))
        return NVME_INVALID_FIELD;
    for (unsigned i = 1; i < nvme->queue_count; i++)
        uv_mutex_lock(&nvme->cqs[i].lock);
    nvme->shadow_address = shadow;
    nvme->event_address = event;
    for (unsigned i = 0; i < nvme->queue_count; i++) {
        attach_shadow(nvme, &nvme->sqs[i].ring, false);
        attach_shadow(nvme, &nvme->cqs[i].ring, true);
    }
    for (unsigned i = 1; i < nvme->queue_count; i++)
        uv_mutex_unlock(&nvme->cqs[i].lock);
    nvme_mark_doorbells(nvme);
    return NVME_SUCCESS;
}

static bool ring_state(struct nvme_ring *ring, struct state *state)
{
    state_u64(state, 1, &ring->address);
    state_u16(state, 2, &ring->size);
    state_u16(state, 3, &ring->head);
    state_u16(state, 4, &ring->tail);
    return state_check(state, ring->head < ring->size && ring->tail < ring->size,
                       "NVMe queue indexes");
}

static void cq_state(struct nvme *nvme, unsigned id, struct state *state)
{
    struct nvme_cq *cq = &nvme->cqs[id];
    struct nvme_ring ring = cq->ring;
    bool phase = cq->phase;
    state_u16(state, 5, &cq->vector);
    state_bool(state, 6, &cq->interrupts);
    state_bool(state, 7, &phase);
    if (!ring_state(&ring, state) || !state_loading(state) ||
        !state_check(state,
                     !nvme_cq_create(nvme, id, ring.address, ring.size, cq->vector, cq->interrupts),
                     "NVMe completion queue"))
        return;
    cq->ring.head = ring.head;
    cq->ring.tail = ring.tail;
    cq->phase = phase;
}

static void load_postponed(struct nvme_sq *sq, struct state *state)
{
    struct nvme_cq *cq = sq->cq;
    struct nvme_job **end = &sq->postponed;
    for (uint32_t i = 0; state_enter(state, 6, i); i++) {
        bool fits = sq->ring.id != 0 && cq->promised + 1 < cq->ring.size;
        struct nvme_job *job = fits ? nvme_job_take(cq) : NULL;
        if (job) {
            state_bytes(state, 1, &job->command, NVME_COMMAND_SIZE);
            job->sq = sq;
            job->next = NULL;
            *end = job;
            end = &job->next;
        }
        state_leave(state);
        if (!state_check(state, job != NULL, "postponed NVMe commands"))
            return;
    }
}

static void sq_state(struct nvme *nvme, unsigned id, struct state *state)
{
    struct nvme_sq *sq = &nvme->sqs[id];
    struct nvme_ring ring = sq->ring;
    uint16_t cq_id = sq->cq ? sq->cq->ring.id : 0;
    state_u16(state, 5, &cq_id);
    uint32_t index = 0;
    for (struct nvme_job *job = sq->postponed; job && state_enter(state, 6, index++);
         job = job->next) {
        state_bytes(state, 1, &job->command, NVME_COMMAND_SIZE); /* in the wire's layout */
        state_leave(state);
    }
    if (!ring_state(&ring, state) || !state_loading(state) ||
        !state_check(state, !nvme_sq_create(nvme, id, ring.address, ring.size, cq_id),
                     "NVMe submission queue"))
        return;
    sq->ring.head = ring.head;
    sq->ring.tail = ring.tail;
    load_postponed(sq, state);
}

void nvme_queues_state(struct nvme *nvme, struct state *state)
{
    bool loading = state_loading(state);
    for (unsigned i = 0; i < nvme->queue_count; i++) {
        if ((loading || nvme->cqs[i].ring.entries) && state_enter(state, 1, i)) {
            cq_state(nvme, i, state);
            state_leave(state);
        }
        if (state_enter(state, 2, i)) {
            state_bytes(state, 1, nvme->cqs[i].counters, sizeof nvme->cqs[i].counters);
            state_leave(state);
        }
    }
    for (unsigned i = 0; i < nvme->queue_count; i++) {
        if ((loading || nvme->sqs[i].cq) && state_enter(state, 3, i)) {
            sq_state(nvme, i, state);
            state_leave(state);
        }
    }
    /* Last, so that making the queues leaves the shadows in guest memory as they were saved. */
    uint64_t shadow = nvme->shadow_address, event = nvme->event_address;
    state_u64(state, 4, &shadow);
    state_u64(state, 5, &event);
    if (loading && shadow)
        state_check(state, !nvme_set_shadows(nvme, shadow, event), "NVMe shadow doorbells");
}
