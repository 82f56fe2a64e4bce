/* What the host and the guest's agent say to each other. docs/internals/agent-protocol.md tells the
 * whole story.
 *
 * A stream is a run of frames: a type, three zeros, a length, then that many bytes. Numbers are
 * 32 bits and big-endian. Both sides skip types that they do not know. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define AGENT_PORT 1970 /* on vsock, in both directions */
#define AGENT_VERSION 2
#define AGENT_VERSION_WITH_JOBS 2
#define AGENT_HEADER_SIZE 8
#define AGENT_PAYLOAD_MAX (256 * 1024)
#define AGENT_REQUEST_MAX (4 * 1024 * 1024) /* all arguments and variables together */

/* A client keeps at most this much input unacknowledged, so that its signals never queue behind
 * input. */
#define AGENT_INPUT_WINDOW (256 * 1024)

/* A job keeps this much of its latest output, frame headers included. Its owner sends an
 * AGENT_RECEIPT at least once per interval, and the job blocks rather than drop unread output. */
#define AGENT_LOG_SIZE (8 * 1024 * 1024)
#define AGENT_RECEIPT_INTERVAL (1024 * 1024)

#define AGENT_STATUS_MAX 1024
#define AGENT_JOB_ID_LENGTH 12 /* lower-case hexadecimal digits */

/* A command that runs out of time gets SIGTERM, and SIGKILL this much later. */
#define AGENT_KILL_DELAY_MS 3000

/* The exit codes of a command that ran out of time, and of one that Berth failed. */
#define AGENT_EXIT_TIMED_OUT 124
#define AGENT_EXIT_FAILED 125
#define AGENT_EXIT_NOT_FOUND 127 /* the program, or the job to join */

#define AGENT_SHARES_TAG "berth"

/* To interrupt a request that waits for a lock (see AGENT_WAITER), the agent looks up this prefix
 * and the request's number, in hexadecimal, in the shares' root. */
#define AGENT_INTERRUPT_PREFIX "interrupt-"

#define AGENT_ADDRESS_SIZE (4 + 16)

#define AGENT_ENTROPY_SIZE 32
#define AGENT_RESEED_FAILURE "the guest cannot reseed its random numbers"

enum agent_frame_type {
    /* While a command runs. */
    AGENT_STDIN = 0, /* an empty one ends the input */
    AGENT_STDOUT = 1,
    AGENT_STDERR = 2,
    AGENT_EXIT = 3,     /* exit code, signal or 0, timed out or 0; the last frame */
    AGENT_ERROR = 4,    /* exit code, then why the command did not start or end; the last frame */
    AGENT_SIGNAL = 5,   /* Linux's number, for the command's process group */
    AGENT_TERMINAL = 6, /* rows, columns; before AGENT_START it also asks for a terminal */
    AGENT_TAKEN = 7,    /* how many more bytes of input have been passed on */
    AGENT_STATUS = 8,   /* see enum agent_status_field; the first frame to a job's client */
    AGENT_RECEIPT = 9,  /* from a job's owner: the position (high, low) up to which it has read */
    AGENT_RELEASE = 10, /* from a job's owner: kill the command if it runs, and forget the job */
    AGENT_SKIPPED = 11, /* the job no longer had the output before this position (high, low) */

    /* The client's request. */
    AGENT_ARGUMENT = 16,
    AGENT_VARIABLE = 17,  /* NAME=VALUE */
    AGENT_USER = 18,      /* USER[:GROUP], by name or number */
    AGENT_DIRECTORY = 19, /* a relative one starts at the user's home */
    AGENT_TIMEOUT = 20,   /* milliseconds */
    AGENT_START = 21,
    AGENT_IDENTITY = 22,  /* "NAME ID" for a copy; the agent may set them and skip the command */
    AGENT_COPY = 23,      /* empty: the agent copies files in place of running the arguments */
    AGENT_PROGRAM = 24,   /* an enum agent_program */
    AGENT_HAND_OVER = 25, /* a path that is given to the command's user, with all that is in it */
    AGENT_JOB = 26,       /* an enum agent_job_mode, then an id: the command runs as that job */
    AGENT_JOIN = 27, /* enum agent_join flags, a signal or 0, a position (high, low), a job's id */
    AGENT_LIST = 28, /* ports: asks for the AGENT_STATUS of each job that listens on none of them */

