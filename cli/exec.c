/* Runs a command in a guest as if it were local: its streams, its signals and its exit code. */
#include <signal.h>
#include <stdlib.h>

#include "cli/command.h"
#include "common/streams/agent_client.h"
#include "common/text.h"
#include "common/units.h"
#include "host/channel.h"

enum { LINUX_SIGPIPE = 13, INPUT_CHUNK = 65536, A_WEEK = 7 * 86400 };

/* SIGINT, SIGTERM and SIGHUP have Linux's numbers on every host. */
static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
enum { SIGNAL_COUNT = sizeof watched_signals / sizeof *watched_signals };

/* On the heap and never freed: its threads block in calls that cannot be interrupted. */
struct session {
    struct agent_client agent;
    uv_mutex_t sending;
    uv_cond_t input_taken;
    uv_loop_t loop;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_async_t ended;
    uv_tty_t screen;
    bool has_input, has_terminal, has_screen;
    int64_t timeout_s;
    int last_signal, gave_up_on;
    _Atomic bool input_has_ended, output_has_ended;
    bool ok;
    struct error error;
};

uv_file agent_open(struct invocation *invocation, const char *name, const char *route,
                   struct error *error)
{
    struct path path = client_path("vms", name, route);
    host_channel_ignore_hang_ups();
    return client_open_tunnel(invocation->client, path.text, "berth-exec", error);
}

bool exec_explain(struct error *error)
{
    if (error->code != ERR_AGENT_LOST)
        return false;
    return error_set(error, ERR_NO_SERVICE,
                     "the command was cut off: the service was stopped or restarted, or the "
                     "connection to it broke");
}

static void input_copy(void *argument)
{
    struct session *session = argument;
    char chunk[INPUT_CHUNK];
    struct error error;
    for (bool goes_on = true; goes_on;) {
        int64_t count = session->has_input ? file_read(0, chunk, sizeof chunk, -1) : 0;
        uint32_t size = count > 0 ? (uint32_t)count : 0;
        uv_mutex_lock(&session->sending);
        while (session->agent.input_in_flight + size > AGENT_INPUT_WINDOW)
            uv_cond_wait(&session->input_taken, &session->sending);
        session->agent.input_in_flight += size;
        goes_on = agent_send(&session->agent, AGENT_STDIN, chunk, size, &error) && size;
        uv_mutex_unlock(&session->sending);
    }
    session->input_has_ended = true;
}

static bool output_write(void *context, uint8_t type, const void *data, size_t size,
                         struct error *error)
{
    int result = file_write(type == AGENT_STDOUT ? 1 : 2, data, size);
    if (result == UV_EPIPE)
        ((struct session *)context)->gave_up_on = LINUX_SIGPIPE;
    return file_check(result, "write", "the command's output", error);
}

static void output_copy(void *argument)
{
    struct session *session = argument;
    while (!session->agent.has_ended &&
           (session->ok = agent_step(&session->agent, &session->error))) {
        if (session->agent.type == AGENT_TAKEN) {
            uv_mutex_lock(&session->sending);
            uv_cond_signal(&session->input_taken);
            uv_mutex_unlock(&session->sending);
        }
    }
    session->output_has_ended = true;
    uv_async_send(&session->ended);
}

static void screen_measure(struct session *session, uint32_t *rows, uint32_t *columns)
{
    int width = 0, height = 0;
    if (session->has_screen)
        uv_tty_get_winsize(&session->screen, &width, &height);
    *rows = height > 0 ? (uint32_t)height : 24;
    *columns = width > 0 ? (uint32_t)width : 80;
}

/* The command gets the first signal. Repeating it means that the user has had enough. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct session *session = handle->loop->data;
    uint32_t first = (uint32_t)number, second = 0;
    if (number == SIGWINCH) {
        screen_measure(session, &first, &second);
    } else if (number == session->last_signal) {
        session->gave_up_on = number;
        uv_stop(handle->loop);
    } else {
        session->last_signal = number;
    }
    uv_mutex_lock(&session->sending);
    /* If the stream has ended, the thread that reads it reports that. */
    agent_send_numbers(&session->agent, number == SIGWINCH ? AGENT_TERMINAL : AGENT_SIGNAL, first,
                       second, &(struct error){0});
    uv_mutex_unlock(&session->sending);
}

