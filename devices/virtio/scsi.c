/* virtio-scsi. Each disk is unit 0 of a target of its own. */
#include "devices/scsi/scsi.h"

#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/disk_controller.h"
#include "devices/virtio/virtio.h"

enum { CONTROL_QUEUE, EVENT_QUEUE, FIRST_REQUEST_QUEUE, QUEUE_SIZE = 256 };
enum { REQUEST_AT_CDB = 19, RESPONSE_AT_STATUS = 10, RESPONSE_AT_SENSE = 12 };
enum { CONFIG_AT_SENSE_SIZE = 20, CONFIG_AT_CDB_SIZE = 24, CONFIG_SIZE = 36 };
enum { DEFAULT_SENSE_SIZE = 96, DEFAULT_CDB_SIZE = 32, FIELD_SIZE_MAX = 255 };
enum { RESPONSE_OK, RESPONSE_OVERRUN, RESPONSE_BAD_TARGET = 3 };
enum { CONTROL_TASK_MANAGEMENT = 0, STATUS_CHECK_CONDITION = 2 };

struct job {
    struct scsi_command command;
    struct virtio_chain chain;
    struct job *next_spare;
};

/* Guarded by its queue's lock. */
struct lane {
    struct controller *controller;
    struct virtio_queue *queue;
    struct job *spare;
    unsigned in_flight;
};

struct controller {
    struct virtio *virtio;
    struct disk_set set;
    _Atomic uint32_t sense_size, cdb_size;
    struct virtio_chain control;
    unsigned lane_count;
    struct lane lanes[];
};

static void respond(struct lane *lane, struct job *job, uint8_t response)
{
    const struct scsi_command *command = &job->command;
    const struct dma_list *writable = &job->chain.writable;
    uint64_t room = writable->size - command->from_device_start;
    uint64_t offered = room ?: job->chain.readable.size - command->to_device_start;
    uint8_t header[RESPONSE_AT_SENSE + SCSI_SENSE_SIZE] = {0};
    uint32_t sense_size = 0;
    if (response == RESPONSE_OK && command->sense) {
        sense_size =
            (uint32_t)min_u64(SCSI_SENSE_SIZE, command->from_device_start - RESPONSE_AT_SENSE);
        header[RESPONSE_AT_STATUS] = STATUS_CHECK_CONDITION;
        scsi_format_sense(command->sense, header + RESPONSE_AT_SENSE);
    }
    store_le32(header, sense_size);
    store_le32(header + 4, (uint32_t)(offered - min_u64(offered, command->transferred)));
    header[RESPONSE_AT_STATUS + 1] = response;
    dma_list_write(writable, command->board, 0, header, RESPONSE_AT_SENSE + sense_size);
    virtio_queue_push(lane->queue, job->chain.head,
                      command->from_device_start + (uint32_t)min_u64(room, command->transferred));
}

/* Returns true if the job is over. */
static bool start_job(struct lane *lane, struct job *job)
{
    struct controller *controller = lane->controller;
    struct scsi_command *command = &job->command;
    uint8_t header[REQUEST_AT_CDB + SCSI_CDB_SIZE] = {0};
    command->to_device_start = REQUEST_AT_CDB + controller->cdb_size;
    command->from_device_start = RESPONSE_AT_SENSE + controller->sense_size;
    if (job->chain.readable.size < command->to_device_start ||
        job->chain.writable.size < command->from_device_start) {
        virtio_fail(controller->virtio);
        return true;
    }
    dma_list_read(&job->chain.readable, 0, header,
                  min_u64(sizeof header, command->to_device_start));
    if (header[0] != 1 || header[1] >= controller->set.count) {
        command->transferred = 0;
        respond(lane, job, RESPONSE_BAD_TARGET);
        return true;
    }
    command->disk = controller->set.disks[header[1]];
    command->wrong_unit = load_be16(header + 2) & 0x3fff;
    memcpy(command->cdb, header + REQUEST_AT_CDB, SCSI_CDB_SIZE);
    if (!scsi_start(command))
        return false;
    respond(lane, job, command->overrun ? RESPONSE_OVERRUN : RESPONSE_OK);
    return true;
}