    /* The greeting, which the worker puts at the front of every stream. */
    AGENT_CLOCK = 32,   /* Unix seconds (high, low), nanoseconds */
    AGENT_NETWORK = 33, /* empty: the machine has a card */
    AGENT_SHARE = 34,   /* read-only or 0, then the share's name, a NUL and the mount point */
    AGENT_EPOCH = 35,   /* 8 bytes that change whenever the greeting needs acting on; its end */
    AGENT_READY = 36,   /* the agent's answer: its version, then the text of what failed, if any */
    AGENT_ENTROPY = 37, /* for a copy: AGENT_ENTROPY_SIZE bytes to reseed the kernel with */
    AGENT_WAITER = 38,  /* a request (high, low) that waits for a lock on a share, and its thread */
    AGENT_WORKER = 39,  /* 8 bytes that are new after each restore or fork */
    AGENT_ADDRESS = 40, /* on a named network: one of IPv4 in a /24, then one of IPv6 in a /64 */
};

/* How a guest from a container image treats the arguments. Other guests run them as given. */
enum agent_program {
    AGENT_PROGRAM_GIVEN,
    AGENT_PROGRAM_ENTRYPOINT, /* they follow the image's entrypoint */
    AGENT_PROGRAM_MAIN,       /* the image's entrypoint and command replace them */
    AGENT_PROGRAM_SHELL,      /* a shell replaces them */
    AGENT_PROGRAM_SYSTEM,     /* Berth's own tools run them, without the image's settings */
};

enum agent_job_mode { AGENT_JOB_OWNED, AGENT_JOB_DETACHED, AGENT_JOB_DETACHED_WITH_INPUT };

/* A client that joins a job gets its status, what these ask for, and AGENT_EXIT. That has the job's
 * own code with AGENT_JOIN_WAIT, and otherwise zeros. */
enum agent_join {
    AGENT_JOIN_OUTPUT = 1 << 0,  /* from the position on */
    AGENT_JOIN_WAIT = 1 << 1,    /* until the command has ended */
    AGENT_JOIN_INPUT = 1 << 2,   /* the client may send input, signals and its terminal's size */
    AGENT_JOIN_OWNER = 1 << 3,   /* the client that started the job has come back */
    AGENT_JOIN_RELEASE = 1 << 4, /* as AGENT_RELEASE */
    AGENT_JOIN_DISOWN = 1 << 5,  /* the owner will not come back */
    AGENT_JOIN_AS_OWNER = AGENT_JOIN_OUTPUT | AGENT_JOIN_WAIT | AGENT_JOIN_INPUT | AGENT_JOIN_OWNER,
};

/* The numbers of an AGENT_STATUS. The job's id and its first arguments follow, each with a NUL. */
enum agent_status_field {
    AGENT_STATUS_TAKEN = 0,    /* wide: all the input that the command has been given */
    AGENT_STATUS_LOG_SIZE = 2, /* wide: the position at the end of its output */
    AGENT_STATUS_STARTED = 4,  /* wide: Unix nanoseconds */
    AGENT_STATUS_TERMINAL = 6,
    AGENT_STATUS_DETACHED,
    AGENT_STATUS_ENDED,
    AGENT_STATUS_EXIT_CODE, /* these three are as in AGENT_EXIT */
    AGENT_STATUS_SIGNAL,
    AGENT_STATUS_TIMED_OUT,
    AGENT_STATUS_FIELD_COUNT,
};

static inline bool agent_job_id_is_valid(const char *id)
{
    for (unsigned i = 0; i < AGENT_JOB_ID_LENGTH; i++)
        if (!(id[i] >= '0' && id[i] <= '9') && !(id[i] >= 'a' && id[i] <= 'f'))
            return false;
    return !id[AGENT_JOB_ID_LENGTH];
}

static inline uint32_t agent_number_load(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static inline void agent_number_store(uint8_t *bytes, uint32_t number)
{
    for (unsigned i = 0; i < 4; i++)
        bytes[i] = (uint8_t)(number >> (24 - 8 * i));
}

static inline uint64_t agent_wide_load(const uint8_t *bytes)
{
    return (uint64_t)agent_number_load(bytes) << 32 | agent_number_load(bytes + 4);
}

static inline void agent_wide_store(uint8_t *bytes, uint64_t number)
{
    agent_number_store(bytes, (uint32_t)(number >> 32));
    agent_number_store(bytes + 4, (uint32_t)number);
}

static inline void agent_header_store(uint8_t *header, enum agent_frame_type type, uint32_t size)
{
    agent_number_store(header, (uint32_t)type << 24);
    agent_number_store(header + 4, size);
}

static inline uint32_t agent_header_size(const uint8_t *header)
{
    return agent_number_load(header + 4);
}
