/* Joins the terminal, or a pipe, to a VM's serial port. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "host/channel.h"

enum { LEAVE_KEY = ']' & 0x1f, QUIET_MS = 1000 };

/* On the heap and never freed: the thread that reads standard input cannot be interrupted, so it
 * may outlast the command. */
struct console {
    uv_file connection;
    bool is_terminal;
    uv_mutex_t lock;
    uv_cond_t changed;
    bool is_over, has_input_ended;
};

static void console_note(struct console *console, bool *flag)
{
    uv_mutex_lock(&console->lock);
    if (flag)
        *flag = true;
    uv_cond_signal(&console->changed);
    uv_mutex_unlock(&console->lock);
}

static void input_copy(void *argument)
{
    struct console *console = argument;
    char chunk[4096];
    struct error error;
    for (int64_t count; (count = file_read(0, chunk, sizeof chunk, -1)) > 0;) {
        char *leave = console->is_terminal ? memchr(chunk, LEAVE_KEY, (size_t)count) : NULL;
        size_t size = leave ? (size_t)(leave - chunk) : (size_t)count;
        if ((size && !host_channel_send(console->connection, chunk, size, NULL, &error)) || leave)
            break;
    }
    console_note(console, console->is_terminal ? &console->is_over : &console->has_input_ended);
}

static void output_copy(void *argument)
{
    struct console *console = argument;
    char chunk[16384];
    for (int64_t count; (count = file_read(console->connection, chunk, sizeof chunk, -1)) > 0;) {
        if (file_write(1, chunk, (size_t)count) < 0)
            break;
        console_note(console, NULL);
    }
    console_note(console, &console->is_over);
}

/* A serial port has no end of output, so after piped input a quiet second stands for one. */
static void console_await_end(struct console *console)
{
    uv_mutex_lock(&console->lock);
    while (!console->is_over) {
        if (!console->has_input_ended)
            uv_cond_wait(&console->changed, &console->lock);
        else if (uv_cond_timedwait(&console->changed, &console->lock, QUIET_MS * UINT64_C(1000000)))
            break;
    }
    uv_mutex_unlock(&console->lock);
}

static void on_signal(int number)
{
    uv_tty_reset_mode();
    signal(number, SIG_DFL);
    raise(number);
}

void terminal_make_raw(void)
{
    uv_tty_t *terminal = malloc(sizeof *terminal);
    /* libuv may make the descriptor non-blocking, and here it is read from a thread. */
    if (terminal && uv_tty_init(uv_default_loop(), terminal, 0, 0) == 0) {
        uv_stream_set_blocking((uv_stream_t *)terminal, 1);
        signal(SIGTERM, on_signal);
        signal(SIGINT, on_signal);
        uv_tty_set_mode(terminal, UV_TTY_MODE_IO);
    } else {
        free(terminal);
    }
}

bool run_console(struct invocation *invocation, struct error *error)
{
    struct call call = {"GET", .path = client_path("vms", invocation->operands[0], "console")};
    uv_file connection = client_open_tunnel(invocation->client, &call, "berth-console", error);
    if (connection < 0)
        return false;
    struct console *console = malloc(sizeof *console);
    if (!console)
        return error_set(error, "out_of_resources", "out of memory");
    *console = (struct console){connection, .is_terminal = uv_guess_handle(0) == UV_TTY};
    uv_mutex_init(&console->lock);
    uv_cond_init(&console->changed);
    if (console->is_terminal) {
        fprintf(stderr, "Connected to %s. Press Enter for a prompt, Ctrl-] to leave.\n",
                invocation->operands[0]);
        terminal_make_raw();
    }
    uv_thread_t input, output;
    bool ok = uv_thread_create(&input, input_copy, console) == 0 &&
              uv_thread_create(&output, output_copy, console) == 0;
    if (ok)
        console_await_end(console);
    uv_tty_reset_mode();
    fputs(console->is_terminal ? "\n" : "", stderr);
    return ok || error_set(error, "out_of_resources", "cannot start a thread");
}