static void finished(void *owner, struct block_request *list);

static struct job *spare_job(struct lane *lane)
{
    if (lane->spare)
        return lane->spare;
    struct job *job = lane->spare = calloc(1, sizeof *job);
    if (!job) {
        virtio_fail(lane->controller->virtio);
        return NULL;
    }
    job->command.request = (struct block_request){.finished = finished, .owner = lane};
    job->command.board = virtio_board(lane->controller->virtio);
    job->command.to_device = &job->chain.readable;
    job->command.from_device = &job->chain.writable;
    return job;
}

static void serve(struct lane *lane)
{
    for (struct job *job; (job = spare_job(lane));) {
        bool busy = lane->in_flight >= DISK_CONTROLLER_BUSY_DEPTH;
        if (!(busy ? virtio_queue_poll : virtio_queue_pop)(lane->queue, &job->chain))
            return;
        if (!start_job(lane, job)) {
            lane->spare = job->next_spare;
            lane->in_flight++;
        }
    }
}

static void finished(void *owner, struct block_request *list)
{
    struct lane *lane = owner;
    virtio_queue_lock(lane->queue);
    for (; list; list = list->next) {
        struct job *job = (struct job *)list;
        if (scsi_finish(&job->command))
            respond(lane, job, RESPONSE_OK);
        else
            virtio_queue_postpone(lane->queue, job->chain.head);
        job->next_spare = lane->spare;
        lane->spare = job;
        lane->in_flight--;
    }
    serve(lane);
    virtio_queue_unlock(lane->queue);
}

/* A started command cannot be recalled, so aborts and resets succeed once all have finished. */
static void serve_control(struct controller *controller)
{
    struct virtio_queue *queue = virtio_queue(controller->virtio, CONTROL_QUEUE);
    struct virtio_chain *chain = &controller->control;
    virtio_queue_lock(queue);
    while (virtio_queue_pop(queue, chain)) {
        uint32_t type = 0;
        const uint8_t all_well[5] = {0}; /* for the other types: no events, then the response */
        dma_list_read(&chain->readable, 0, &type, sizeof type);
        if (type == CONTROL_TASK_MANAGEMENT)
            disk_set_drain(&controller->set);
        size_t size = dma_list_write(&chain->writable, virtio_board(controller->virtio), 0,
                                     all_well, type == CONTROL_TASK_MANAGEMENT ? 1 : 5);
        virtio_queue_push(queue, chain->head, (uint32_t)size);
    }
    virtio_queue_unlock(queue);
}

static void notify(void *device, unsigned index)
{
    struct controller *controller = device;
    if (index == CONTROL_QUEUE)
        serve_control(controller);
    if (index < FIRST_REQUEST_QUEUE)
        return;
    struct lane *lane = &controller->lanes[index - FIRST_REQUEST_QUEUE];
    virtio_queue_lock(lane->queue);
    serve(lane);
    virtio_queue_unlock(lane->queue);
}

static void on_doorbell(void *device)
{
    for (unsigned i = 0; i < ((struct controller *)device)->lane_count; i++)
        notify(device, FIRST_REQUEST_QUEUE + i);
}

static void config_read(void *device, void *config)
{
    struct controller *controller = device;
    uint8_t *bytes = config;
    store_le32(bytes, controller->lane_count);
    store_le32(bytes + 4, QUEUE_SIZE - 2);                             /* segments */
    store_le32(bytes + 8, BLOCK_TRANSFER_MAX / BLOCK_SECTOR_SIZE - 1); /* sectors */
    store_le32(bytes + 12, QUEUE_SIZE);                                /* commands for each unit */
    store_le32(bytes + 16, 16);                                        /* the size of an event */
    store_le32(bytes + CONFIG_AT_SENSE_SIZE, controller->sense_size);
    store_le32(bytes + CONFIG_AT_CDB_SIZE, controller->cdb_size);
    store_le16(bytes + 30, (uint16_t)(controller->set.count - 1)); /* the last target */
}

