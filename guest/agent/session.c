/* One command, from its request to its exit. Its process ends with it, so nothing is freed. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How long output is awaited from processes that outlive the command. */
#define STRAGGLER_PATIENCE_MS 1000
#define END_OF_TERMINAL_INPUT 4
#define INPUT_CAPACITY (AGENT_INPUT_WINDOW + AGENT_PAYLOAD_MAX + 1)

struct session {
    int stream;
    struct frame *frame;
    struct request request;
    struct command command;
    uint8_t *input; /* a ring of what the command has yet to read */
    size_t input_start, input_size;
    bool input_ended, exited, timed_out;
    int status;
    int64_t deadline_ms; /* 0 for none */
};

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct winsize window_of(const struct frame *frame)
{
    return (struct winsize){.ws_row = (uint16_t)frame_number(frame, 0),
                            .ws_col = (uint16_t)frame_number(frame, 1)};
}

static bool refuse(const struct session *session, const char *text)
{
    frame_write_text(session->stream, AGENT_ERROR, AGENT_EXIT_FAILED, text);
    return false;
}

static bool request_read(struct session *session)
{
    struct request *request = &session->request;
    const struct frame *frame = session->frame;
    size_t most = AGENT_REQUEST_MAX / AGENT_HEADER_SIZE + 1, total = 0;
    char **argument = request->arguments = calloc(most, sizeof(char *));
    char **variable = request->variables = calloc(most, sizeof(char *));
    while (argument && variable && frame_read(session->stream, session->frame)) {
        const char *text = (const char *)frame->payload;
        total += AGENT_HEADER_SIZE + frame->size;
        if (total > AGENT_REQUEST_MAX)
            return refuse(session, "the command and its environment are over 4 MiB");
        switch (frame->type) {
        case AGENT_ARGUMENT: *argument++ = strdup(text); break;
        case AGENT_VARIABLE: *variable++ = strdup(text); break;
        case AGENT_USER: request->user = strdup(text); break;
        case AGENT_DIRECTORY: request->directory = strdup(text); break;
        case AGENT_IDENTITY: request->identity = strdup(text); break;
        case AGENT_COPY: request->is_copy = true; break;
        case AGENT_TIMEOUT: request->timeout_ms = frame_number(frame, 0); break;
        case AGENT_TERMINAL:
            request->terminal = true;
            request->window = window_of(frame);
            break;
        case AGENT_START: return request->arguments[0] || refuse(session, "no command was given");
        default: break;
        }
    }
    return false;
}

static void input_append(struct session *session, const uint8_t *bytes, size_t size)
{
    size_t end = (session->input_start + session->input_size) % INPUT_CAPACITY;
    size_t first = size < INPUT_CAPACITY - end ? size : INPUT_CAPACITY - end;
    memcpy(session->input + end, bytes, first);
    memcpy(session->input, bytes + first, size - first);
    session->input_size += size;
}

static void descriptor_close(int *descriptor)
{
    close(*descriptor);
    *descriptor = -1;
}

static bool input_pass_on(struct session *session)
{
    size_t run = INPUT_CAPACITY - session->input_start;
    ssize_t taken = write(session->command.input, session->input + session->input_start,
                          session->input_size < run ? session->input_size : run);
    if (taken < 0 && errno != EAGAIN)
        descriptor_close(&session->command.input);
    if (taken <= 0)
        return true;
    session->input_start = (session->input_start + (size_t)taken) % INPUT_CAPACITY;
    session->input_size -= (size_t)taken;
    return frame_write_numbers(session->stream, AGENT_TAKEN, &(uint32_t){(uint32_t)taken}, 1);
}

static bool client_obey(struct session *session)
{
    const struct frame *frame = session->frame;
    if (!frame_read(session->stream, session->frame))
        return false;
    if (frame->type == AGENT_SIGNAL) {
        kill(-session->command.pid, (int)frame_number(frame, 0));
    } else if (frame->type == AGENT_TERMINAL) {
        struct winsize window = window_of(frame);
        ioctl(session->command.output, TIOCSWINSZ, &window);
    } else if (frame->type == AGENT_STDIN && session->command.input >= 0 && !session->input_ended) {
        input_append(session, frame->payload, frame->size);
        session->input_ended = !frame->size;
        if (session->input_ended && session->request.terminal)
            input_append(session, &(uint8_t){END_OF_TERMINAL_INPUT}, 1);
    }
    return true;
}

