/* Fetching commands and posting completions. A command is fetched only when its completion is
 * sure of an entry, so a finished one never waits. */
#include <stdlib.h>

#include "devices/nvme/nvme.h"

enum { DO_NOT_RETRY = 0x4000, SQ_DOORBELL = 0, CQ_DOORBELL = 1 };

static uint16_t next_index(const struct nvme_ring *ring, uint16_t index)
{
    return index + 1 == ring->size ? 0 : index + 1;
}

/* Linux keeps no shadows for the admin queues, so those go by the real doorbells. */
static void read_shadow(const struct nvme_ring *ring, uint16_t *index)
{
    uint32_t value = ring->shadow && ring->id ? *ring->shadow : *index;
    if (value < ring->size)
        *index = (uint16_t)value;
}

/* Asks the guest to ring when it moves `index`. Returns false if it has moved already. */
static bool ask_for_doorbell(struct nvme *nvme, const struct nvme_ring *ring, unsigned doorbell,
                             uint16_t *index)
{
    uint16_t before = *index;
    if (!ring->event)
        return true;
    *ring->event = before;
    board_ram_written(nvme->board, nvme->event_address + 4 * (2 * ring->id + doorbell), 4);
    read_shadow(ring, index);
    return *index == before;
}

static bool has_room(const struct nvme_cq *cq)
{
    const struct nvme_ring *ring = &cq->ring;
    unsigned filled = ring->tail - ring->head + (ring->tail < ring->head ? ring->size : 0);
    return filled + cq->promised + 1 < ring->size;
}

/* With shadows, the head doorbell rings only when the queue is full or drives a pin. */
static bool find_room(struct nvme_cq *cq)
{
    read_shadow(&cq->ring, &cq->ring.head);
    while (!has_room(cq)) {
        if (ask_for_doorbell(cq->nvme, &cq->ring, CQ_DOORBELL, &cq->ring.head)) {
            cq->starved = true;
            return false;
        }
    }
    return true;
}

void nvme_cq_update_intx(struct nvme_cq *cq)
{
    struct nvme_ring *ring = &cq->ring;
    bool pin = ring->entries && cq->interrupts && !pci_msix_enabled(cq->nvme->function);
    while (ring->entries && (pin || ring->id == 0) &&
           !ask_for_doorbell(cq->nvme, ring, CQ_DOORBELL, &ring->head))
        continue;
    bool asserting = pin && ring->head != ring->tail;
    if (asserting != cq->asserting)
        nvme_update_intx(cq->nvme, asserting ? 1 : -1, 0, 0);
    cq->asserting = asserting;
}

static void unlock_and_interrupt(struct nvme_cq *cq)
{
    bool notify = cq->posted && cq->interrupts && pci_msix_enabled(cq->nvme->function);
    unsigned vector = cq->vector;
    if (!notify || cq->asserting || cq->ring.id == 0)
        nvme_cq_update_intx(cq);
    cq->posted = false;
    uv_mutex_unlock(&cq->lock);
    if (notify)
        pci_msix_notify(cq->nvme->function, vector);
}

static void post(struct nvme_cq *cq, const struct nvme_job *job, enum nvme_status status)
{
    struct nvme_ring *ring = &cq->ring;
    size_t offset = (size_t)ring->tail * NVME_COMPLETION_SIZE;
    uint32_t *entry = (uint32_t *)(ring->entries + offset);
    uint32_t field = status ? status | DO_NOT_RETRY : 0;
    entry[0] = job->result;
    entry[1] = 0;
    entry[2] = job->sq->ring.head | (uint32_t)job->sq->ring.id << 16;
    __atomic_store_n(&entry[3], job->command.id | (field << 1 | cq->phase) << 16, __ATOMIC_RELEASE);
    board_ram_written(cq->nvme->board, ring->address + offset, NVME_COMPLETION_SIZE);
    ring->tail = next_index(ring, ring->tail);
    cq->phase ^= ring->tail == 0;
    cq->posted = true;
}

void nvme_job_release(struct nvme_cq *cq, struct nvme_job *job)
{
    job->next = cq->spare;
    cq->spare = job;
    cq->promised--;
}

static void run(struct nvme_cq *cq, struct nvme_job *job)
{
    job->result = 0;
    enum nvme_status status = job->command.flags ? NVME_INVALID_FIELD /* fused, or with an SGL */
                              : job->sq->ring.id ? nvme_start_io(cq->nvme, job)
                                                 : nvme_run_admin(cq->nvme, job);
    if (status == NVME_STARTED) {
        job->sq->in_flight++;
        return;
    }
    if (status != NVME_HELD)
        post(cq, job, status);
    nvme_job_release(cq, job);
}

