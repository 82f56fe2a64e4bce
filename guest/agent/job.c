#include "guest/agent/job.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* This is twice as long as a client tries to reconnect after it has lost the service. */
#define OWNER_TIMEOUT_MS 120000

/* One poll may add a frame from each of the two output pipes. */
#define OUTPUT_PER_POLL_MAX (2 * JOB_FRAME_MAX)

struct job {
    const struct request *request;
    struct frame *frame;
    int listener;
    int64_t started_ns;
    struct job_process process;
    struct job_log log;
    struct job_client clients[JOB_CLIENTS_MAX];

    /* While a job has an owner, it drops no output that the owner may still need. */
    bool has_owner, is_forgotten;
    uint64_t received;
    int64_t owner_deadline_ms; /* 0 unless the owner is away */
};

static size_t status_write(const struct job *job, uint8_t *status)
{
    uint32_t numbers[AGENT_STATUS_FIELD_COUNT] = {
        [AGENT_STATUS_TERMINAL] = job->request->terminal,
        [AGENT_STATUS_DETACHED] = !job->has_owner,
        [AGENT_STATUS_ENDED] = job->process.stage == PROCESS_ENDED,
    };
    job_process_outcome(&job->process, numbers + AGENT_STATUS_EXIT_CODE);
    for (size_t i = 0; i < AGENT_STATUS_FIELD_COUNT; i++)
        agent_number_store(status + 4 * i, numbers[i]);
    agent_wide_store(status + sizeof *numbers * AGENT_STATUS_TAKEN, job->process.input_taken);
    agent_wide_store(status + sizeof *numbers * AGENT_STATUS_LOG_SIZE, job->log.end);
    agent_wide_store(status + sizeof *numbers * AGENT_STATUS_STARTED, (uint64_t)job->started_ns);

    size_t size = sizeof numbers;
    const char *text = job->request->job;
    for (char **next = job->request->arguments; text && size < AGENT_STATUS_MAX; text = *next++) {
        size_t length = strnlen(text, AGENT_STATUS_MAX - size - 1);
        memcpy(status + size, text, length);
        status[size + length] = 0;
        size += length + 1;
    }
    return size;
}

static struct job_client *client_with(struct job *job, uint32_t flag)
{
    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++)
        if (job->clients[i].stream >= 0 && job->clients[i].flags & flag)
            return &job->clients[i];
    return NULL;
}

static bool client_add(struct job *job, int stream, const struct join *join)
{
    /* An owner that reconnects replaces its earlier stream, whose end we may not have seen yet. */
    struct job_client *client = client_with(job, join->flags & AGENT_JOIN_OWNER);
    if (client)
        job_client_close(client);
    client = job->clients;
    while (client < job->clients + JOB_CLIENTS_MAX && client->stream >= 0)
        client++;
    if (client == job->clients + JOB_CLIENTS_MAX ||
        !job_client_open(client, stream, join, &job->log, &job->process))
        return false;
    if (join->flags & AGENT_JOIN_OWNER) {
        job_process_drop_input(&job->process);
        job->has_owner = true;
        job->received = client->position;
        job->owner_deadline_ms = 0;
    }
    uint8_t status[AGENT_STATUS_MAX];
    if (job->listener >= 0)
        job_client_queue(client, AGENT_STATUS, status, status_write(job, status));
    return true;
}

static void client_drop(struct job *job, struct job_client *client)
{
    if (client->flags & AGENT_JOIN_OWNER) {
        job->is_forgotten |= job->listener < 0;
        job->owner_deadline_ms = clock_monotonic_ms() + OWNER_TIMEOUT_MS;
    }
    job_client_close(client);
}

static void owner_forget(struct job *job)
{
    struct job_client *owner = client_with(job, AGENT_JOIN_OWNER);
    if (owner)
        job_client_close(owner);
    job->has_owner = false;
    job->owner_deadline_ms = 0;
}

static bool client_receive(struct job *job, struct job_client *client)
{
    const struct frame *frame = job->frame;
    if (!frame_read(client->stream, job->frame))
        return false;
    bool is_owner = client->flags & AGENT_JOIN_OWNER;
    if (is_owner && frame->type == AGENT_RECEIPT)
        job->received = frame_wide_number(frame, 0);
    else if (is_owner && frame->type == AGENT_RELEASE)
        job->is_forgotten = true;
    else if (client->flags & AGENT_JOIN_INPUT && job_process_has_input_room(&job->process))
        job_process_handle_frame(&job->process, frame);
    return true;
}

static bool client_may_send(const struct job *job, const struct job_client *client)
{
    return !(client->flags & AGENT_JOIN_INPUT) || job_process_has_input_room(&job->process);
}

