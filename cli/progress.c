/* Replies that are lines of JSON: any number of {"progress"}, then {"result"} or {"error"}. */
#include <stdio.h>

#include "cli/client.h"
#include "cli/output.h"
#include "common/members.h"
#include "common/text.h"

/* A log gets the latest report now and then, and nothing from a call that is soon over. A report
 * that stays the latest is repeated less often, to show that the work goes on. */
enum { LOG_PERIOD_S = 5, LOG_REPEAT_PERIODS = 6 };

struct progress {
    bool is_terminal, is_line_open;
    json_t *last;
    size_t used;
    char line[320 << 10]; /* the result may hold a container image's environment */

    uv_mutex_t lock; /* for the rest, which the logging thread reads */
    uv_cond_t ended;
    json_t *report;
    bool is_report_new, has_ended;
};

static void report_print(json_t *report)
{
    json_t *done = json_object_get(report, "done");
    json_int_t total = member_number(report, "total");
    print_text(stderr, text_member(report, "message", ""));
    if (done)
        fprintf(stderr, " %s", size_text(json_integer_value(done)).text);
    if (done && total)
        fprintf(stderr, " of %s", size_text(total).text);
}

static void log_write(void *argument)
{
    struct progress *progress = argument;
    uv_mutex_lock(&progress->lock);
    for (unsigned quiet = 1; !progress->has_ended; quiet++) {
        (void)uv_cond_timedwait(&progress->ended, &progress->lock,
                                LOG_PERIOD_S * UINT64_C(1000000000));
        if (progress->has_ended || !(progress->is_report_new || quiet == LOG_REPEAT_PERIODS))
            continue;
        if (!progress->is_report_new)
            fputs(progress->report ? "Still working: " : "Still working", stderr);
        report_print(progress->report);
        fputc('\n', stderr);
        fflush(stderr);
        progress->is_report_new = false;
        quiet = 0;
    }
    uv_mutex_unlock(&progress->lock);
}

static void progress_show(struct progress *progress, json_t *report)
{
    if (progress->is_terminal) {
        fputs(progress->is_line_open ? "\r\033[K" : "", stderr);
        report_print(report);
        progress->is_line_open = json_object_get(report, "done");
        fputs(progress->is_line_open ? "" : "\n", stderr);
        return;
    }
    uv_mutex_lock(&progress->lock);
    json_decref(progress->report);
    progress->report = json_incref(report);
    progress->is_report_new = true;
    uv_mutex_unlock(&progress->lock);
}

static bool lines_receive(void *context, const char *data, size_t size, struct error *error)
{
    struct progress *progress = context;
    for (size_t i = 0; i < size; i++) {
        if (progress->used == sizeof progress->line)
            return client_take_problem(NULL, error);
        progress->line[progress->used++] = data[i];
        if (data[i] != '\n')
            continue;
        json_decref(progress->last);
        progress->last = json_loadb(progress->line, progress->used, 0, NULL);
        progress->used = 0;
        if (json_object_get(progress->last, "progress"))
            progress_show(progress, json_object_get(progress->last, "progress"));
    }
    return true;
}

json_t *client_call_with_progress(struct client *client, const struct call *call,
                                  struct error *error)
{
    struct progress progress = {.is_terminal = uv_guess_handle(2) == UV_TTY};
    uv_mutex_init(&progress.lock);
    uv_cond_init(&progress.ended);
    uv_thread_t logger;
    bool has_logger = !progress.is_terminal && uv_thread_create(&logger, log_write, &progress) == 0;

    struct call streamed = *call;
    streamed.accept = "application/x-ndjson";
    streamed.receive = lines_receive;
    streamed.context = &progress;
    json_t *result = NULL;
    if (client_call(client, &streamed, error) &&
        !(result = json_incref(json_object_get(progress.last, "result"))))
        client_take_problem(json_object_get(progress.last, "error"), error);

    uv_mutex_lock(&progress.lock);
    progress.has_ended = true;
    uv_cond_signal(&progress.ended);
    uv_mutex_unlock(&progress.lock);
    if (has_logger)
        uv_thread_join(&logger);
    uv_cond_destroy(&progress.ended);
    uv_mutex_destroy(&progress.lock);
    json_decref(progress.report);
    fputs(progress.is_line_open ? "\n" : "", stderr);
    json_decref(progress.last);
    return result;
}