static void config_write(void *device, unsigned offset, unsigned size, uint32_t value)
{
    struct controller *controller = device;
    if (size == 4 && value <= FIELD_SIZE_MAX && offset == CONFIG_AT_SENSE_SIZE)
        controller->sense_size = value;
    if (size == 4 && value <= FIELD_SIZE_MAX && offset == CONFIG_AT_CDB_SIZE)
        controller->cdb_size = value;
}

static void drain(void *device)
{
    disk_set_drain(&((struct controller *)device)->set);
}

static void pause_controller(void *device)
{
    block_on_doorbell(((struct controller *)device)->set.disks[0], NULL, device);
    drain(device);
}

static void resume_controller(void *device)
{
    block_on_doorbell(((struct controller *)device)->set.disks[0], on_doorbell, device);
}

static void reset(void *device)
{
    struct controller *controller = device;
    drain(controller);
    controller->sense_size = DEFAULT_SENSE_SIZE;
    controller->cdb_size = DEFAULT_CDB_SIZE;
}

static void controller_state(void *device, struct state *state)
{
    struct controller *controller = device;
    uint8_t sense_size = (uint8_t)controller->sense_size, cdb_size = (uint8_t)controller->cdb_size;
    state_u8(state, 1, &sense_size);
    state_u8(state, 2, &cdb_size);
    disk_set_state(&controller->set, state, 3);
    controller->sense_size = sense_size;
    controller->cdb_size = cdb_size;
}

static void destroy(void *device)
{
    struct controller *controller = device;
    pause_controller(controller);
    for (unsigned i = 0; i < controller->lane_count; i++) {
        for (struct job *job; (job = controller->lanes[i].spare); free(job)) {
            controller->lanes[i].spare = job->next_spare;
            scsi_command_free(&job->command);
            virtio_chain_free(&job->chain);
        }
    }
    virtio_chain_free(&controller->control);
    free(controller);
}

struct device *virtio_scsi_create(const struct disk_controller_config *config, struct error *error)
{
    unsigned lane_count = (unsigned)min_u64(config->cpu_count, DISK_CONTROLLER_QUEUES_MAX);
    struct virtio_type type = {.name = "virtio-scsi",
                               .id = 8,
                               .pci_class = 0x010000,
                               .queue_count = FIRST_REQUEST_QUEUE + lane_count,
                               .queue_size = QUEUE_SIZE,
                               .config_size = CONFIG_SIZE,
                               .is_notified_by_vcpu = true,
                               .notify = notify,
                               .config_read = config_read,
                               .config_write = config_write,
                               .reset = reset,
                               .pause = pause_controller,
                               .resume = resume_controller,
                               .state = controller_state,
                               .destroy = destroy};
    struct controller *controller =
        calloc(1, sizeof *controller + lane_count * sizeof(struct lane));
    if (!controller) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for virtio-scsi");
        return NULL;
    }
    if (disk_set_init(&controller->set, config, error))
        controller->virtio =
            virtio_create(config->board, config->bus, config->slot, &type, controller, error);
    if (!controller->virtio) {
        free(controller);
        return NULL;
    }
    controller->lane_count = lane_count;
    for (unsigned i = 0; i < lane_count; i++)
        controller->lanes[i] =
            (struct lane){.controller = controller,
                          .queue = virtio_queue(controller->virtio, FIRST_REQUEST_QUEUE + i)};
    reset(controller);
    virtio_signal_queues(controller->virtio, FIRST_REQUEST_QUEUE, block_doorbell(config->disks[0]));
    return virtio_device(controller->virtio);
}
