#include "daemon/trial/host_checks.h"

#include <stdlib.h>

#include "common/text.h"
#include "host/event.h"

enum { SLEEPS = 21, SLEEP_NS = 200000 };

json_t *check_result(const char *name, const char *failure)
{
    return json_pack("{ss ss so*}", "name", name, "result", failure ? "fail" : "pass", "detail",
                     failure ? text_from(failure) : NULL);
}

static int times_compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* On a thread of its own, which sleeps as a vCPU's does. */
static void oversleep_measure(void *median)
{
    uint64_t late[SLEEPS];
    struct host_event *event = host_event_create();
    if (!event)
        return;
    host_thread_want_precise_timers();
    for (unsigned i = 0; i < SLEEPS; i++) {
        uint64_t deadline = uv_hrtime() + SLEEP_NS;
        host_event_wait(event, deadline);
        uint64_t now = uv_hrtime();
        late[i] = now > deadline ? now - deadline : 0;
    }
    host_event_destroy(event);
    qsort(late, SLEEPS, sizeof *late, times_compare);
    *(json_t **)median = json_integer((json_int_t)late[SLEEPS / 2]);
}

/* Creating or removing a VM renames its folder, while forks may have its files open through their
 * own hard links. The file system must allow that. */
static bool linked_folder_rename(const char *scratch, struct error *error)
{
    struct path folder = path_join(scratch, "folder"), original = path_join(scratch, "file");
    if (!folder_create(folder.text, error))
        return false;
    uv_file file = file_open(original.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    if (file < 0)
        return false;
    bool ok = file_link(original.text, path_join(folder.text, "link").text, error) &&
              file_rename(folder.text, path_join(scratch, "renamed").text, error);
    file_close(file);
    return ok;
}

static json_t *links_check(struct service *service)
{
    struct error error;
    struct path scratch;
    if (!service_scratch(service, &scratch, &error))
        return check_result("hard_links", error.message);
    bool ok = linked_folder_rename(scratch.text, &error);
    service_scratch_drop(scratch.text);
    return check_result("hard_links", ok ? NULL : error.message);
}

json_t *host_checks_run(struct service *service)
{
    json_t *oversleep = NULL;
    uv_thread_t sleeper;
    if (uv_thread_create(&sleeper, oversleep_measure, &oversleep) == 0)
        uv_thread_join(&sleeper);
    return json_pack("{s[o] so*}", "checks", links_check(service), "oversleep_ns", oversleep);
}
