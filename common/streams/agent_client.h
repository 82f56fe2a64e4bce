/* The client's side of a stream to a guest's agent, for the service and the command line alike.
 * Calls block. Nothing that the guest sends is trusted. */
#pragma once

#include <uv.h>

#include "common/agent_protocol.h"
#include "common/error.h"

struct agent_request {
    const char *const *arguments, *const *variables; /* both end with NULL; no variables if NULL */
    const char *user, *directory;                    /* NULL for root, and for the user's home */
    uint32_t timeout_s;                              /* 0 for none */
    uint32_t rows, columns;                          /* 0 for no terminal */
    const char *identity; /* see AGENT_IDENTITY; NULL for any other command */
    bool is_copy;         /* see AGENT_COPY */
    enum agent_program program;
    const char *const *handed_over; /* see AGENT_HAND_OVER; ends with NULL, or is NULL */
    const char *job;                /* its id, or NULL for a command that ends with its stream */
    enum agent_job_mode mode;
};

/* Passes the arguments to a container image's entrypoint. Without arguments, a container image runs
 * its own command, and any other guest the user's shell. */
void agent_request_use_entrypoint(struct agent_request *request);
void agent_request_use_shell(struct agent_request *request);

/* A job's id, as the agent knows it. */
struct job_id {
    char text[AGENT_JOB_ID_LENGTH + 1];
};

struct job_id job_id_new(void);

struct agent_client {
    uv_file stream;
    /* Gets AGENT_STDOUT and AGENT_STDERR, and may be NULL. */
    bool (*output)(void *context, uint8_t type, const void *data, size_t size, struct error *error);
    void *context;
    /* If set, it is called a few times a second while the guest neither speaks nor listens. Its
     * failure becomes that of the call. */
    bool (*check)(struct agent_client *client, struct error *error);

    _Atomic uint32_t input_in_flight;
    bool has_ended, has_timed_out;
    uint32_t exit_code, signal;

    /* The latest frame, with a NUL after it. */
    uint8_t type;
    uint32_t size;
    uint8_t payload[AGENT_PAYLOAD_MAX + 1];
};

bool agent_send(struct agent_client *client, enum agent_frame_type type, const void *data,
                size_t size, struct error *error);
bool agent_send_numbers(struct agent_client *client, enum agent_frame_type type, uint32_t first,
                        uint32_t second, struct error *error);
bool agent_start(struct agent_client *client, const struct agent_request *request,
                 struct error *error);

/* Joins an existing job, in place of agent_start(). `flags` are of enum agent_join. */
bool agent_join(struct agent_client *client, const char *job, uint32_t flags, uint32_t signal,
                uint64_t position, struct error *error);

/* A member of the latest frame, if that is an AGENT_STATUS. */
uint32_t agent_status_number(const struct agent_client *client, enum agent_status_field field);
uint64_t agent_status_wide(const struct agent_client *client, enum agent_status_field field);

/* Receives one frame and acts on it. An AGENT_ERROR frame fails with ERR_EXEC_FAILED and sets the
 * exit code. A broken stream fails with ERR_AGENT_LOST, whose cause is for the caller to find. */
bool agent_step(struct agent_client *client, struct error *error);

/* For a client with one thread. Input that the command does not wait for is dropped. */
bool agent_write(struct agent_client *client, const void *data, size_t size, struct error *error);
bool agent_finish(struct agent_client *client, struct error *error);

/* An `output` that keeps the start of standard error, as one line, in a zeroed struct error. */
bool agent_keep_complaint(void *complaint, uint8_t type, const void *data, size_t size,
                          struct error *error);
