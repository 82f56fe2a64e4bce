/* A job is a process of the agent's that runs one command, keeps its output and serves it to
 * clients. A command that was given no id is served the same way, to its one client. */
#pragma once

#include "guest/agent/agent.h"

#define JOB_CLIENTS_MAX 16
#define JOB_FRAME_MAX (AGENT_HEADER_SIZE + AGENT_PAYLOAD_MAX)

/* job_log.c: a ring of output frames. A position counts the bytes of all frames before it. */

struct job_log {
    uint8_t *bytes;
    size_t capacity;
    uint64_t start, end;
};

bool job_log_open(struct job_log *log, size_t capacity);
void job_log_close(struct job_log *log);

/* Drops the oldest frames to make room. */
void job_log_append(struct job_log *log, enum agent_frame_type type, const void *data, size_t size);

/* The first frame's position that is not before `position`. */
uint64_t job_log_seek(const struct job_log *log, uint64_t position);

/* Copies as many whole frames as fit, and returns their size. */
size_t job_log_read(const struct job_log *log, uint64_t position, uint8_t *frames, size_t room);

/* job_process.c: the command and its pipes. */

#define JOB_INPUT_CAPACITY (AGENT_INPUT_WINDOW + AGENT_PAYLOAD_MAX + 2)

struct job_process {
    struct command command;
    int signals; /* a signalfd */
    bool has_terminal;
    bool is_shutting_down; /* we got SIGTERM, which a shutdown also sends to the command */

    uint8_t *input; /* a ring of what the command has yet to read */
    size_t input_start, input_size;
    uint64_t input_taken;
    bool input_ended;

    enum {
        PROCESS_RUNNING,
        PROCESS_EXITED,   /* what it left running may still write */
        PROCESS_FLUSHING, /* only what is in the pipes already is still read */
        PROCESS_ENDED,    /* later output is read and dropped */
    } stage;
    size_t unflushed[2]; /* while flushing, the bytes left in each output pipe */
    int status;
    bool timed_out;
    int64_t deadline_ms; /* of the stage; 0 for none */
};

enum { JOB_PROCESS_POLLS = 4 };
struct pollfd;

bool job_process_start(struct job_process *process, const struct request *request,
                       struct command_failure *failure);

/* Fills in JOB_PROCESS_POLLS entries of `polls` with what to wait for. */
void job_process_prepare(struct job_process *process, bool wants_output, struct pollfd *polls);

/* Handles the events in `polls`, and the deadline. `scratch` is for reading output into. */
void job_process_serve(struct job_process *process, const struct pollfd *polls, struct job_log *log,
                       struct frame *scratch);

bool job_process_has_input_room(const struct job_process *process);
void job_process_handle_frame(struct job_process *process, const struct frame *frame);
void job_process_signal(const struct job_process *process, int number);

/* Forgets the input that the command has not been given, for a client that will send it again. */
void job_process_drop_input(struct job_process *process);

/* The three numbers of AGENT_EXIT. */
void job_process_outcome(const struct job_process *process, uint32_t *numbers);

/* Kills the command, except in a shutdown, and returns once nothing can write to its pipes. */
void job_process_abandon(struct job_process *process);

/* job_client.c: one stream. Writing never blocks, so that a slow client holds up no other. */

struct job_client {
    int stream; /* -1 for a free place */
    uint32_t flags;
    uint64_t position;
    uint64_t last_position; /* where its output ends, unless it waits for the command */
    uint64_t input_reported;
    bool has_last_frame, is_shut_down;
    uint8_t *outbox;
    size_t outbox_start, outbox_end;
};

bool job_client_open(struct job_client *client, int stream, const struct join *join,
                     const struct job_log *log, const struct job_process *process);
void job_client_close(struct job_client *client);
void job_client_queue(struct job_client *client, enum agent_frame_type type, const void *payload,
                      size_t size);

/* Sends as much of the pending frames as the stream takes. False if the stream is broken. */
bool job_client_send(struct job_client *client, const struct job_log *log,
                     const struct job_process *process);
bool job_client_is_blocked(const struct job_client *client);

/* job.c: returns when the job is forgotten. `listener` is -1 for a command without an id. */
void job_run(const struct request *request, int stream, int listener, struct frame *frame);

/* job_table.c: a socket for each job, through which other processes of the agent reach it. */

/* Returns -1, with EADDRINUSE if there is such a job. */
int job_table_add(const char *id);
void job_table_remove(const char *id);

/* Accepts a call to this job. `stream` is -1 if the caller wants only the status. */
int job_table_accept(int listener, struct join *join, int *stream);

/* Hands a stream to a job. False, with errno, if there is none or it has no room for a client. */
bool job_table_join(const char *id, const struct join *join, int stream);

/* Leaves out the jobs that serve one of the ports. */
void job_table_list(int stream, const struct port_set *served, struct frame *frame);

/* Detaches every job from its owner. */
void job_table_disown(void);

/* Forgets the oldest jobs that have ended, until the rest are within the limits. */
void job_table_prune(struct frame *frame);
