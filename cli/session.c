#include "cli/session.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "host/channel.h"
#include "host/terminal.h"

enum { LINUX_SIGPIPE = 13, INPUT_CHUNK = 65536, DETACH_KEY = ']' & 0x1f, RELEASE_WAIT_MS = 2000 };

/* SIGINT, SIGTERM and SIGHUP have Linux's numbers on every host. */
static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH, HOST_BREAK_SIGNAL};
enum { SIGNAL_COUNT = sizeof watched_signals / sizeof *watched_signals };

/* On the heap and never freed: its threads block in calls that cannot be interrupted. */
struct session {
    struct session_options options;
    struct agent_request request;
    uint32_t flags; /* of enum agent_join */
    struct client client;
    uv_loop_t loop;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_async_t ended;
    uv_tty_t screen;
    bool has_screen, can_detach, must_save;
    int last_signal, exit_signal;
    _Atomic bool input_has_ended, output_has_ended, has_detached;

    /* These belong to the output thread. */
    struct agent_client agent;
    bool has_status, has_received, ok;
    uint64_t position, receipt;
    struct error error;

    /* The lock covers all sending. Input is kept until the command has taken it. */
    uv_mutex_t sending;
    uv_cond_t input_taken;
    bool is_connected, has_read_all;
    int unsent_signal;
    uint64_t input_start, input_end;
    char input[AGENT_INPUT_WINDOW];
};

static bool is_owner(const struct session *session)
{
    return session->flags & AGENT_JOIN_OWNER;
}

/* With the lock held. If the stream has broken, the thread that reads it finds that out. */
static void frame_send(struct session *session, enum agent_frame_type type, const void *data,
                       size_t size)
{
    if (session->is_connected)
        session->is_connected = agent_send(&session->agent, type, data, size, &(struct error){0});
}

static void numbers_send(struct session *session, enum agent_frame_type type, uint32_t first,
                         uint32_t second, size_t count)
{
    uint8_t payload[2][4];
    agent_number_store(payload[0], first);
    agent_number_store(payload[1], second);
    frame_send(session, type, payload, 4 * count);
}

static void input_send_from(struct session *session, uint64_t position)
{
    for (size_t size; position < session->input_end; position += size) {
        size_t offset = position % sizeof session->input;
        size = sizeof session->input - offset;
        size =
            session->input_end - position < size ? (size_t)(session->input_end - position) : size;
        frame_send(session, AGENT_STDIN, session->input + offset, size);
    }
    if (session->has_read_all)
        frame_send(session, AGENT_STDIN, NULL, 0);
}

static void input_add(struct session *session, const char *bytes, size_t size)
{
    uv_mutex_lock(&session->sending);
    while (session->input_end - session->input_start + size > sizeof session->input)
        uv_cond_wait(&session->input_taken, &session->sending);
    size_t offset = session->input_end % sizeof session->input;
    size_t first = size < sizeof session->input - offset ? size : sizeof session->input - offset;
    memcpy(session->input + offset, bytes, first);
    memcpy(session->input, bytes + first, size - first);
    session->input_end += size;
    session->has_read_all = !size;
    input_send_from(session, session->input_end - size);
    uv_mutex_unlock(&session->sending);
}

static void input_copy(void *argument)
{
    struct session *session = argument;
    char chunk[INPUT_CHUNK];
    for (size_t size = 1; size;) {
        int64_t count = session->options.has_input ? file_read(0, chunk, sizeof chunk, -1) : 0;
        size = count > 0 ? (size_t)count : 0;
        if (session->can_detach && memchr(chunk, DETACH_KEY, size)) {
            session->has_detached = true;
            uv_async_send(&session->ended);
            break;
        }
        /* A client that joins without input must not close the job's input for later clients. */
        if (session->options.has_input || is_owner(session))
            input_add(session, chunk, size);
    }
    session->input_has_ended = true;
}

static bool output_write(void *context, uint8_t type, const void *data, size_t size,
                         struct error *error)
{
    struct session *session = context;
    int result = file_write(type == AGENT_STDOUT ? 1 : 2, data, size);
    if (result == UV_EPIPE)
        session->exit_signal = LINUX_SIGPIPE;
    session->position += AGENT_HEADER_SIZE + size;
    return file_check(result, "write", "the command's output", error);
}

/* `position` can exceed `input_end`: the agent counts the end of a terminal's input as a byte. */
static void input_forget_until(struct session *session, uint64_t position)
{
    if (position > session->input_start)
        session->input_start = position < session->input_end ? position : session->input_end;
    uv_cond_signal(&session->input_taken);
}

