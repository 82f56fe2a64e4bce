/* Admin commands. All but the event request finish at once. */
#include "devices/nvme/nvme.h"

enum {
    DELETE_SQ = 0x00,
    CREATE_SQ = 0x01,
    GET_LOG_PAGE = 0x02,
    DELETE_CQ = 0x04,
    CREATE_CQ = 0x05,
    IDENTIFY = 0x06,
    ABORT = 0x08,
    SET_FEATURES = 0x09,
    GET_FEATURES = 0x0a,
    EVENT_REQUEST = 0x0c,
    DOORBELL_BUFFER_CONFIG = 0x7c,
};

enum { CONTIGUOUS = 1, INTERRUPTS = 2, NOT_ABORTED = 1 };
enum { FEATURE_LBA_RANGES = 3, FEATURE_QUEUES = 7, FEATURE_VECTOR = 9 };

static enum nvme_status create_queue(struct nvme *nvme, const struct nvme_command *command)
{
    unsigned id = command->dword10 & 0xffff;
    unsigned size = (command->dword10 >> 16) + 1;
    if (!(command->dword11 & CONTIGUOUS))
        return NVME_INVALID_FIELD;
    if (command->opcode == CREATE_SQ)
        return nvme_sq_create(nvme, id, command->prp[0], size, command->dword11 >> 16);
    bool interrupts = command->dword11 & INTERRUPTS;
    return nvme_cq_create(nvme, id, command->prp[0], size, interrupts ? command->dword11 >> 16 : 0,
                          interrupts);
}

static enum nvme_status delete_queue(struct nvme *nvme, const struct nvme_command *command)
{
    unsigned id = command->dword10 & 0xffff;
    bool submission = command->opcode == DELETE_SQ;
    if (id == 0 || id >= nvme->queue_count ||
        !(submission ? nvme->sqs[id].ring : nvme->cqs[id].ring).entries)
        return NVME_INVALID_QUEUE;
    if (submission) {
        nvme_sq_delete(&nvme->sqs[id]);
        return NVME_SUCCESS;
    }
    for (unsigned i = 0; i < nvme->queue_count; i++)
        if (nvme->sqs[i].cq == &nvme->cqs[id])
            return NVME_QUEUE_IN_USE;
    nvme_cq_delete(&nvme->cqs[id]);
    return NVME_SUCCESS;
}

/* The mandatory features are kept, but only the write cache changes what the controller does. */
static enum nvme_status access_feature(struct nvme *nvme, struct nvme_job *job)
{
    const struct nvme_command *command = &job->command;
    unsigned feature = command->dword10 & 0xff;
    bool setting = command->opcode == SET_FEATURES;
    if (feature == 0 || feature == FEATURE_LBA_RANGES || feature >= NVME_FEATURES)
        return NVME_INVALID_FIELD;
    if (setting && command->dword10 >> 31)
        return NVME_NOT_SAVEABLE;
    if (feature == FEATURE_QUEUES)
        job->result = (nvme->queue_count - 2) * 0x10001;
    else if (feature == FEATURE_VECTOR)
        job->result = command->dword11 & 0xffff;
    else if (setting)
        __atomic_store_n(&nvme->features[feature], command->dword11, __ATOMIC_RELAXED);
    else
        job->result = nvme->features[feature];
    return NVME_SUCCESS;
}

enum nvme_status nvme_run_admin(struct nvme *nvme, struct nvme_job *job)
{
    const struct nvme_command *command = &job->command;
    switch (command->opcode) {
    case CREATE_SQ:
    case CREATE_CQ: return create_queue(nvme, command);
    case DELETE_SQ:
    case DELETE_CQ: return delete_queue(nvme, command);
    case GET_LOG_PAGE: return nvme_get_log(nvme, job);
    case IDENTIFY: return nvme_identify(nvme, job);
    case ABORT: job->result = NOT_ABORTED; return NVME_SUCCESS;
    case SET_FEATURES:
    case GET_FEATURES: return access_feature(nvme, job);
    case EVENT_REQUEST:
        if (nvme->event_requests == NVME_EVENT_REQUESTS_MAX)
            return NVME_TOO_MANY_EVENT_REQUESTS;
        nvme->event_requests++;
        return NVME_HELD; /* nothing ever happens to this controller */
    case DOORBELL_BUFFER_CONFIG: return nvme_set_shadows(nvme, command->prp[0], command->prp[1]);
    default: return NVME_INVALID_OPCODE;
    }
}
