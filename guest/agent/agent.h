/* The agent runs inside Linux guests only, so it uses POSIX freely and links no library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/types.h>

#include "common/agent_protocol.h"

struct frame {
    uint8_t type;
    uint32_t size;
    uint8_t payload[AGENT_PAYLOAD_MAX + 1]; /* always followed by a NUL */
};

/* These block, and return false once the stream is of no more use. */
bool frame_read(int stream, struct frame *frame);
bool frame_write(int stream, enum agent_frame_type type, const void *payload, size_t size);
bool frame_write_numbers(int stream, enum agent_frame_type type, const uint32_t *numbers,
                         unsigned count);
bool frame_write_text(int stream, enum agent_frame_type type, uint32_t number, const char *text);

/* The payload's number at `index`, or 0 past its end. */
uint32_t frame_number(const struct frame *frame, unsigned index);

#define SHARES_MAX 64

struct share {
    char *name;
    char *mount_point;
    bool read_only;
};

/* What the host has asked of this guest so far. */
struct setup {
    uint64_t epoch;
    bool network_awaited;
    struct share mounted[SHARES_MAX];
    unsigned mounted_count;
    char failure[1024];
};

/* Reads a greeting, acts on it if it is news, and answers it. */
bool setup_greet(struct setup *setup, int stream, struct frame *frame);

/* Makes the mounts match `wanted`, and describes in setup->failure what it could not. */
void shares_apply(struct setup *setup, const struct share *wanted, unsigned count);

/* Has the host end a thread's wait for a lock on a share, if a signal has come for that thread. */
void shares_check_waiter(uint64_t request, uint32_t thread);

struct request {
    char **arguments; /* both end with NULL */
    char **variables;
    char *user;
    char *directory;
    char *identity;
    uint32_t timeout_ms;
    bool terminal, is_copy;
    struct winsize window;
};

/* The agent's ends of a running command. With a terminal, `errors` is -1. */
struct command {
    pid_t pid;
    int input, output, errors;
};

struct command_failure {
    uint32_t exit_code; /* as a shell or docker would: 125, 126 or 127 */
    char text[512];
};

bool command_start(const struct request *request, struct command *command,
                   struct command_failure *failure);

/* Gives a copy its identity, from "NAME ID". False if that is left to the host's script. */
bool identity_set(const char *text);

/* Serves one request. It takes over the calling process, which should then exit. */
void session_run(int stream, struct frame *frame);