static void frame_note(struct session *session)
{
    const struct agent_client *agent = &session->agent;
    session->has_received = true;
    session->has_status |= agent->type == AGENT_STATUS;
    if (agent->type == AGENT_SKIPPED) {
        session->position = agent_wide_load(agent->payload);
        fprintf(stderr, "berth: output is missing here, as a job keeps only its last %d MiB\n",
                AGENT_LOG_SIZE >> 20);
    }
    bool owes_receipt = is_owner(session) && session->has_status &&
                        session->position - session->receipt >= AGENT_RECEIPT_INTERVAL;
    if (agent->type != AGENT_TAKEN && !owes_receipt)
        return;
    uv_mutex_lock(&session->sending);
    if (agent->type == AGENT_TAKEN)
        input_forget_until(session, session->input_start + agent_number_load(agent->payload));
    if (owes_receipt) {
        session->receipt = session->position;
        numbers_send(session, AGENT_RECEIPT, session->receipt >> 32, (uint32_t)session->receipt, 2);
    }
    uv_mutex_unlock(&session->sending);
}

static void screen_measure(struct session *session, uint32_t *rows, uint32_t *columns)
{
    int width = 0, height = 0;
    if (session->has_screen)
        uv_tty_get_winsize(&session->screen, &width, &height);
    *rows = height > 0 ? (uint32_t)height : 24;
    *columns = width > 0 ? (uint32_t)width : 80;
}

static void screen_report(struct session *session)
{
    uint32_t rows, columns;
    screen_measure(session, &rows, &columns);
    if (session->has_screen)
        numbers_send(session, AGENT_TERMINAL, rows, columns, 2);
}

/* Sends the input and any signal that were held back without a stream, and lets the other threads
 * send again. */
static void sending_resume(struct session *session, uint64_t input_taken)
{
    uv_mutex_lock(&session->sending);
    session->is_connected = true;
    input_forget_until(session, is_owner(session) ? input_taken : session->input_end);
    input_send_from(session, session->input_start);
    if (session->unsent_signal)
        numbers_send(session, AGENT_SIGNAL, (uint32_t)session->unsent_signal, 0, 1);
    session->unsent_signal = 0;
    screen_report(session);
    uv_mutex_unlock(&session->sending);
}

static bool stream_open(struct session *session, struct error *error)
{
    uv_mutex_lock(&session->sending);
    session->is_connected = false;
    uv_mutex_unlock(&session->sending);
    file_close(session->agent.stream);
    session->agent.stream = agent_open(&session->client, session->options.vm, "exec", error);
    return session->agent.stream >= 0;
}

static bool command_start(struct session *session, struct error *error)
{
    if (!stream_open(session, error) || !agent_start(&session->agent, &session->request, error))
        return false;
    sending_resume(session, 0);
    return true;
}

static bool job_join(struct session *session, struct error *error)
{
    struct agent_client *agent = &session->agent;
    if (!stream_open(session, error))
        return false;
    if (!agent_join(agent, session->options.job, session->flags, 0, session->position, error))
        return false;
    if (!agent_step(agent, error))
        return false;
    session->has_status = true;
    session->receipt = session->position;
    sending_resume(session, agent_status_wide(agent, AGENT_STATUS_TAKEN));
    return true;
}

static bool job_rejoin(struct session *session, struct error *error)
{
    if (job_join(session, error))
        return true;
    if (error->code != ERR_EXEC_FAILED)
        return false;
    /* If the agent never got the request, send it again. An agent without jobs fails with another
     * exit code. */
    bool is_missing = session->agent.exit_code == AGENT_EXIT_NOT_FOUND;
    session->agent.exit_code = 0;
    if (is_missing && !session->has_status && is_owner(session))
        return command_start(session, error);
    return error_set(error, ERR_JOB_NOT_FOUND,
                     "the command was cut off: the service was restarted, and the guest no longer "
                     "has the command");
}

/* Waits for the service to come back and rejoins the job. See exec_explain(). */
static bool session_recover(struct session *session, struct error *error)
{
    struct outage outage = {0};
    if (session->has_received && !session->has_status)
        return exec_explain(error); /* the guest's agent keeps no jobs */
    for (;;) {
        if (error->code == ERR_AGENT_LOST)
            exec_explain(error);
        if (!client_await_service(&session->client, &outage, error))
            return false;
        if (job_rejoin(session, error))
            return true;
    }
}

static void job_release(struct session *session)
{
    uv_mutex_lock(&session->sending);
    frame_send(session, AGENT_RELEASE, NULL, 0);
    uv_mutex_unlock(&session->sending);
    /* Over TCP, a thread has yet to pass the frame on, and exiting would lose it. The guest ends
     * the stream once it has the frame. */
    if (*session->client.remote.url)
        host_channel_receive(session->agent.stream, &(char){0}, 1, NULL, RELEASE_WAIT_MS,
                             &(struct error){0});
}

static void output_copy(void *argument)
{
    struct session *session = argument;
    while (session->ok && !session->agent.has_ended) {
        if (agent_step(&session->agent, &session->error))
            frame_note(session);
        else
            session->ok = session_recover(session, &session->error);
    }
    if (session->ok && is_owner(session))
        job_release(session);
    session->output_has_ended = true;
    uv_async_send(&session->ended);
}

