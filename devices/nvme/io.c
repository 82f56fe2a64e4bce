/* The NVM command set. */
#include <stdlib.h>

#include "devices/nvme/nvme.h"

enum { FLUSH = 0, WRITE = 1, READ = 2, WRITE_ZEROES = 8, DATASET_MANAGEMENT = 9 };
enum { FORCE_UNIT_ACCESS = 1 << 30, DEALLOCATE = 4, RANGES_MAX = 256 };

static enum nvme_status add_page(struct nvme *nvme, struct nvme_job *job, uint64_t address,
                                 uint64_t size)
{
    if (address % (job->data.size ? NVME_PAGE_SIZE : 4))
        return NVME_INVALID_PRP_OFFSET;
    uint64_t piece = min_u64(size - job->data.size, NVME_PAGE_SIZE - address % NVME_PAGE_SIZE);
    return dma_list_add(&job->data, nvme->board, address, (uint32_t)piece) ? NVME_SUCCESS
                                                                           : NVME_TRANSFER_ERROR;
}

/* Follows a list of pages. The last entry of a list's page leads on, if more than one is left. */
static enum nvme_status add_list(struct nvme *nvme, struct nvme_job *job, uint64_t list,
                                 uint64_t size)
{
    for (unsigned alignment = 8; list % alignment == 0; alignment = NVME_PAGE_SIZE) {
        size_t room = (NVME_PAGE_SIZE - list % NVME_PAGE_SIZE) / 8;
        size_t wanted = align_up(size - job->data.size, NVME_PAGE_SIZE) / NVME_PAGE_SIZE;
        const volatile uint64_t *entries = board_ram(nvme->board, list, min_u64(room, wanted) * 8);
        if (!entries)
            return NVME_TRANSFER_ERROR;
        for (size_t i = 0; i < (wanted <= room ? wanted : room - 1); i++) {
            enum nvme_status status = add_page(nvme, job, entries[i], size);
            if (status)
                return status;
        }
        if (wanted <= room)
            return NVME_SUCCESS;
        list = entries[room - 1];
    }
    return NVME_INVALID_PRP_OFFSET;
}

enum nvme_status nvme_map_data(struct nvme *nvme, struct nvme_job *job, uint64_t size)
{
    if (size > NVME_PAGE_SIZE << NVME_TRANSFER_PAGES_LOG2)
        return NVME_INVALID_FIELD;
    dma_list_clear(&job->data);
    enum nvme_status status = add_page(nvme, job, job->command.prp[0], size);
    if (status || job->data.size == size)
        return status;
    return size - job->data.size <= NVME_PAGE_SIZE ? add_page(nvme, job, job->command.prp[1], size)
                                                   : add_list(nvme, job, job->command.prp[1], size);
}

static enum nvme_status to_range(const struct block *disk, uint64_t sector, uint64_t count,
                                 struct block_range *range)
{
    *range = (struct block_range){sector * BLOCK_SECTOR_SIZE, count * BLOCK_SECTOR_SIZE};
    return block_holds(disk, sector, count) ? NVME_SUCCESS : NVME_OUT_OF_RANGE;
}

static enum nvme_status prepare_range(struct nvme *nvme, struct nvme_job *job,
                                      const struct block *disk, enum block_operation operation)
{
    const struct nvme_command *command = &job->command;
    struct block_request *request = &job->request;
    request->operation = operation;
    request->write_through =
        command->dword12 & FORCE_UNIT_ACCESS ||
        !(__atomic_load_n(&nvme->features[NVME_FEATURE_WRITE_CACHE], __ATOMIC_RELAXED) & 1);
    enum nvme_status status = to_range(disk, command->dword10 | (uint64_t)command->dword11 << 32,
                                       (command->dword12 & 0xffff) + 1, &request->range);
    if (status || operation == BLOCK_WRITE_ZEROS)
        return status;
    status = nvme_map_data(nvme, job, request->range.size);
    request->buffers = job->data.buffers;
    request->buffer_count = job->data.count;
    return status;
}

static enum nvme_status prepare_discard(struct nvme *nvme, struct nvme_job *job,
                                        const struct block *disk)
{
    struct {
        uint32_t attributes, count;
        uint64_t sector;
    } ranges[RANGES_MAX];
    unsigned count = (job->command.dword10 & 0xff) + 1;
    if (!job->discards && !(job->discards = calloc(RANGES_MAX, sizeof *job->discards)))
        return NVME_INTERNAL_ERROR;
    enum nvme_status status = nvme_map_data(nvme, job, count * sizeof ranges[0]);
    dma_list_read(&job->data, 0, ranges, sizeof ranges);
    for (unsigned i = 0; i < count && !status; i++)
        status = to_range(disk, ranges[i].sector, ranges[i].count, &job->discards[i]);
    job->request.operation = BLOCK_DISCARD;
    job->request.write_through = false;
    job->request.discards = job->discards;
    job->request.discard_count = job->command.dword11 & DEALLOCATE ? count : 0; /* else, hints */
    return status;
}

static enum nvme_status prepare(struct nvme *nvme, struct nvme_job *job, const struct block *disk)
{
    enum nvme_status protection = block_is_read_only(disk) ? NVME_WRITE_PROTECTED : NVME_SUCCESS;
    switch (job->command.opcode) {
    case READ: return prepare_range(nvme, job, disk, BLOCK_READ);
    case WRITE: return protection ?: prepare_range(nvme, job, disk, BLOCK_WRITE);
    case WRITE_ZEROES: return protection ?: prepare_range(nvme, job, disk, BLOCK_WRITE_ZEROS);
    case DATASET_MANAGEMENT: return protection ?: prepare_discard(nvme, job, disk);
    case FLUSH: job->request.operation = BLOCK_FLUSH; return NVME_SUCCESS;
    default: return NVME_INVALID_OPCODE;
    }
}

enum nvme_status nvme_start_io(struct nvme *nvme, struct nvme_job *job)
{
    if (job->command.namespace - 1 >= nvme->set.count)
        return NVME_INVALID_NAMESPACE;
    struct block *disk = nvme->set.disks[job->command.namespace - 1];
    enum nvme_status status = prepare(nvme, job, disk);
    if (status)
        return status;
    return block_submit(disk, &job->request) ? nvme_finish_io(nvme, job) : NVME_STARTED;
}

enum nvme_status nvme_finish_io(struct nvme *nvme, struct nvme_job *job)
{
    const struct block_request *request = &job->request;
    bool read = request->operation == BLOCK_READ;
    if (read)
        dma_list_written(&job->data, nvme->board, request->range.size);
    if (request->status == BLOCK_HOST_FULL) {
        disk_report_host_full(nvme->board, nvme->set.disks[job->command.namespace - 1]);
        return NVME_HELD;
    }
    if (request->status == BLOCK_FAILED)
        return read ? NVME_READ_ERROR : NVME_WRITE_FAULT;
    if (read || request->operation == BLOCK_WRITE) {
        uint64_t *counters = job->sq->cq->counters;
        counters[read ? NVME_READS : NVME_WRITES]++;
        counters[read ? NVME_SECTORS_READ : NVME_SECTORS_WRITTEN] +=
            request->range.size / BLOCK_SECTOR_SIZE;
    }
    return NVME_SUCCESS;
}