static void on_ended(uv_async_t *ended)
{
    uv_stop(ended->loop);
}

static bool session_start(struct session *session, struct invocation *invocation,
                          struct error *error)
{
    json_t *options = invocation->options, *given = json_object_get(options, "env");
    const char **variables = calloc(json_array_size(given) + 1, sizeof *variables);
    if (!variables)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    for (size_t i = 0; i < json_array_size(given); i++)
        variables[i] = json_string_value(json_array_get(given, i));
    struct agent_request request = {
        (const char *const *)invocation->rest, variables, text_member(options, "user", NULL),
        text_member(options, "directory", NULL), .timeout_s = (uint32_t)session->timeout_s};
    if (session->has_terminal)
        screen_measure(session, &request.rows, &request.columns);
    bool ok = agent_start(&session->agent, &request, error);
    free(variables);
    return ok;
}

static bool session_run(struct session *session, struct invocation *invocation, struct error *error)
{
    uv_thread_t input, output;
    session->has_screen = session->has_terminal && uv_guess_handle(1) == UV_TTY &&
                          uv_tty_init(&session->loop, &session->screen, 1, 0) == 0;
    if (session->has_screen)
        uv_stream_set_blocking((uv_stream_t *)&session->screen, 1);
    if (session->has_terminal && uv_guess_handle(0) == UV_TTY)
        terminal_make_raw();
    for (unsigned i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&session->loop, &session->signals[i]);
        uv_signal_start(&session->signals[i], on_signal, watched_signals[i]);
    }
    bool ok = session_start(session, invocation, error) &&
              ((!uv_thread_create(&input, input_copy, session) &&
                !uv_thread_create(&output, output_copy, session)) ||
               error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a thread"));
    if (ok)
        uv_run(&session->loop, UV_RUN_DEFAULT);
    /* Wine can crash a process that exits while one of its threads is ending. */
    if (ok && session->input_has_ended)
        uv_thread_join(&input);
    if (ok && session->output_has_ended)
        uv_thread_join(&output);
    uv_tty_reset_mode();
    return ok;
}

/* The signals stay caught afterwards, so that they cannot cut short a caller's cleaning up. */
bool exec_in_vm(struct invocation *invocation, const char *name, struct error *error)
{
    invocation->exit_code = EXIT_NOT_RUN;
    const char *timeout = text_member(invocation->options, "timeout", NULL);
    int64_t timeout_s = 0;
    if (timeout && (!duration_parse(timeout, &timeout_s) || timeout_s < 1 || timeout_s > A_WEEK))
        return error_set(error, ERR_USAGE, "--timeout must be a time from 1s to 7d, not \"%s\"",
                         timeout);
    uv_file stream = agent_open(invocation, name, "exec", error);
    if (stream < 0)
        return false;
    struct session *session = calloc(1, sizeof *session);
    if (!session || uv_loop_init(&session->loop)) {
        free(session);
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    session->loop.data = session->agent.context = session;
    session->timeout_s = timeout_s;
    session->agent.stream = stream;
    session->agent.output = output_write;
    session->has_input = !invocation->is_unattended;
    session->has_terminal = json_object_get(invocation->options, "terminal");
    uv_mutex_init(&session->sending);
    uv_cond_init(&session->input_taken);
    uv_async_init(&session->loop, &session->ended, on_ended);
    if (!session_run(session, invocation, error))
        return exec_explain(error);
    if (session->gave_up_on) {
        invocation->exit_code = EXIT_SIGNAL_BASE + session->gave_up_on;
        return true;
    }
    if (session->ok || session->agent.exit_code)
        invocation->exit_code = (int)session->agent.exit_code;
    if (session->agent.has_timed_out)
        return error_set(error, ERR_TIMED_OUT, "the command ran out of time and was killed");
    *error = session->error;
    return session->ok || exec_explain(error);
}

bool run_exec(struct invocation *invocation, struct error *error)
{
    return exec_in_vm(invocation, invocation->operands[0], error);
}