static bool has_command(struct nvme *nvme, struct nvme_sq *sq)
{
    struct nvme_ring *ring = &sq->ring;
    read_shadow(ring, &ring->tail);
    if (ring->head == ring->tail && sq->in_flight < DISK_CONTROLLER_BUSY_DEPTH)
        ask_for_doorbell(nvme, ring, SQ_DOORBELL, &ring->tail);
    return ring->head != ring->tail;
}

static void serve(struct nvme_cq *cq, struct nvme_sq *sq)
{
    struct nvme *nvme = cq->nvme;
    struct nvme_ring *ring = &sq->ring;
    if (!ring->entries || nvme->paused || nvme->status & NVME_FATAL)
        return;
    /* A guest that keeps feeding the queue must not keep this thread. One lap is all that it can
     * have submitted without seeing a completion, and those are signalled only afterwards. */
    for (unsigned left = 2U * ring->size; left && has_command(nvme, sq) && find_room(cq); left--) {
        struct nvme_job *job = nvme_job_take(cq);
        if (!job) {
            nvme->status |= NVME_FATAL;
            return;
        }
        memcpy(&job->command, ring->entries + (size_t)ring->head * NVME_COMMAND_SIZE,
               NVME_COMMAND_SIZE);
        ring->head = next_index(ring, ring->head);
        job->sq = sq;
        run(cq, job);
        if (left == 1)
            ask_for_doorbell(nvme, ring, SQ_DOORBELL, &ring->tail);
    }
}

static void serve_all(struct nvme_cq *cq)
{
    struct nvme *nvme = cq->nvme;
    cq->starved = false;
    for (unsigned i = 0; i < nvme->queue_count; i++)
        if (nvme->sqs[i].cq == cq)
            serve(cq, &nvme->sqs[i]);
}

static void finished(void *owner, struct block_request *list)
{
    struct nvme_cq *cq = owner;
    uv_mutex_lock(&cq->lock);
    for (; list; list = list->next) {
        struct nvme_job *job = (struct nvme_job *)list;
        enum nvme_status status = nvme_finish_io(cq->nvme, job);
        job->sq->in_flight--;
        if (status == NVME_HELD) {
            job->next = job->sq->postponed;
            job->sq->postponed = job;
        } else {
            post(cq, job, status);
            nvme_job_release(cq, job);
        }
    }
    uv_cond_broadcast(&cq->progress);
    serve_all(cq);
    unlock_and_interrupt(cq);
}

struct nvme_job *nvme_job_take(struct nvme_cq *cq)
{
    struct nvme_job *job = cq->spare ?: calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->request.finished = finished;
    job->request.owner = cq;
    cq->spare = job->next;
    cq->promised++;
    return job;
}

static void ring_sq(struct nvme_sq *sq, uint32_t tail)
{
    struct nvme_cq *cq = sq->cq;
    if (!cq)
        return;
    uv_mutex_lock(&cq->lock);
    if (sq->cq == cq && tail < sq->ring.size) {
        sq->ring.tail = (uint16_t)tail;
        serve(cq, sq);
    }
    unlock_and_interrupt(cq);
}

static void ring_cq(struct nvme_cq *cq, uint32_t head)
{
    uv_mutex_lock(&cq->lock);
    if (cq->ring.entries && head < cq->ring.size) {
        cq->ring.head = (uint16_t)head;
        if (cq->starved)
            serve_all(cq);
    }
    unlock_and_interrupt(cq);
}

void nvme_ring_doorbell(struct nvme *nvme, unsigned index, uint32_t value)
{
    unsigned id = index / 2;
    if (id >= nvme->queue_count)
        return;
    /* Admin commands run from either admin doorbell, and no other queue can feed that one. */
    if (id == 0)
        uv_mutex_lock(&nvme->lock);
    if (index % 2 == SQ_DOORBELL)
        ring_sq(&nvme->sqs[id], value);
    else
        ring_cq(&nvme->cqs[id], value);
    if (id == 0)
        uv_mutex_unlock(&nvme->lock);
}

/* Only the submission queues need serving. A completion queue's head matters while the queue is
 * full, and serve() then reads it; or while the queue drives a pin, which unlock_and_interrupt()
 * handles. */
void nvme_ring_shadows(void *controller)
{
    struct nvme *nvme = controller;
    for (unsigned id = 1; id < nvme->queue_count; id++) {
        struct nvme_sq *sq = &nvme->sqs[id];
        struct nvme_cq *cq = sq->cq;
        if (!cq)
            continue;
        uv_mutex_lock(&cq->lock);
        if (sq->cq == cq)
            serve(cq, sq);
        unlock_and_interrupt(cq);
    }
}

void nvme_sq_resume(struct nvme_sq *sq)
{
    struct nvme_cq *cq = sq->cq;
    if (!cq)
        return;
    uv_mutex_lock(&cq->lock);
    for (struct nvme_job *job; (job = sq->postponed); run(cq, job))
        sq->postponed = job->next;
    serve(cq, sq);
    unlock_and_interrupt(cq);
}
