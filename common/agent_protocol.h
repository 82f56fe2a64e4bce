/* What the host and the guest's agent say to each other. docs/agent.md tells the whole story.
 *
 * A stream is a run of frames: a type, three zeros, a length, then that many bytes. Numbers are
 * 32 bits and big-endian. Both sides skip types that they do not know. */
#pragma once

#include <stdint.h>

#define AGENT_PORT 1970 /* on vsock, in both directions */
#define AGENT_VERSION 1
#define AGENT_HEADER_SIZE 8
#define AGENT_PAYLOAD_MAX (256 * 1024)
#define AGENT_REQUEST_MAX (4 * 1024 * 1024) /* all arguments and variables together */

/* A client that never has more input than this unacknowledged gets its signals through at once. */
#define AGENT_INPUT_WINDOW (256 * 1024)

/* The exit codes of a command that ran out of time, and of one that Berth failed. */
#define AGENT_EXIT_TIMED_OUT 124
#define AGENT_EXIT_FAILED 125

#define AGENT_SHARES_TAG "berth"

/* Looking up this name in the shares' root, with a request in hexadecimal, ends that wait. */
#define AGENT_INTERRUPT_PREFIX "interrupt-"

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

    /* The client's request. */
    AGENT_ARGUMENT = 16,
    AGENT_VARIABLE = 17,  /* NAME=VALUE */
    AGENT_USER = 18,      /* USER[:GROUP], by name or number */
    AGENT_DIRECTORY = 19, /* a relative one starts at the user's home */
    AGENT_TIMEOUT = 20,   /* milliseconds */
    AGENT_START = 21,
    AGENT_IDENTITY = 22, /* "NAME ID": the command gives a copy these, and may be skipped for it */
    AGENT_COPY = 23,     /* empty: the agent copies files in place of running the arguments */

    /* The greeting, which the worker puts at the front of every stream. */
    AGENT_CLOCK = 32,   /* Unix seconds (high, low), nanoseconds */
    AGENT_NETWORK = 33, /* empty: the machine has a card */
    AGENT_SHARE = 34,   /* read-only or 0, then the share's name, a NUL and the mount point */
    AGENT_EPOCH = 35,   /* 8 bytes that change whenever the greeting needs acting on; its end */
    AGENT_READY = 36,   /* the agent's answer: its version, then the text of what failed, if any */
    AGENT_ENTROPY =
        37, /* in a copy's greeting: AGENT_ENTROPY_SIZE bytes to reseed the kernel with */
    AGENT_WAITER = 38, /* a request (high, low) that waits for a lock on a share, and its thread */
};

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
