/* Carries a copy's records over a stream to the agent, for the service and the command line. */
#pragma once

#include "common/streams/agent_client.h"
#include "common/streams/copy_records.h"

struct copy_client {
    struct agent_client *agent;
    struct error complaint;
    uint32_t unread; /* bytes left in the agent's latest frame */
    struct copy_reader reader;
    struct copy_writer writer;
};

/* Takes over the output of a copy command that has started. Returns it for free(), or NULL.
 *
 * When the command fails, so does the reader or writer, with the guest's words and ERR_COPY_FAILED
 * or ERR_FILE_NOT_FOUND. */
struct copy_client *copy_client_create(struct agent_client *agent, struct error *error);

bool copy_client_request(struct copy_client *client, enum copy_record_type type, const char *path,
                         struct error *error);

/* Waits for the command's end, and fails if the command did. */
bool copy_client_finish(struct copy_client *client, struct error *error);