static void client_flush(struct job *job, struct job_client *client)
{
    if (!job_client_send(client, &job->log, &job->process)) {
        client_drop(job, client);
        return;
    }
    /* An owner's stream stays open for its AGENT_RELEASE. */
    bool stays_open = client->flags & AGENT_JOIN_OWNER && job->listener >= 0;
    if (client->has_last_frame && !job_client_is_blocked(client) && !client->is_shut_down &&
        !stays_open) {
        shutdown(client->stream, SHUT_WR);
        client->is_shut_down = true;
    }
}

static void call_accept(struct job *job)
{
    struct join join;
    int stream, call = job_table_accept(job->listener, &join, &stream);
    if (call < 0)
        return;
    uint8_t status[AGENT_STATUS_MAX];
    if (join.signal)
        job_process_signal(&job->process, (int)join.signal);
    if (join.flags & AGENT_JOIN_DISOWN)
        owner_forget(job);
    job->is_forgotten |= join.flags & AGENT_JOIN_RELEASE;
    if (stream < 0 || client_add(job, stream, &join))
        send(call, status, status_write(job, status), MSG_NOSIGNAL);
    else
        close(stream);
    close(call);
}

/* Output is read only as fast as the owner takes it. While the owner is away, it is read until
 * the log is full. */
static bool wants_output(struct job *job)
{
    if (job->owner_deadline_ms && clock_monotonic_ms() >= job->owner_deadline_ms)
        owner_forget(job);
    const struct job_client *owner = client_with(job, AGENT_JOIN_OWNER);
    if (owner && job_client_is_blocked(owner))
        return false;
    return !job->has_owner || job->listener < 0 ||
           job->log.end + OUTPUT_PER_POLL_MAX <= job->received + job->log.capacity;
}

static int time_left_ms(const struct job *job)
{
    int64_t deadline = job->process.deadline_ms;
    if (!deadline || (job->owner_deadline_ms && job->owner_deadline_ms < deadline))
        deadline = job->owner_deadline_ms;
    int64_t left = deadline ? deadline - clock_monotonic_ms() : INT32_MAX;
    return left < 0 ? 0 : left > INT32_MAX ? INT32_MAX : (int)left;
}

static void job_poll(struct job *job)
{
    struct pollfd polls[JOB_CLIENTS_MAX + JOB_PROCESS_POLLS + 1];
    struct pollfd *process = polls + JOB_CLIENTS_MAX, *calls = process + JOB_PROCESS_POLLS;
    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++)
        if (job->clients[i].stream >= 0)
            client_flush(job, &job->clients[i]);
    if (job->is_forgotten)
        return;

    job_process_prepare(&job->process, wants_output(job), process);
    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++) {
        const struct job_client *client = &job->clients[i];
        int events = (client_may_send(job, client) ? POLLIN : POLLRDHUP) |
                     (job_client_is_blocked(client) ? POLLOUT : 0);
        polls[i] = (struct pollfd){.fd = client->stream, .events = (short)events};
    }
    *calls = (struct pollfd){.fd = job->listener, .events = POLLIN};
    poll(polls, sizeof polls / sizeof *polls, time_left_ms(job));

    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++) {
        struct job_client *client = &job->clients[i];
        bool has_hung_up = polls[i].revents & (POLLRDHUP | POLLHUP | POLLERR);
        bool is_readable =
            has_hung_up || (polls[i].revents & POLLIN && client_may_send(job, client));
        if (is_readable && !client_receive(job, client))
            client_drop(job, client);
    }
    job_process_serve(&job->process, process, &job->log, job->frame);
    if (calls->revents)
        call_accept(job);
}

static void job_serve(struct job *job, int stream)
{
    const struct request *request = job->request;
    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++)
        job->clients[i].stream = -1;
    struct join join = {.flags = request->mode == AGENT_JOB_OWNED ? AGENT_JOIN_AS_OWNER : 0};
    job->is_forgotten = !client_add(job, stream, &join);
    while (!job->is_forgotten && !job->process.is_shutting_down)
        job_poll(job);
    if (job->listener >= 0) {
        job_table_remove(request->job);
        close(job->listener);
    }
    for (unsigned i = 0; i < JOB_CLIENTS_MAX; i++)
        if (job->clients[i].stream >= 0)
            job_client_close(&job->clients[i]);
    job_log_close(&job->log);
    job_process_abandon(&job->process);
}

void job_run(const struct request *request, int stream, int listener, struct frame *frame)
{
    struct job job = {
        .request = request, .frame = frame, .listener = listener, .started_ns = clock_real_ns()};
    struct command_failure failure = {AGENT_EXIT_FAILED, "the guest is out of memory"};
    if (job_log_open(&job.log, listener >= 0 ? AGENT_LOG_SIZE : OUTPUT_PER_POLL_MAX) &&
        job_process_start(&job.process, request, &failure)) {
        job_serve(&job, stream);
        return;
    }
    if (listener >= 0)
        job_table_remove(request->job);
    request_refuse(stream, failure.exit_code, failure.text);
    stream_finish(stream);
}