static bool output_pass_on(struct session *session, int *source, enum agent_frame_type type)
{
    ssize_t size = read(*source, session->frame->payload, AGENT_PAYLOAD_MAX);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        descriptor_close(source);
    return size <= 0 || frame_write(session->stream, type, session->frame->payload, (size_t)size);
}

static void command_reap(struct session *session, int children)
{
    struct signalfd_siginfo news;
    (void)!read(children, &news, sizeof news);
    if (waitpid(session->command.pid, &session->status, WNOHANG) > 0) {
        session->exited = true;
        session->deadline_ms = now_ms() + STRAGGLER_PATIENCE_MS;
    }
}

/* Past the deadline only what is already in a pipe is owed, however slowly the client reads. */
static bool output_finish(struct session *session, int *source, enum agent_frame_type type)
{
    int waiting = 0;
    ioctl(*source, FIONREAD, &waiting);
    return !waiting || output_pass_on(session, source, type);
}

/* Returns false when the client has gone. */
static bool session_relay(struct session *session, int children)
{
    struct command *command = &session->command;
    while (!session->exited || command->output >= 0 || command->errors >= 0) {
        if (session->deadline_ms && now_ms() >= session->deadline_ms) {
            if (session->exited)
                return output_finish(session, &command->output, AGENT_STDOUT) &&
                       output_finish(session, &command->errors, AGENT_STDERR);
            kill(-command->pid, SIGKILL);
            session->timed_out = true;
            session->deadline_ms = 0;
        }
        if (command->input < 0)
            session->input_size = 0;
        else if (session->input_ended && !session->input_size)
            descriptor_close(&command->input);
        bool has_room = session->input_size <= AGENT_INPUT_WINDOW;
        struct pollfd ready[] = {
            {.fd = session->stream, .events = has_room ? POLLIN : POLLRDHUP},
            {.fd = session->input_size ? command->input : -1, .events = POLLOUT},
            {.fd = command->output, .events = POLLIN},
            {.fd = command->errors, .events = POLLIN},
            {.fd = session->exited ? -1 : children, .events = POLLIN},
        };
        int64_t left = session->deadline_ms ? session->deadline_ms - now_ms() : INT32_MAX;
        poll(ready, 5, left < 0 ? 0 : left > INT32_MAX ? INT32_MAX : (int)left);
        if ((ready[0].revents && !(has_room && client_obey(session))) ||
            (ready[1].revents && !input_pass_on(session)) ||
            (ready[2].revents && !output_pass_on(session, &command->output, AGENT_STDOUT)) ||
            (ready[3].revents && !output_pass_on(session, &command->errors, AGENT_STDERR)))
            return false;
        if (ready[4].revents)
            command_reap(session, children);
    }
    return true;
}

static void exit_report(const struct session *session)
{
    uint32_t number = WIFSIGNALED(session->status) ? (uint32_t)WTERMSIG(session->status) : 0;
    uint32_t code = number ? 128 + number : (uint32_t)WEXITSTATUS(session->status);
    uint32_t report[] = {session->timed_out ? AGENT_EXIT_TIMED_OUT : code, number,
                         session->timed_out};
    frame_write_numbers(session->stream, AGENT_EXIT, report, 3);
}

static int children_watch(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void session_serve(struct session *session)
{
    struct command *command = &session->command;
    struct command_failure failure;
    if (session->request.identity && identity_set(session->request.identity)) {
        exit_report(session);
        return;
    }
    int children = children_watch();
    if (!command_start(&session->request, command, &failure)) {
        frame_write_text(session->stream, AGENT_ERROR, failure.exit_code, failure.text);
        return;
    }
    fcntl(command->input, F_SETFL, O_NONBLOCK);
    fcntl(command->input, F_SETPIPE_SZ, AGENT_PAYLOAD_MAX);
    fcntl(command->output, F_SETPIPE_SZ, AGENT_PAYLOAD_MAX);
    if (session->request.timeout_ms)
        session->deadline_ms = now_ms() + session->request.timeout_ms;
    if (session_relay(session, children))
        exit_report(session);
    else
        kill(-command->pid, SIGKILL);
}

void session_run(int stream, struct frame *frame)
{
    static uint8_t input[INPUT_CAPACITY];
    static struct session session;
    session = (struct session){.stream = stream, .frame = frame, .input = input};
    if (request_read(&session))
        session_serve(&session);
    /* Closing with input unread would reset the stream, and might lose the last frames. */
    shutdown(stream, SHUT_WR);
    while (read(stream, input, sizeof input) > 0)
        continue;
}
