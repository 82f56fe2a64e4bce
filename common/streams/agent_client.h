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
};

struct agent_client {
    uv_file stream;
    /* Gets AGENT_STDOUT and AGENT_STDERR, and may be NULL. */
    bool (*output)(void *context, uint8_t type, const void *data, size_t size, struct error *error);
    /* If set, it is asked a few times a second while the guest is silent. */
    bool (*gives_up)(void *context);
    void *context;

    _Atomic uint32_t input_in_flight;
    bool has_ended, has_timed_out;
    uint32_t exit_code, signal;

    /* The latest frame, with a NUL after it. */
    uint8_t type;
    uint32_t size;
    uint8_t payload[AGENT_PAYLOAD_MAX + 1];
};

bool agent_send(uv_file stream, enum agent_frame_type type, const void *data, size_t size,
                struct error *error);
bool agent_send_numbers(uv_file stream, enum agent_frame_type type, uint32_t first, uint32_t second,
                        struct error *error);
bool agent_start(struct agent_client *client, const struct agent_request *request,
                 struct error *error);

/* Receives one frame and acts on it. A command that could not start fails with the code
 * "exec_failed" and an exit code, a broken stream with "agent_lost". */
bool agent_step(struct agent_client *client, struct error *error);

/* For a client with one thread. Input that the command does not wait for is dropped. */
bool agent_write(struct agent_client *client, const void *data, size_t size, struct error *error);
bool agent_finish(struct agent_client *client, struct error *error);

/* An `output` that keeps the start of standard error, as one line, in a zeroed struct error. */
bool agent_keep_complaint(void *complaint, uint8_t type, const void *data, size_t size,
                          struct error *error);
