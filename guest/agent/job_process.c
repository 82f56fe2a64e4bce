#include "guest/agent/job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long output is awaited from processes that outlive the command. */
#define LATE_OUTPUT_TIMEOUT_MS 1000
#define END_OF_TERMINAL_INPUT 4

enum { POLL_OUTPUT, POLL_ERRORS, POLL_INPUT, POLL_SIGNALS };

static int signals_watch(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

bool job_process_start(struct job_process *process, const struct request *request,
                       struct command_failure *failure)
{
    static uint8_t input[JOB_INPUT_CAPACITY];
    struct command *command = &process->command;
    *process = (struct job_process){.signals = signals_watch(),
                                    .has_terminal = request->terminal,
                                    .input = input,
                                    .input_ended = request->mode == AGENT_JOB_DETACHED};
    if (!command_start(request, command, failure))
        return false;
    fcntl(command->input, F_SETFL, O_NONBLOCK);
    fcntl(command->input, F_SETPIPE_SZ, AGENT_PAYLOAD_MAX);
    fcntl(command->output, F_SETPIPE_SZ, AGENT_PAYLOAD_MAX);
    if (request->timeout_ms)
        process->deadline_ms = clock_monotonic_ms() + request->timeout_ms;
    return true;
}

static void descriptor_close(int *descriptor)
{
    close(*descriptor);
    *descriptor = -1;
}

static int *pipe_of(struct job_process *process, unsigned index)
{
    return index == POLL_OUTPUT ? &process->command.output : &process->command.errors;
}

void job_process_signal(const struct job_process *process, int number)
{
    if (process->stage != PROCESS_ENDED)
        kill(-process->command.pid, number);
}

static void deadline_expire(struct job_process *process)
{
    process->deadline_ms = 0;
    if (process->stage == PROCESS_EXITED) {
        process->stage = PROCESS_FLUSHING;
        for (unsigned i = POLL_OUTPUT; i <= POLL_ERRORS; i++) {
            int waiting = 0;
            ioctl(*pipe_of(process, i), FIONREAD, &waiting);
            process->unflushed[i] = (size_t)waiting;
        }
    } else if (process->timed_out) {
        job_process_signal(process, SIGKILL);
    } else {
        job_process_signal(process, SIGTERM);
        process->timed_out = true;
        process->deadline_ms = clock_monotonic_ms() + AGENT_KILL_DELAY_MS;
    }
}

static bool expects_output(struct job_process *process, unsigned index)
{
    return *pipe_of(process, index) >= 0 && process->stage != PROCESS_ENDED &&
           (process->stage != PROCESS_FLUSHING || process->unflushed[index]);
}

static void stage_advance(struct job_process *process)
{
    if (process->deadline_ms && clock_monotonic_ms() >= process->deadline_ms)
        deadline_expire(process);
    if (process->stage == PROCESS_RUNNING || expects_output(process, POLL_OUTPUT) ||
        expects_output(process, POLL_ERRORS))
        return;
    if (process->timed_out)
        job_process_signal(process, SIGKILL); /* for those that ignored SIGTERM */
    process->stage = PROCESS_ENDED;
    process->deadline_ms = 0;
}

void job_process_prepare(struct job_process *process, bool wants_output, struct pollfd *polls)
{
    struct command *command = &process->command;
    bool has_ended = process->stage == PROCESS_ENDED;
    if (command->input >= 0 && (has_ended || (process->input_ended && !process->input_size)))
        descriptor_close(&command->input);
    if (command->input < 0)
        process->input_size = 0;
    for (unsigned i = POLL_OUTPUT; i <= POLL_ERRORS; i++) {
        bool reads = has_ended || (wants_output && expects_output(process, i));
        polls[i] = (struct pollfd){.fd = reads ? *pipe_of(process, i) : -1, .events = POLLIN};
    }
    polls[POLL_INPUT] =
        (struct pollfd){.fd = process->input_size ? command->input : -1, .events = POLLOUT};
    polls[POLL_SIGNALS] = (struct pollfd){.fd = process->signals, .events = POLLIN};
}

static void input_pass_on(struct job_process *process)
{
    size_t run = JOB_INPUT_CAPACITY - process->input_start;
    ssize_t taken = write(process->command.input, process->input + process->input_start,
                          process->input_size < run ? process->input_size : run);
    if (taken < 0 && errno != EAGAIN)
        descriptor_close(&process->command.input);
    if (taken <= 0)
        return;
    process->input_start = (process->input_start + (size_t)taken) % JOB_INPUT_CAPACITY;
    process->input_size -= (size_t)taken;
    process->input_taken += (size_t)taken;
}

/* Without a log, the output is dropped. */
static void output_take(struct job_process *process, unsigned index, struct job_log *log,
                        uint8_t *buffer, size_t room)
{
    int *source = pipe_of(process, index);
    ssize_t size = read(*source, buffer, room);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        descriptor_close(source);
    if (size <= 0 || !log)
        return;
    job_log_append(log, index == POLL_OUTPUT ? AGENT_STDOUT : AGENT_STDERR, buffer, (size_t)size);
    process->unflushed[index] -=
        (size_t)size < process->unflushed[index] ? (size_t)size : process->unflushed[index];
}

static void signal_handle(struct job_process *process)
{
    struct signalfd_siginfo info = {0};
    (void)!read(process->signals, &info, sizeof info);
    process->is_shutting_down |= info.ssi_signo == SIGTERM;
    if (process->stage == PROCESS_RUNNING &&
        waitpid(process->command.pid, &process->status, WNOHANG) > 0) {
        process->stage = PROCESS_EXITED;
        process->deadline_ms = clock_monotonic_ms() + LATE_OUTPUT_TIMEOUT_MS;
    }
}

void job_process_serve(struct job_process *process, const struct pollfd *polls, struct job_log *log,
                       struct frame *scratch)
{
    if (polls[POLL_INPUT].revents)
        input_pass_on(process);
    for (unsigned i = POLL_OUTPUT; i <= POLL_ERRORS; i++)
        if (polls[i].revents)
            output_take(process, i, process->stage == PROCESS_ENDED ? NULL : log, scratch->payload,
                        AGENT_PAYLOAD_MAX);
    if (polls[POLL_SIGNALS].revents)
        signal_handle(process);
    stage_advance(process);
}

bool job_process_has_input_room(const struct job_process *process)
{
    return process->input_size <= AGENT_INPUT_WINDOW + 1; /* a terminal's end takes a byte */
}

static void input_append(struct job_process *process, const uint8_t *bytes, size_t size)
{
    size_t end = (process->input_start + process->input_size) % JOB_INPUT_CAPACITY;
    size_t first = size < JOB_INPUT_CAPACITY - end ? size : JOB_INPUT_CAPACITY - end;
    memcpy(process->input + end, bytes, first);
    memcpy(process->input, bytes + first, size - first);
    process->input_size += size;
}

void job_process_handle_frame(struct job_process *process, const struct frame *frame)
{
    if (frame->type == AGENT_SIGNAL) {
        job_process_signal(process, (int)frame_number(frame, 0));
    } else if (frame->type == AGENT_TERMINAL) {
        struct winsize window = frame_window(frame);
        ioctl(process->command.output, TIOCSWINSZ, &window);
    } else if (frame->type == AGENT_STDIN && process->command.input >= 0 && !process->input_ended) {
        input_append(process, frame->payload, frame->size);
        process->input_ended = !frame->size;
        if (process->input_ended && process->has_terminal)
            input_append(process, &(uint8_t){END_OF_TERMINAL_INPUT}, 1);
    }
}

void job_process_drop_input(struct job_process *process)
{
    process->input_size = 0;
    process->input_ended = false;
}

void job_process_outcome(const struct job_process *process, uint32_t *numbers)
{
    uint32_t number = WIFSIGNALED(process->status) ? (uint32_t)WTERMSIG(process->status) : 0;
    uint32_t code = number ? 128 + number : (uint32_t)WEXITSTATUS(process->status);
    numbers[0] = process->timed_out ? AGENT_EXIT_TIMED_OUT : code;
    numbers[1] = number;
    numbers[2] = process->timed_out;
}

/* This drains the pipes, as processes that the command left running would otherwise die of SIGPIPE
 * at their next output. */
void job_process_abandon(struct job_process *process)
{
    struct command *command = &process->command;
    uint8_t dropped[4096];
    if (!process->is_shutting_down)
        job_process_signal(process, SIGKILL);
    if (command->input >= 0)
        descriptor_close(&command->input);
    (void)signal(SIGCHLD, SIG_IGN); /* so that the command leaves no zombie meanwhile */
    waitpid(command->pid, NULL, WNOHANG);
    while (command->output >= 0 || command->errors >= 0) {
        struct pollfd polls[] = {{.fd = command->output, .events = POLLIN},
                                 {.fd = command->errors, .events = POLLIN}};
        poll(polls, 2, -1);
        for (unsigned i = POLL_OUTPUT; i <= POLL_ERRORS; i++)
            if (polls[i].revents)
                output_take(process, i, NULL, dropped, sizeof dropped);
    }
}