/* A signal is passed on to the command. The same signal again ends the session without waiting. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct session *session = handle->loop->data;
    number = number == HOST_BREAK_SIGNAL ? SIGTERM : number;
    if (number == SIGTERM && session->options.saved_at) {
        session->must_save = true;
        uv_stop(handle->loop);
        return;
    }
    if (number != SIGWINCH && number == session->last_signal) {
        session->exit_signal = number;
        uv_stop(handle->loop);
        return;
    }
    uv_mutex_lock(&session->sending);
    if (number == SIGWINCH) {
        screen_report(session);
    } else {
        session->last_signal = number;
        numbers_send(session, AGENT_SIGNAL, (uint32_t)number, 0, 1);
        session->unsent_signal = session->is_connected ? 0 : number;
    }
    uv_mutex_unlock(&session->sending);
}

static void on_ended(uv_async_t *ended)
{
    uv_stop(ended->loop);
}

static void terminal_open(struct session *session)
{
    if (!session->options.has_terminal)
        return;
    session->has_screen =
        uv_guess_handle(1) == UV_TTY && uv_tty_init(&session->loop, &session->screen, 1, 0) == 0;
    if (session->has_screen)
        uv_stream_set_blocking((uv_stream_t *)&session->screen, 1);
    screen_measure(session, &session->request.rows, &session->request.columns);
}

static void signals_take(struct session *session)
{
    if (session->options.has_terminal && session->options.has_input &&
        uv_guess_handle(0) == UV_TTY) {
        terminal_make_raw();
        session->can_detach = !is_owner(session);
    }
    for (unsigned i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&session->loop, &session->signals[i]);
        uv_signal_start(&session->signals[i], on_signal, watched_signals[i]);
    }
}

static bool session_begin(struct session *session, struct error *error)
{
    if (!stream_open(session, error))
        return false;
    session->client.retries = false; /* from now on, session_recover() does the waiting */
    /* A client that only watches is ended by a signal, as any program is. */
    if (session->flags & AGENT_JOIN_INPUT)
        signals_take(session);
    bool ok = is_owner(session) ? agent_start(&session->agent, &session->request, error)
                                : agent_join(&session->agent, session->options.job, session->flags,
                                             0, session->position, error);
    if (ok)
        sending_resume(session, 0);
    /* Reading finds a broken stream too, and recovers. */
    return ok || error->code == ERR_AGENT_LOST;
}

/* Saves the VM, which ends the stream. If the command has ended first, the VM is restored. */
static bool session_save(struct session *session, struct client *client, uv_thread_t *output,
                         struct error *error)
{
    struct resume_point *resume = session->options.saved_at;
    struct path save = client_path("vms", session->options.vm, "save");
    if (!call_discarding(client, "POST", save, NULL, NULL, error))
        return false;
    uv_thread_join(output);
    if (session->ok)
        return call_discarding(client, "POST", client_path("vms", session->options.vm, "restore"),
                               NULL, NULL, error);
    struct resume_point reached = {true, .position = session->position};
    snprintf(reached.job.text, sizeof reached.job.text, "%s", session->options.job);
    *resume = reached;
    session->exit_signal = SIGTERM;
    return true;
}

static bool threads_run(struct session *session, struct client *client, struct error *error)
{
    uv_thread_t input, output;
    if (uv_thread_create(&input, input_copy, session) != 0 ||
        uv_thread_create(&output, output_copy, session) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a thread");
    uv_run(&session->loop, UV_RUN_DEFAULT);
    /* Wine can crash a process that exits while one of its threads is ending. */
    if (session->input_has_ended)
        uv_thread_join(&input);
    if (session->must_save)
        return session_save(session, client, &output, error);
    if (session->output_has_ended)
        uv_thread_join(&output);
    return true;
}

static struct session *session_create(const struct client *client,
                                      const struct session_options *options, struct error *error)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session || uv_loop_init(&session->loop)) {
        free(session);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    session->loop.data = session->agent.context = session;
    session->options = *options;
    session->position = options->position;
    session->flags = options->request ? AGENT_JOIN_AS_OWNER : options->join_flags;
    session->request = options->request ? *options->request : (struct agent_request){0};
    session->request.job = options->job;
    session->client = *client;
    session->agent.stream = -1;
    session->agent.output = output_write;
    session->ok = true;
    uv_mutex_init(&session->sending);
    uv_cond_init(&session->input_taken);
    uv_async_init(&session->loop, &session->ended, on_ended);
    terminal_open(session);
    return session;
}

bool session_run(struct invocation *invocation, const struct session_options *options,
                 struct error *error)
{
    invocation->exit_code = EXIT_NOT_RUN;
    struct session *session = session_create(invocation->client, options, error);
    bool ok = session && session_begin(session, error);
    ok = ok && threads_run(session, invocation->client, error);
    uv_tty_reset_mode();
    if (!ok)
        return false;
    if (session->exit_signal || session->has_detached) {
        invocation->exit_code = session->has_detached ? 0 : EXIT_SIGNAL_BASE + session->exit_signal;
        return true;
    }
    if (session->ok || session->agent.exit_code)
        invocation->exit_code = (int)session->agent.exit_code;
    if (session->agent.has_timed_out)
        return error_set(error, ERR_TIMED_OUT, "the command ran out of time and was killed");
    *error = session->error;
    return session->ok;
}
