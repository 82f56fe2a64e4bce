/* Replies that are lines of JSON: any number of {"progress"}, then {"result"} or {"error"}. */
#include <stdio.h>

#include "cli/client.h"
#include "cli/output.h"
#include "common/text.h"

/* A log gets a line now and then, and none from a call that is soon over. */
enum { LOG_INTERVAL_S = 5 };

struct progress {
    bool is_terminal, is_line_open;
    uint64_t shown_time;
    json_t *last;
    size_t used;
    char line[32768];
};

static void progress_show(struct progress *progress, json_t *report)
{
    json_t *done = json_object_get(report, "done");
    json_int_t total = json_integer_value(json_object_get(report, "total"));
    if (!progress->is_terminal &&
        uv_hrtime() - progress->shown_time < LOG_INTERVAL_S * UINT64_C(1000000000))
        return;
    progress->shown_time = uv_hrtime();
    fputs(progress->is_line_open ? "\r\033[K" : "", stderr);
    print_text(stderr, text_member(report, "message", ""));
    if (done)
        fprintf(stderr, " %s", size_text(json_integer_value(done)).text);
    if (done && total)
        fprintf(stderr, " of %s", size_text(total).text);
    progress->is_line_open = done && progress->is_terminal;
    fputs(progress->is_line_open ? "" : "\n", stderr);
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
    struct progress progress = {.is_terminal = uv_guess_handle(2) == UV_TTY,
                                .shown_time = uv_hrtime()};
    struct call streamed = *call;
    streamed.accept = "application/x-ndjson";
    streamed.receive = lines_receive;
    streamed.context = &progress;
    json_t *result = NULL;
    if (client_call(client, &streamed, error) &&
        !(result = json_incref(json_object_get(progress.last, "result"))))
        client_take_problem(json_object_get(progress.last, "error"), error);
    fputs(progress.is_line_open ? "\n" : "", stderr);
    json_decref(progress.last);
    return result;
}
