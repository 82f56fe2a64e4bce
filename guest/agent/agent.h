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
bool frame_write_text(int stream, enum agent_frame_type type, uint32_t number, const char *text);

/* The payload's number at `index`, or 0 past its end. */
uint32_t frame_number(const struct frame *frame, unsigned index);
uint64_t frame_wide_number(const struct frame *frame, unsigned index);

/* The text after `count` numbers. */
const char *frame_text(const struct frame *frame, unsigned count);

struct winsize frame_window(const struct frame *frame);

/* Closing with input unread would reset the stream, and might lose the last frames. */
void stream_finish(int stream);

int64_t clock_monotonic_ms(void);
int64_t clock_real_ns(void);

/* Makes a folder and its parents. A failure shows when the folder is used. */
void folders_make(const char *path);

/* Serves the host over vsock, and returns only on failure. */
int listener_serve(void);

#define SHARES_MAX 64

struct share {
    char *name;
    char *mount_point;
    bool read_only;
};

#define NETWORKS_MAX 8

struct network_address {
    uint8_t ipv4[4], ipv6[16];
};

struct network_addresses {
    unsigned count;
    struct network_address list[NETWORKS_MAX];
};

/* Waits a while for a route through the NAT. */
void network_await(void);

/* Gives the card the addresses in `wanted`, in place of those in `applied`. New ones are announced
 * to the host, and with `announces_all` so are those that the card had already. */
void network_apply(struct network_addresses *applied, const struct network_addresses *wanted,
                   bool announces_all);

/* Until `listener` has a caller, puts the addresses back whenever they go. A network manager that
 * restarts removes those that it does not know. */
void network_keep(struct network_addresses *applied, int listener);

/* What the host has asked of this guest so far. */
struct setup {
    uint64_t epoch, worker_id;
    bool is_greeted;
    struct share mounted[SHARES_MAX];
    unsigned mounted_count;
    struct network_addresses addresses;
    char failure[1024];
};

/* Reads a greeting, applies what has changed since the last one, and answers it. */
bool setup_greet(struct setup *setup, int stream, struct frame *frame);

/* Makes the mounts match `wanted`, and describes in setup->failure what it could not. */
void shares_apply(struct setup *setup, const struct share *wanted, unsigned count);

/* Has the host end a thread's wait for a lock on a share, if a signal has come for that thread. */
void shares_check_waiter(uint64_t request, uint32_t thread);

struct join {
    uint32_t flags; /* of enum agent_join */
    uint32_t signal;
    uint64_t position;
};

struct port_set {
    bool is_used;
    uint8_t bits[65536 / 8];
};

/* Whether the process, or one that descends from it, has a socket on one of the ports. */
bool process_serves(pid_t pid, const struct port_set *ports);

struct request {
    enum { REQUEST_RUN, REQUEST_JOIN, REQUEST_LIST } kind;
    char job[AGENT_JOB_ID_LENGTH + 1]; /* empty for a command that ends with its stream */
    enum agent_job_mode mode;
    struct join join;
    struct port_set served; /* see AGENT_LIST */

    enum agent_program program;
    char **arguments, **variables, **handed_over; /* each ends with NULL */
    char *user;
    char *directory;
    char *identity;
    uint32_t timeout_ms;
    bool terminal, is_copy;
    struct winsize window;
};

/* Reads up to AGENT_START. If it returns false, the client has been told why. */
bool request_read(struct request *request, int stream, struct frame *frame);
bool request_refuse(int stream, uint32_t exit_code, const char *text); /* returns false */

/* Whether it is the command that a container image's VM was started for. */
bool request_is_first_command(const struct request *request);

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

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

/* Exists once the guest has been given a name; see guest/seed/identity.sh. */
#define IDENTITY_MARKER "/etc/.berth-identity"

/* Gives a copy its identity, from "NAME ID". False if that is left to the host's script. */
bool identity_set(const char *text);

/* Serves one request. It takes over the calling process, which should then exit. */
void session_run(int stream, struct frame *frame);
